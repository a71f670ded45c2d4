import json
import random
from collections import defaultdict

import pytest
from pycocoevalcap.meteor.meteor import Meteor as TheirMeteor

import cicbench
from cicbench.metrics.meteor import Meteor
from cicbench.metrics.metric import References
from cicbench.metrics.pooling import pool, started
from cicbench.text.standard import tokenize
from helpers import USUAL_METRICS, as_coco_pair, coco_oracle, statistics

# pycocoevalcap 1.2 from raw text: BLEU-1, BLEU-4, METEOR, ROUGE-L and CIDEr.
SYSTEMS = {
    "Vinyals-et-al-2017": (0.672412, 0.280180, 0.239063, 0.502633, 0.877260),
    "Dai-et-al-2017": (0.665456, 0.232544, 0.234257, 0.493462, 0.817547),
    "Shetty-et-al-2017": (0.656000, 0.233830, 0.228370, 0.480696, 0.792320),
}


def random_corpus(seed):
    """Few words and few lengths, so that repeats and ties are common."""
    draw = random.Random(seed)
    words = ["a", "the", "dog", "dogs", "hound", "runs", "running", "on"][: draw.randint(2, 8)]

    def caption(extra=()):
        return draw.choices([*words, *extra], k=draw.choice([0, 1, 1, 2, 4, 5, 6, 9]))

    references = [
        [caption() for _ in range(draw.randint(1, 7))] for _ in range(draw.randint(2, 25))
    ]
    references[0].append(["a", "dog"])
    references[1].append(references[1][0])
    hypotheses = [draw.choice([caption(["new", "other"]), options[0]]) for options in references]
    return references, hypotheses


def real_corpus(data, system):
    references = defaultdict(list)
    for record in json.loads((data / "scoring/captions_val2017.json").read_text())["annotations"]:
        references[record["image_id"]].append(tokenize(record["caption"]))
    records = json.loads((data / f"scoring/{system}.json").read_text())
    return [references[r["image_id"]] for r in records], [tokenize(r["caption"]) for r in records]


def assert_equal_to_pycocoevalcap(references, hypotheses):
    ours = pool(statistics(references, hypotheses), USUAL_METRICS)
    assert ours == pytest.approx(coco_oracle(references, hypotheses), abs=1e-9)


@pytest.mark.parametrize("seed", range(60))
def test_random_corpora(seed):
    assert_equal_to_pycocoevalcap(*random_corpus(seed))


@pytest.mark.parametrize("system", SYSTEMS)
def test_real_systems(data, system):
    assert_equal_to_pycocoevalcap(*real_corpus(data, system))


@pytest.fixture(scope="module")
def meteors(java):
    with started([ours := Meteor()]):
        yield ours, TheirMeteor()


def assert_same_meteor(meteors, references, hypotheses):
    ours = pool(statistics(references, hypotheses, meteors[0]), meteors[:1])["meteor"]
    theirs = meteors[1].compute_score(*as_coco_pair(references, hypotheses))[0]
    assert ours == pytest.approx(theirs, abs=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_meteor_on_random_corpora(meteors, seed):
    assert_same_meteor(meteors, *random_corpus(seed))


@pytest.mark.parametrize("system", SYSTEMS)
def test_meteor_on_real_systems(data, meteors, system):
    assert_same_meteor(meteors, *real_corpus(data, system))


def test_bars_are_plain_text_to_meteor(meteors):
    references = [[["a", "dog", "|||", "runs"]], [["a", "cat"]]]
    found = statistics(references, [["a", "dog", "|||", "runs"], ["a", "cat"]], meteors[0])
    assert found["meteor_aligned"].tolist() == [6, 2]  # each bar is a word


@pytest.mark.parametrize(("system", "expected"), SYSTEMS.items())
def test_from_raw_text(java, data, system, expected):
    folder = data / "scoring"
    scores = cicbench.score(
        folder / "captions_val2017.json", folder / f"{system}.json", metrics="meteor"
    )
    found = [scores[key] for key in ("bleu1", "bleu4", "meteor", "rouge_l", "cider")]
    assert found == pytest.approx(expected, abs=5e-4)


def test_prepared_references_are_not_changed_by_use():
    references, hypotheses = random_corpus(1)
    prepared = References([], references)
    first = pool(statistics(prepared, hypotheses), USUAL_METRICS)
    statistics(prepared, [["quite", "new", "words", "here"]] * len(hypotheses))
    assert pool(statistics(prepared, hypotheses), USUAL_METRICS) == first


def test_cider_is_undefined_for_one_image():
    scores = cicbench.score([["a dog runs"]], ["a dog runs"])
    assert scores["cider"] is None
    assert scores["rouge_l"] == 1


def test_empty_captions_score_zero():
    scores = cicbench.score([["a dog runs"], ["a cat sits"]], ["", "?"])
    assert [scores[key] for key in ("bleu1", "bleu4", "rouge_l", "cider")] == [0, 0, 0, 0]
