"""Every rater here is a script."""

import json
import re

import numpy as np
import pytest

import cicbench
from helpers import cli, first_references, pets, refused, write

POOR = "nothing at all"


def saved(study, rater, systems):
    """The file of a rater who picks these systems."""
    key = json.loads((study / "key.json").read_text())
    firsts = [item["first"] for item in key["items"] if item["first"] is not None]
    picks = [None if it is None else it ^ first for it, first in zip(systems, firsts, strict=True)]
    content = {"format": 1, "study": key["study"], "rater": rater, "picks": picks}
    return write(study.parent / f"{rater}.json", content)


def test_the_page_does_not_tell_who_wrote_what(study, bench, world, tmp_path):
    def content(folder):
        source = (folder / "page.html").read_text("utf-8")
        assert not any(word in source for word in ("alpha", "omega", "synthetic_", "saw the"))
        data = source.partition('type="application/json">')[2].partition("</script>")[0]
        return source.replace(data, ""), json.loads(data)["items"]

    results = tmp_path / "omega", tmp_path / "alpha"
    swapped = cicbench.create_study(*results, world / "data", tmp_path / "again", bench=bench)
    (frame, items), (other_frame, others) = content(study), content(swapped)
    assert frame == other_frame
    assert items != others  # the sides are drawn anew
    for item, other in zip(items, others, strict=True):
        assert item | {"captions": {*item["captions"]}} == other | {
            "captions": {*other["captions"]}
        }
        assert all(text.islower() and "." not in text for text in item["captions"])
    assert {item["captions"].index(POOR) for item in items} == {0, 1}


def test_intervals_count_raters_as_well_as_images(study):
    halves = [saved(study, "a", [0, 1] * 18)]
    line = cicbench.tally_study(study, halves).iloc[-1]
    margin = 1.96 * (0.25 / 36) ** 0.5
    assert line[["share", "low", "high"]].tolist() == pytest.approx(
        0.5 + np.array([0, -margin, margin]), abs=0.03
    )
    opposed = [saved(study, "a", [0] * 36), saved(study, "b", [1] * 36)]
    assert cicbench.tally_study(study, opposed).iloc[0][["share", "low", "high"]].tolist() == [
        0.5,
        0,
        1,
    ]
    early = saved(study, "c", [0] * 3 + [None] * 33)
    assert "undefined" in cli("study", "tally", study, early, "--out", study.parent / "t").stdout
    assert (study.parent / "t/tally.csv").read_text().count(",1.0,1.0,1.0,3,1,3,") == 2


def test_a_file_that_was_saved_twice_counts_once(study):
    files = [saved(study, "a", [0] * 36), saved(study, "b", [0, 1] * 18)]
    again = write(study.parent / "a (1).json", files[0].read_bytes())
    assert cicbench.tally_study(study, [again, *files]).equals(cicbench.tally_study(study, files))


def test_what_a_study_refuses(study, bench, world, tmp_path):
    picks = saved(study, "a", [0] * 36)
    with refused("both from 'A '", "counts once"):
        cicbench.tally_study(study, [picks, saved(study, "A ", [1] * 36)])
    with refused("another study"):
        write(picks, json.loads(picks.read_text()) | {"study": "other"})
        cicbench.tally_study(study, [picks])
    cicbench.evaluate_floor(pets(tmp_path), tmp_path / "pets")
    for other, phrase in [
        ("alpha", "nothing to rate"),
        ("pets", "cannot be compared"),
        ("omega", "--bench"),
    ]:
        with refused(phrase):
            cicbench.create_study(
                tmp_path / "alpha", tmp_path / other, world / "data", tmp_path / "s"
            )


def test_force_keeps_every_key_and_a_tally_finds_the_right_one(study, bench, world, tmp_path):
    files = []
    for rater, systems in enumerate([("omega", "alpha"), ("alpha", "omega")]):
        files.append(saved(study, f"rater{rater}", [0] * 36))
        results = (tmp_path / name for name in systems)
        cicbench.create_study(*results, world / "data", study, bench=bench, force=True)
    for file, winner in zip(files, ("alpha", "omega"), strict=True):
        line = cicbench.tally_study(study, [file]).iloc[-2]
        assert (line["system"][:5], line["share"]) == (winner, 1)
    with refused("Tally each page's files by themselves"):
        cicbench.tally_study(study, files)


def test_images_are_found_by_their_ids(study, bench, world, tmp_path):
    for image_id in first_references(bench):
        image = (world / f"data/val2014/synthetic_{image_id:0>6}.png").read_bytes()
        write(tmp_path / f"coco/val/COCO_val2014_{image_id:0>12}.jpg", image)
    results = tmp_path / "alpha", tmp_path / "omega"
    again = cicbench.create_study(*results, tmp_path / "coco", tmp_path / "again")
    pictures = [
        re.findall('data:image/jpeg[^"]*', (folder / "page.html").read_text("utf-8"))
        for folder in (study, again)
    ]
    assert len(pictures[0]) == 36
    assert pictures[0] == pictures[1]
