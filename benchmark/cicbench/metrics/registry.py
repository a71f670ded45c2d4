"""The built-in metrics, and finding the ones that a user names."""

import copy
from collections.abc import Iterable
from typing import Any

from cicbench.code_digests import reload_if_edited
from cicbench.errors import CicbenchError, unknown
from cicbench.metrics.bleu import Bleu
from cicbench.metrics.cider import Cider
from cicbench.metrics.clipscore import ClipScore
from cicbench.metrics.description import check_key, describe
from cicbench.metrics.distinct import Distinct
from cicbench.metrics.image_use import ImageUse
from cicbench.metrics.meteor import Meteor
from cicbench.metrics.metric import GivenMetric, GivenMetrics, Metric
from cicbench.metrics.ngrams import ORDERS
from cicbench.metrics.rouge import RougeL
from cicbench.metrics.similarity import Similarity
from cicbench.plugins import find_class

_COCO = [*map(Bleu, ORDERS), Meteor(), RougeL(), Cider()]

BUILT_IN = {m.key: m for m in (*_COCO, ImageUse(), Similarity(), ClipScore(), Distinct())}
"""These are never started, and serve to pool stored statistics. `find_metrics` gives copies."""
COCO_KEYS = tuple(metric.key for metric in _COCO)
"""The metrics of the COCO caption server, for which `score` has a key even if it is None."""
ALWAYS_SCORED = ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider")
ALWAYS_EVALUATED = (*ALWAYS_SCORED, "image_use", "distinct")
PER_IMAGE = ("bleu1", "bleu2", "bleu3", "bleu4", "meteor", "rouge_l", "similarity", "clipscore")
"""In these, an image's statistics do not depend on which other images are scored with it."""
_FIRST = ("bleu4", "image_use", "cider")
_MINOR = ("bleu1", "bleu2", "bleu3", "rouge_l")


def find_metrics(given: GivenMetrics, always: Iterable[str] = ()) -> list[Metric]:
    """Return each metric once: the built-in ones in their usual order, and then the user's."""
    is_one = isinstance(given, str | type | Metric) or not isinstance(given, Iterable)
    named: Any = [given] if is_one else given
    found: dict[str, Metric] = {}
    for metric in map(_find, [*always, *named]):
        first = found.setdefault(metric.key, metric)
        if describe(first) != describe(metric):
            raise CicbenchError(
                f"{describe(first).code} and {describe(metric).code} both have the key "
                f"'{metric.key}'. Give each metric a key of its own."
            )
    return [found[key] for key in in_order(found)]


def needs_images(metrics: Iterable[Metric], given: object) -> bool:
    """Whether any metric needs the image files, and refuse if the user has `given` none."""
    needing = [metric.key for metric in metrics if metric.needs_images]
    if needing and not given:
        raise CicbenchError(f"The metric {needing[0]} needs the image files. Give --images.")
    return bool(needing)


def in_order(keys: Iterable[str]) -> list[str]:
    wanted = set(keys)
    return [key for key in BUILT_IN if key in wanted] + sorted(wanted.difference(BUILT_IN))


def featured(keys: Iterable[str]) -> list[str]:
    """Return those of these metrics that tables show, with image use beside BLEU-4."""
    return [*_FIRST, *(key for key in in_order(keys) if key not in _FIRST + _MINOR)]


def _find(given: GivenMetric) -> Metric:
    if isinstance(given, str) and ":" not in given:
        if given not in BUILT_IN:
            error = unknown("metric", given, BUILT_IN)
            raise CicbenchError(f"{error} Name a metric of your own as module:Class.")
        return copy.copy(BUILT_IN[given])
    reload_if_edited(given)
    metric = given if isinstance(given, Metric) else find_class(given, Metric, {}, "metric")()
    if code := describe(metric).code:
        try:
            check_key(metric.key)
        except ValueError as error:
            raise CicbenchError(f"The metric {code}: {error}.") from None
        for ours in BUILT_IN.values():
            if metric.key == ours.key or metric.name == describe(ours).name:
                raise CicbenchError(
                    f"The metric {code} has the key or the name of the built-in {ours.key}. Give "
                    "it a key and a name of its own."
                )
    return metric
