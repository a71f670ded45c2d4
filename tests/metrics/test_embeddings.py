"""`similarity` and `clipscore`. Only the tests with real data download a model."""

import importlib.util
import json
import re
import runpy
import shutil
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torchmetrics.functional.multimodal import clip_score
from torchvision.transforms.functional import pil_to_tensor

import cicbench
from cicbench import hub
from cicbench.metrics.clipscore import ClipScore
from cicbench.metrics.similarity import Similarity
from helpers import ROOT, as_records, cli, refused, write

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "initializer_range": 0.5}


@pytest.fixture
def bert(bench, tmp_path, monkeypatch):
    """A tiny random BERT stands in for the model of `similarity`."""
    words = sorted({word for tokens in bench.captions()["tokens"] for word in tokens})
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "."]
    write(tmp_path / "bert/vocab.txt", "\n".join(special + words))
    tokenizer = transformers.BertTokenizerFast.from_pretrained(tmp_path / "bert")
    torch.manual_seed(0)
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=len(tokenizer), **SIZES)
    ).eval()
    for part in (tokenizer, model):
        part.save_pretrained(tmp_path / "bert")
    monkeypatch.setattr(Similarity, "model", str(tmp_path / "bert"))
    return SimpleNamespace(tokenizer=tokenizer, model=model)


@pytest.fixture
def clip(tmp_path, monkeypatch):
    """A tiny random CLIP, whose tokens are letters, stands in for the real one."""
    letters = "abcdefghijklmnopqrstuvwxyz."
    tokens = [*letters, *(f"{each}</w>" for each in letters), "<|startoftext|>", "<|endoftext|>"]
    write(tmp_path / "clip/vocab.json", {token: number for number, token in enumerate(tokens)})
    write(tmp_path / "clip/merges.txt", "#version: 0.2\n")
    tokenizer = transformers.CLIPTokenizerFast.from_pretrained(tmp_path / "clip")
    pictures = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    processor = transformers.CLIPProcessor(image_processor=pictures, tokenizer=tokenizer)
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.CLIPConfig(
        text_config={"vocab_size": len(tokens), **SIZES, **ends},
        vision_config={"image_size": 32, "patch_size": 8, **SIZES},
        projection_dim=4,
    )
    torch.manual_seed(0)
    model = transformers.CLIPModel(config).eval()
    for part in (processor, model):
        part.save_pretrained(tmp_path / "clip")
    monkeypatch.setattr(ClipScore, "model", str(tmp_path / "clip"))
    return SimpleNamespace(processor=processor, model=model)


@torch.no_grad()
def test_similarity_is_the_formula_with_each_text_alone(bert):
    def embedded(text):
        given = bert.tokenizer(text, return_tensors="pt", truncation=True, max_length=256)
        return bert.model(**given).last_hidden_state[0].mean(0)

    references = [["A red circle.", "a square"], ["a blue ring"], ["a", "red", "a green star"]]
    captions = ["a red square on a circle", "", "a star " * 400]
    cosines = [
        np.mean([torch.cosine_similarity(embedded(caption), embedded(t), 0) for t in texts])
        for caption, texts in zip(captions, references, strict=True)
    ]
    scores = cicbench.score(references, captions, metrics=["similarity"])
    assert scores["similarity"] == pytest.approx(np.mean(cosines), abs=1e-5)
    assert re.search(rf"\|similarity:{re.escape(Similarity.model)}@\w+,v1$", scores["signature"])


def test_each_distinct_text_is_embedded_once(bert, bench, world, result, monkeypatch):
    seen, kind = [], type(bert.tokenizer)
    tokenize = kind.__call__

    def spy(tokenizer, texts, **options):
        seen.extend(texts)
        return tokenize(tokenizer, texts, **options)

    monkeypatch.setattr(kind, "__call__", spy)
    cicbench.evaluate(bench, world / "result", metrics=["similarity"])
    texts = {*bench.captions("test")["text"], *result.captions["text"], *result.floor.captions}
    assert sorted(seen) == sorted(texts)


@pytest.mark.parametrize(("error", "passes"), [(5e-6, True), (5e-5, False)])
def test_verifying_allows_the_metrics_tolerance(
    bert, bench, world, result, tmp_path, monkeypatch, error, passes
):
    cicbench.evaluate(bench, world / "result", tmp_path / "result", metrics=["similarity"])
    exact = Similarity.statistics
    monkeypatch.setattr(Similarity, "statistics", lambda *given: exact(*given) + error)
    ran = cli(
        "leaderboard", tmp_path / "result", "--verify", world / "bench", "--out", tmp_path / "b"
    )
    assert (ran.exit_code == 0) == passes
    assert ("was scored again" if passes else "scores.similarity[0][0]") in ran.output


def test_a_model_or_an_extra_that_is_missing(bert, bench, world, result, tmp_path, monkeypatch):
    stored = cicbench.evaluate(bench, world / "result", metrics=["similarity"])
    for path in (tmp_path / "bert").iterdir():
        path.unlink()
    with refused("Cannot load the model", "huggingface.co"):
        cicbench.score([["a"]], ["a"], metrics=["similarity"])
    cicbench.build_leaderboard([stored], tmp_path / "board", verify=bench)
    page = (tmp_path / "board/README.md").read_text("utf-8")
    assert "similarity was not verified, for lack of its model" in page
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with refused('pip install "cicbench[hf]"'):
        cicbench.score([["a"]], ["a"], metrics=["similarity"])


