"""What a board's tracks, metrics and entries are, for a reader who is new to them."""

from statistics import fmean
from typing import NamedTuple

from cicbench import hub
from cicbench.metrics.description import Description
from cicbench.scoring.declaration import DECLARATION_FILE
from cicbench.scoring.tracks import Track
from cicbench.statistics.entries import PooledEntry

TRACKS: dict[Track, str] = {
    "reference": (
        "Each entry trains a decoder from scratch on the same frozen image encoder, and decodes "
        "greedily. It is told each test image's task, keeps no data of earlier tasks, and adds at "
        "most 1% to its parameters for each task."
    ),
    "memory": (
        "The rules are those of the reference track, except that each entry keeps the same number "
        "of old images, of each task or in all, with their captions."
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
FLOOR = (
    "This is not an entry: it gives all of a task's images the same training caption. Other fixed "
    "strings can score more, so a BLEU-4 above the floor does not show that an entry looks."
)
_PRETRAINED = {
    True: "It starts from a pretrained model, which is declared to have seen the images.",
    False: "It starts from a pretrained model, which is declared not to have seen the images.",
    None: "It starts from a pretrained model, and it is unknown whether that has seen the images.",
}


class MethodSummary(NamedTuple):
    key: str
    title: str
    how: str

    @property
    def explanation(self) -> str:
        return f"{self.title[0].upper()}{self.title[1:]} {self.how}"


_METHODS = [
    ("ft", "fine-tuning", "trains on each task in turn, with nothing to prevent forgetting."),
    (
        "ewc",
        "elastic weight consolidation",
        "penalises changes to the weights that mattered most to earlier tasks.",
    ),
    (
        "lwf",
        "learning without forgetting",
        "keeps a model's word probabilities close to those that it had after the previous task.",
    ),
    (
        "ratt",
        "recurrent attention to transient tasks",
        "lets each task learn which units of the LSTM to use, and freezes the weights that earlier "
        "tasks use.",
    ),
    (
        "adapters",
        "low-rank adapters",
        "give each task a small change of its own to a frozen model. A model that is trained from "
        "scratch is frozen after its first task.",
    ),
    (
        "olora",
        "orthogonal low-rank adaptation (O-LoRA)",
        "gives a frozen pretrained model an adapter for each task, which is penalised for "
        "overlapping the earlier ones. All are summed, so it needs no task identity.",
    ),
    (
        "replay",
        "experience replay",
        "keeps a few images of each task, and trains on them again during later tasks.",
    ),
    (
        "derpp",
        "dark experience replay (DER++)",
        "replays a few images of each task, and also matches the logits that the model gave for "
        "them when it had just learned that task.",
    ),
    ("joint", "joint training", "uses all the data so far at each stage, as an upper bound."),
]
LEARNERS = {each[0]: MethodSummary(*each) for each in _METHODS}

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


def learner_of(entry: PooledEntry) -> str:
    return str(entry.declaration.settings.get("learner", "")) if entry.declaration else ""


def explain_entry(entry: PooledEntry) -> str:
    """Say what sets an entry apart. A built-in method is explained once, for all its entries."""
    declared, sentences = entry.declaration, []
    if declared is None:
        return f"It has no {DECLARATION_FILE}, so nothing is known of it."
    if (learner := learner_of(entry)) and learner not in LEARNERS:
        sentences.append(f"Its learner is “{learner}”, which is not part of cicbench.")
    if (decoder := declared.settings.get("decoder", "lstm")) != "lstm":
        base = declared.settings.get("base")
        built_on = f", built on {hub.short_name(str(base))}" if base else ""
        sentences.append(f"Its decoder is “{decoder}”{built_on}.")
    if declared.from_scratch is False:
        sentences.append(_PRETRAINED[declared.pretraining_saw_images])
    if routed := [each for run in entry.runs for each in run.record.router_accuracy_by_task or ()]:
        sentences.append(
            "It is not told the task: a router guesses it from the image's features, and is right "
            f"for {fmean(routed):.0%} of the images."
        )
    elif declared.task_identity is False:
        sentences.append("It is not told which task a test image is from.")
    if declared.is_scored_unlike_trained:
        sentences.append("It was told the task in training.")
    if declared.made_examples:
        sentences.append("It also trains on examples that it makes up, which are not old data.")
    if declared.code:
        sentences.append(f"Its code is {declared.code}.")
    if declared.notes and not declared.is_of_a_run:
        sentences.append(f"Its makers add: “{declared.notes}”")
    if any(run.record.source == "captions" for run in entry.runs):
        sentences.append("It was scored from captions.")
    return " ".join(sentences)
