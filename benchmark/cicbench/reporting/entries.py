"""What each of a board's entries is, in words."""

from typing import NamedTuple

from cicbench import hub
from cicbench.reporting.board import Board
from cicbench.reporting.glossary import LEARNERS
from cicbench.reporting.rows import Row
from cicbench.scoring.declaration import DECLARATION_FILE

_PRETRAINED = {
    True: "It starts from a pretrained model, which is declared to have seen the images.",
    False: "It starts from a pretrained model, which is declared not to have seen the images.",
    None: "It starts from a pretrained model, and it is unknown whether that has seen the images.",
}


class Entry(NamedTuple):
    method: str
    """The full name of its learner, if that is a built-in one."""
    explanation: str
    level_with: str
    """The entry that is ranked just above it, if the two cannot be told apart."""


def entries_of(board: Board) -> dict[str, Entry]:
    """Describe each row, by its label."""
    entries, above = {}, ""
    for row in board.rows:
        declared = row.first.declaration
        learner = declared.settings.get("learner") if declared else None
        sentences = []
        if method := LEARNERS.get(str(learner)):
            sentences.append(f"Its method is {method.title}. {method.explanation}")
        elif learner:
            sentences.append(f"Its learner is “{learner}”, which is not part of cicbench.")
        sentences += _particulars(row)
        entries[row.first.label] = Entry(
            method.title if method else "",
            " ".join(sentences) or "Its declaration does not describe its method.",
            above if row.is_like_above else "",
        )
        above = row.first.label
    return entries


def _particulars(row: Row) -> list[str]:
    declared = row.first.declaration
    if declared is None:
        return [f"It has no {DECLARATION_FILE}, so nothing is known of it."]
    sentences = []
    if (decoder := declared.settings.get("decoder", "lstm")) != "lstm":
        base = declared.settings.get("base")
        built_on = f", built on {hub.short_name(str(base))}" if base else ""
        sentences.append(f"Its decoder is “{decoder}”{built_on}.")
    if declared.from_scratch is False:
        sentences.append(_PRETRAINED[declared.pretraining_saw_images])
    if (accuracy := row.mean(lambda each: each.router_accuracy)) is not None:
        sentences.append(
            "It is not told the task: a router guesses it from the image's features, and is right "
            f"for {accuracy:.0%} of the images."
        )
    elif declared.task_identity is False:
        sentences.append("It is not told which task a test image is from.")
    if declared.code:
        sentences.append(f"Its code is {declared.code}.")
    if declared.notes and not declared.is_of_a_run:
        sentences.append(f"Its makers add: “{declared.notes}”")
    return sentences
