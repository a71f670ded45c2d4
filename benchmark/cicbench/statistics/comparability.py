"""Whether results can be compared: they are of one benchmark, in one task order or several."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cicbench.errors import CicbenchError, some
from cicbench.scoring.result import Record
from cicbench.scoring.signature import RETOKENIZED, signature_fields
from cicbench.splits.digests import short
from cicbench.splits.recipe import reordered_name
from cicbench.statistics.entries import PooledEntry, ScoredRun, TaskOrder

_RULES_OF_SCORING = ("split", "text", "language", "references")


def check_whole(result: Record, origin: object) -> None:
    if result.limit:
        raise CicbenchError(
            f"{origin} is a quick look at {result.limit} images of each task, so it cannot go on a "
            "board or be compared. Evaluate it again without --limit."
        )


def check_comparable(one: Record, one_origin: object, other: Record, other_origin: object) -> None:
    """Refuse two results, unless they are of one split of one benchmark in one task order."""
    if (one.fingerprint, one.split, one.tasks) != (other.fingerprint, other.split, other.tasks):
        ours, theirs = (
            f"the {each.split} split of {each.benchmark} ({short(each.fingerprint)})"
            for each in (one, other)
        )
        raise CicbenchError(
            f"{one_origin} is of {ours}, and {other_origin} of {theirs}. They cannot be compared: "
            "leave one out."
        )
    is_new = [signature_fields(r.signature).get("references") == RETOKENIZED for r in (one, other)]
    if is_new[0] != is_new[1]:
        raise CicbenchError(
            f"{one_origin} and {other_origin} were scored against other tokens of the same "
            f"references. Score {other_origin if is_new[0] else one_origin} again, with `cicbench "
            "evaluate BENCH RESULT`."
        )


def check_same_benchmark(one: ScoredRun, other: ScoredRun) -> None:
    """Refuse two results, unless they are of one benchmark or of two orders of it."""
    if one.order == other.order or not _are_orders_of_one_benchmark(one.record, other.record):
        check_comparable(one.record, one.origin, other.record, other.origin)


def _are_orders_of_one_benchmark(one: Record, other: Record) -> bool:
    if one.recipe_digest and other.recipe_digest:
        is_one_recipe = one.recipe_digest == other.recipe_digest
    else:
        is_one_recipe = reordered_name(one.benchmark) == reordered_name(other.benchmark)
    ours, theirs = (signature_fields(each.signature) for each in (one, other))
    return (
        is_one_recipe
        and sorted(one.tasks) == sorted(other.tasks)
        and all(ours.get(key) == theirs.get(key) for key in _RULES_OF_SCORING)
        # On the same images, another floor shows that the corpus has other captions.
        and (
            one.membership != other.membership
            or np.allclose(_floor(one), _floor(other), rtol=0, atol=1e-9, equal_nan=True)
        )
    )


def _floor(record: Record) -> np.ndarray:
    scores = [record.floor.scores[key] for key in ("bleu1", "rouge_l", "cider")]
    return np.array(scores, float)[:, np.argsort(record.tasks)]


def check_same_images(runs: Sequence[ScoredRun]) -> None:
    """Refuse orders whose tasks have other images, as `--order` once made under some rules."""
    groups: dict[str, dict[str, None]] = {}
    for run in runs:
        is_of_sweep = Path(run.origin).match("order-*/results/*")
        folder = str(Path(run.origin).parents[1]) if is_of_sweep else run.origin
        groups.setdefault(run.record.membership, {})[folder] = None
    if len(groups) > 1:
        apart = "".join(f"\n- {some(folders)}" for folders in groups.values())
        raise CicbenchError(
            "These results are of task orders whose tasks have different images, so their scores "
            f"cannot be aggregated. Run the command once for each of these:{apart}"
        )


def check_same_orders(entries: Sequence[PooledEntry], orders: Sequence[TaskOrder]) -> None:
    for entry in entries:
        if lacking := [order for order in orders if order not in entry.orders]:
            raise CicbenchError(
                f"These results have {len(orders)} task orders, and {entry.name} lacks the order "
                f"{', '.join(lacking[0])}. Entries with different orders cannot be compared: add "
                f"that result, or leave out {entry.name} or that order."
            )
