"""A declaration is held against what cicbench saw."""

import shutil
from functools import partial

import numpy as np
import pytest

import cicbench
from helpers import TINY, after_tasks, as_records, cli, refused, write


def imported(bench, folder, changed_split=None):
    images = bench.images()
    features = np.random.default_rng(0).random((len(images), 8))
    features[images["split"] == changed_split] += 1
    folder.mkdir()
    np.savez(folder / "f.npz", image_ids=images["image_id"].to_numpy(str), features=features)
    return cicbench.import_features(bench, folder / "f.npz", folder / "features", encoder="mine")


def test_imported_features_with_other_test_rows(bench, tmp_path):
    first, other = imported(bench, tmp_path / "a"), imported(bench, tmp_path / "b", "test")
    runs = [
        cicbench.train(bench, features, tmp_path / f"run{seed}", settings=TINY, seed=seed)
        for seed, features in enumerate([first, other])
    ]
    with refused(other, "holds other numbers for test"):
        cicbench.evaluate(bench, runs[0], features=other)
    results = [
        cicbench.evaluate(bench, r, features=f) for r, f in zip(runs, [first, other], strict=True)
    ]
    with refused("both called 'ft'", "features_digest"):
        cicbench.build_leaderboard(results, tmp_path / "board")


def test_the_same_images_encoded_on_another_machine(bench, world, run, result, tmp_path):
    again = cicbench.extract_features(
        bench, world / "data", tmp_path / "f", encoder="fixed-filters"
    )
    np.save(again / "pooled.npy", np.load(again / "pooled.npy") * np.float32(1.001))  # its rounding
    assert cicbench.evaluate(bench, run, features=again).declaration == result.declaration


def test_features_of_other_image_files(bench, world, run, tmp_path):
    data = shutil.copytree(world / "data", tmp_path / "data")
    one, other = bench.images("test")["file_name"][:2]
    shutil.copy(data / one, data / other)
    features = cicbench.extract_features(bench, data, tmp_path / "f", encoder="fixed-filters")
    with refused("other image files for test"):
        cicbench.evaluate(bench, run, features=features)
    with refused("after-round", "--features"):
        cicbench.evaluate(bench, run, model=cicbench.load_captioner, images=data)
    (features / "origins.parquet").unlink()  # as in the first release
    with refused("does not record what it was made from"):
        cicbench.evaluate(bench, run, features=features)


def test_one_learners_checkpoints_with_anothers_declaration(train, evaluate):
    joint = train("joint", "joint")
    shutil.copy(train() / "submission.toml", joint)
    with refused("submission.toml does not describe", "role is 'entry' but should be 'bound'"):
        evaluate(joint)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('encoder = "fixed-filters"', 'encoder = "resnet152"'),
        ("\nparameters = ", "\nparameters = 9"),
        ("seed = 0", "seed = 1"),
        ("batch_size = 16", "batch_size = 1"),
    ],
)
def test_an_edited_declaration(run, evaluate, tmp_path, old, new):
    path = shutil.copytree(run, tmp_path / "run") / "submission.toml"
    path.write_text(path.read_text().replace(old, new))
    with refused(path, old.split()[0], "but should be"):
        evaluate(path.parent)


def test_what_a_declaration_leaves_out_is_taken_from_the_checkpoints(train, evaluate):
    run = train("joint")
    write(run / "submission.toml", 'name = "mine"\nrole = "check"\nnotes = "Mine."')
    found = evaluate(run).declaration
    assert (found.old_data, found.settings["learner"], found.notes) == (True, "joint", "Mine.")


def test_a_decoding_is_signed_only_if_it_was_seen_or_told(bench, world, run, evaluate):
    through = partial(cicbench.evaluate, bench, run, images=world / "data")
    beam = evaluate(run, beam=3)
    assert ("decoding:beam 3" in beam.signature, beam.track) == (True, "open")
    assert beam.name == "ft-beam3"

    class Wrapped:
        def __init__(self, path, device):
            self.caption = cicbench.load_captioner(path, device, beam=3).caption

    class Told(Wrapped):
        decoding = "beam 3"

    assert "decoding:undeclared" in through(model=Wrapped).signature
    told = through(model=Told)
    assert "decoding:beam 3" in told.signature
    assert after_tasks(beam).equals(told.captions)


def test_a_beam_cannot_change_caption_files(world, result, tmp_path):
    rows = result.captions.query("stage == 'pointed'")
    write(tmp_path / "after-pointed.json", as_records(dict(rows[["image_id", "text"]].to_numpy())))
    done = cli("evaluate", world / "bench", tmp_path, "--beam", 3, "--check")
    assert "--beam cannot change" in done.stderr


def test_the_first_and_last_stage_swapped(bench, result, tmp_path):
    names = {"round": "pointed", "pointed": "round"}
    for stage, rows in after_tasks(result).groupby("stage"):
        captions = dict(rows[["image_id", "text"]].to_numpy())
        write(tmp_path / f"after-{names.get(stage, stage)}.json", as_records(captions))
    with refused("after-round and after-pointed", "swapped", "confirmed_stages"):
        cicbench.evaluate(bench, tmp_path, tmp_path / "result")
    assert not (tmp_path / "result").exists()
    write(tmp_path / "submission.toml", 'name = "x"\nconfirmed_stages = ["round", "pointed"]')
    assert cicbench.evaluate(bench, tmp_path).scores["bleu4"] == result.scores["bleu4"][::-1]


def test_caption_files_with_keys_of_their_own(bench, result, tmp_path):
    for stage, rows in after_tasks(result).groupby("stage"):
        named = rows.rename(columns={"image_id": "which", "text": "said"}).assign(caption="a shape")
        named.to_csv(tmp_path / f"after-{stage}.csv", index=False)
    found = cicbench.evaluate(bench, tmp_path, id_key="which", caption_key="said")
    assert found.scores == result.scores
