"""What a board's tracks, metrics and built-in learners are, for a reader who is new to them."""

from typing import NamedTuple

from cicbench.metrics.description import Description
from cicbench.scoring.tracks import Track

TRACKS: dict[Track, str] = {
    "reference": (
        "Each entry trains a decoder from scratch on the same frozen image encoder, and decodes "
        "greedily. It is told each test image's task, keeps no data of earlier tasks, and adds at "
        "most 1% to its parameters for each task."
    ),
    "memory": (
        "The rules are those of the reference track, except that each entry keeps the same number "
        "of images of every earlier task, with their captions."
    ),
    "open": (
        "Any model and any method may enter, such as a pretrained captioner or one that is not "
        "told the task. Compare what the entries declared before you compare their scores."
    ),
    "unranked": (
        "These rows are shown for comparison only. They are bounds, checks, or entries that miss "
        "a condition for being ranked."
    ),
}


class Method(NamedTuple):
    title: str
    explanation: str


LEARNERS = {
    "ft": Method(
        "fine-tuning",
        "It trains on each task in turn, and does nothing to keep the earlier ones.",
    ),
    "ewc": Method(
        "elastic weight consolidation",
        "It penalises changes to the weights that mattered most to earlier tasks.",
    ),
    "lwf": Method(
        "learning without forgetting",
        "While it learns a task, it keeps its word probabilities close to the previous model's.",
    ),
    "ratt": Method(
        "recurrent attention to transient tasks",
        "Each task learns which units of the LSTM to use, and the weights that earlier tasks use "
        "stop changing.",
    ),
    "replay": Method(
        "experience replay",
        "It keeps a few images of each task, and trains on them again during later tasks.",
    ),
    "derpp": Method(
        "dark experience replay (DER++)",
        "It replays a few images of each task, and also matches the logits that the model gave "
        "for them when it had just learned that task.",
    ),
    "adapters": Method(
        "low-rank adapters",
        "Each task trains a small change to a frozen model, and is captioned with its own change. "
        "A model that is trained from scratch is frozen after its first task.",
    ),
    "olora": Method(
        "orthogonal low-rank adaptation (O-LoRA)",
        "A frozen pretrained model gains a low-rank adapter for each task, which is penalised "
        "for overlapping the earlier ones. All are summed, so it needs no task identity.",
    ),
    "joint": Method(
        "joint training",
        "At each stage it trains on all the data so far. It serves as the upper bound.",
    ),
}

_METRICS = {
    "bleu1": "The share of a caption's words that people's captions of the image also have.",
    "bleu2": "Agreement with people's captions in runs of up to two words, from 0 to 1.",
    "bleu3": "Agreement with people's captions in runs of up to three words, from 0 to 1.",
    "bleu4": "Agreement with people's captions in runs of up to four words, from 0 to 1.",
    "meteor": "Agreement with people's captions that also counts stems, synonyms and paraphrases.",
    "rouge_l": "Agreement with people's captions in the longest sequence of words in one order.",
    "cider": "Agreement with people's captions, with more weight on rare words and phrases.",
    "image_use": (
        "The part of BLEU-4 that is lost when each image is given other images' captions. It is 0 "
        "for an entry that does not look."
    ),
    "similarity": "Closeness in meaning to people's captions.",
    "clipscore": "Closeness of a caption to the image itself.",
    "distinct": "The number of different captions, as a share of a task's images.",
}


def metric_meaning(key: str, metric: Description) -> str:
    source = metric.code or metric.model.partition("@")[0]
    meaning = _METRICS.get(key, "A metric that is not part of cicbench.")
    return f"{meaning} It is computed with {source}." if source else meaning