class AsTorchmetricsExpects:
    """torchmetrics takes the features to be tensors, which newer transformers wrap."""

    def __init__(self, model):
        self.config, self._model = model.config, model

    def to(self, device):
        return self

    def __getattr__(self, name):
        def features(*given):
            found = getattr(self._model, name)(*given)
            return getattr(found, "pooler_output", found)

        return features


@torch.no_grad()
def test_clipscore_is_the_formula_and_torchmetrics(clip, bench, world, result):
    scored = cicbench.evaluate(bench, world / "result", metrics="clipscore", images=world / "data")
    rows = scored.captions.merge(scored.statistics.query("system == 'entry'"))
    rows = rows.merge(bench.images()).query("stage == 'round'")
    assert 0 < (rows["clipscore"] == 0).mean() < 1  # so both sides of the maximum are tested
    for row in rows.itertuples():
        image, text = Image.open(world / "data" / row.file_name), f"A photo depicts {row.text}"
        both = clip.model(**clip.processor(text=[text], images=[image], return_tensors="pt"))
        cosine = torch.cosine_similarity(both.image_embeds, both.text_embeds).item()
        assert row.clipscore == pytest.approx(2.5 * max(cosine, 0), abs=1e-5)
        pair = AsTorchmetricsExpects(clip.model), clip.processor
        theirs = clip_score(pil_to_tensor(image), text, lambda pair=pair: pair).item()
        assert row.clipscore == pytest.approx(2.5 * theirs / 100, abs=1e-5)  # its weight is 100
    own = rows.query("task == 'round'")
    assert scored.scores["clipscore"][0][0] == pytest.approx(own["clipscore"].mean())

    described = scored.metrics["clipscore"]
    assert f"clipscore:{hub.pinned(ClipScore.model)},v1" in scored.signature
    assert described.is_like(msgspec.structs.replace(described, revision=""))
    assert not described.is_like(msgspec.structs.replace(described, revision="another"))


def test_clipscore_finds_any_captions_images_and_cuts_long_ones(clip, bench, world, tmp_path):
    task, long = bench["round"], "a ring " * 40
    references = write(tmp_path / "references.json", task.coco_json("test"))
    captions = dict.fromkeys(task.images("test")["image_id"], long)
    given = {"metrics": ["clipscore"], "images": world / "data"}
    expected = cicbench.score_task(task, captions, "test", **given)["clipscore"]
    longer = write(tmp_path / "a.json", as_records(dict.fromkeys(captions, f"{long} and a star")))
    command = ["score", "--references", references, "--hypothesis", longer, "--metric", "clipscore"]
    printed = cli(*command, "--images", world / "data", "--json").stdout
    assert json.loads(printed)["clipscore"] == pytest.approx(expected, abs=1e-6)
    by_name = dict.fromkeys(task.images("test")["file_name"], long)
    assert cicbench.score(by_name, by_name, **given)["clipscore"] == pytest.approx(expected)
    with refused("no single file named after", "file names in the references"):
        cicbench.score(captions, captions, **given)
    assert expected > 0
    assert "clipscore needs the image files. Give --images" in cli(*command).stderr
    with refused("no image ids"):
        cicbench.score([["a ring"]], ["a ring"], **given)


def test_clipscore_is_verified_only_with_the_images(clip, bench, world, result, tmp_path):
    folder, images = tmp_path / "result", shutil.copytree(world / "data", tmp_path / "data")
    cicbench.evaluate(bench, world / "result", folder, metrics="clipscore", images=images)
    command = [
        "leaderboard",
        folder,
        "--verify",
        world / "bench",
        "--out",
        tmp_path / "b",
        "--force",
    ]
    assert "CLIPScore was not verified, for lack of the images" in cli(*command).stdout
    assert "was scored again" in cli(*command, "--images", images).stdout
    for name in bench.images("test")["file_name"]:
        Image.new("RGB", (64, 64), "white").save(images / name)
    assert "scores.clipscore" in cli(*command, "--images", images).stderr


def test_agreement_with_people(data):
    """Hessel et al. (2021) report .308, .323 and .439 for the first three."""
    agreement = runpy.run_path(str(ROOT / "perf/agreement.py"))["agreement"]
    files = data / "ratings/ExpertAnnotations.txt", data / "flickr8k/Flickr8k.token.txt"
    taus, ratings = agreement(*files, ["similarity"])
    expected = {"bleu4": 0.308, "rouge_l": 0.323, "cider": 0.439, "similarity": 0.552}
    assert ({key: taus[key] for key in expected}, ratings) == (
        pytest.approx(expected, abs=3e-3),
        16_992,
    )
    page = (ROOT / "docs/results.md").read_text("utf-8")
    keys, _, measured = re.search(r"\| \| `bleu4`.*\n.*\n.*", page)[0].splitlines()
    shown = dict(zip(keys.split("|"), measured.split("|"), strict=True))
    assert all(shown[f" `{key}` "] == f" {taus[key]:.3f} " for key in expected)
