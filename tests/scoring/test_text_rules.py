"""Where today's text rules change a score, the signature says so, and earlier results verify."""

import pytest

import cicbench
from cicbench.captions import cleaning
from cicbench.scoring.verification import Verifier
from cicbench.text import standard
from cicbench.text.protocols import Flickr30kPaperProtocol, PaperProtocol
from helpers import PETS, first_references, pets, refused, write

RECIPE = 'dataset = "flickr30k"\ntext = "paper"\nmin_count = 1\ntasks = [{name = "animals"}]'


def evaluated(bench, captions, out):
    folder = out.with_suffix(".entry")
    for task in bench:
        write(folder / f"after-{task.name}.json", captions)
    write(folder / "submission.toml", 'name = "same"\nisolates_parameters = true')
    return cicbench.evaluate(bench, folder, out, name=out.name)


def verify(bench, *results):
    with Verifier([bench]) as verifier:
        for result in results:
            verifier.verify(result, result.name)


def test_a_full_stop_on_flickr30k_under_paper(tmp_path, monkeypatch):
    for split, ids in {"train": "12", "val": "3", "test": "45"}.items():
        write(tmp_path / f"entities/{split}.txt", "\n".join(ids))
        for each in ids:
            text = "[/EN#1/animals A dog] runs in a park today .\n"
            write(tmp_path / f"entities/Sentences/{each}.txt", text)
    bench = cicbench.build_benchmark(write(tmp_path / "r.toml", RECIPE), tmp_path / "entities")
    own = first_references(bench)
    new = evaluated(bench, own, tmp_path / "new")
    bare = evaluated(
        bench, {key: text.rstrip(" .") for key, text in own.items()}, tmp_path / "bare"
    )
    assert new.summary.final["bleu4"] == bare.summary.final["bleu4"] == pytest.approx(1)
    assert new.signature == f"{bare.signature}|text-rules:2"
    assert "text-rules:2" in cicbench.score_task(bench[0], own, "test")["signature"]

    with monkeypatch.context() as earlier:
        for name in ("hypothesis", "drops_full_stop"):
            earlier.setattr(Flickr30kPaperProtocol, name, getattr(PaperProtocol, name))
        same = cicbench.build_benchmark(tmp_path / "r.toml", tmp_path / "entities")
        old = evaluated(same, own, tmp_path / "old")
    assert (old.summary.final["bleu4"] < 0.9, old.signature) == (True, bare.signature)
    verify(bench, old, new, bare)
    assert cicbench.evaluate(bench, tmp_path / "old").scores == new.scores


def test_markers_in_an_earlier_result(tmp_path, monkeypatch):
    bench = pets(tmp_path)
    marked = {key: f"{text} <eos>" for key, text in first_references(bench).items()}
    with monkeypatch.context() as earlier:
        earlier.setattr(cleaning, "_may_have_markup", lambda text: False)
        old = evaluated(bench, marked, tmp_path / "old")
    again = cicbench.evaluate(bench, tmp_path / "old")
    assert old.summary.final["bleu4"] < again.summary.final["bleu4"] == pytest.approx(1)
    assert again.signature == f"{old.signature}|text-rules:2"
    verify(bench, old, again)


def test_references_that_are_tokenized_again(tmp_path, monkeypatch):
    rows, today = [*PETS, ["9.jpg", "a dog🐶 runs off fast", "dogs", "test"]], standard.tokenize
    with monkeypatch.context() as earlier:
        earlier.setattr(standard, "tokenize", lambda text: [text] if "🐶" in text else today(text))
        built = pets(tmp_path, rows, out=tmp_path / "bench")
        captions = first_references(built) | {"9.jpg": "a dog runs off fast"}
        old = evaluated(built, captions, tmp_path / "old")
    bench = cicbench.load_benchmark(tmp_path / "bench")
    new = evaluated(bench, captions, tmp_path / "new")
    assert old.summary.final["bleu4"] < new.summary.final["bleu4"] == pytest.approx(1)
    assert ["references:retokenized" in each.signature for each in (old, new)] == [False, True]
    verify(bench, old, new)
    with refused("other tokens of the same references", "evaluate BENCH RESULT"):
        cicbench.build_leaderboard([old, new], tmp_path / "board")
