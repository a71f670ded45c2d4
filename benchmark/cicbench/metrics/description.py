"""What a result records of a metric, so that a board can show it without its code."""

import inspect
import os
import pickle
import re
from collections.abc import Set
from pathlib import Path, PurePath
from typing import Any

import msgspec

from cicbench.code_digests import code_digests, digest_of, setting_digests, source_digest
from cicbench.metrics.metric import Metric
from cicbench.plugins import reference_to
from cicbench.storage.run_spec import Digests, RunSpec, short_digest

# A metric's key is a column of the boards' and sweeps' CSVs, and a field of the signature.
_TAKEN = re.compile(
    r"track|track_reason|rank|name|seeds?|like_above|unchanged|forgetting|learning_score|before"
    r"|backward_transfer|zero_shot|mean_over_stages|gain|role|source|encoder|images|pretraining"
    r"|pretraining_saw_images|from_scratch|decoding|task_identity|old_data|parameters|code|stage"
    r"|parameters_per_task|signature|tasks?|order|baseline|floor_bleu4|little_image_use|cicbench"
    r"|benchmark|fingerprint|text|language|split|saw_images|references|whole|forward_transfer|orders"
    r"|covers|identical_seeds|repeated_images|memory_mb|trials|like_leader"
    r"|.*_(sd|low|high|difference|forgetting|whole)"
)


class Description(msgspec.Struct, frozen=True, kw_only=True):
    """One of a result's metrics. `Metric` explains the first four fields."""

    name: str
    version: str
    model: str = ""
    higher_is_better: bool = True
    revision: str = ""
    """Of the model that was loaded, where `model` names none."""
    code: str = ""
    """`module:Class` for a user's metric. It is only ever shown, and never imported."""
    digest: str = ""
    """Of the whole text of that module."""
    digests: Digests = {}
    """Of what its modules do, and of its arguments, so that unlike scores are not mixed."""

    @property
    def signed(self) -> str:
        """Its field in a signature."""
        digest = short_digest(list(self.digests.values())) if self.digests else self.digest
        model = f"{self.model}@{self.revision}" if self.revision else self.model
        return ",".join(filter(None, [model, f"v{self.version}", digest]))

    def is_like(self, other: "Description | None") -> bool:
        """Whether scores in the two can be compared."""
        return other is not None and not self._spec.differences(other._spec)

    @property
    def _spec(self) -> RunSpec:
        facts = {k: getattr(self, k) for k in ("version", "model", "higher_is_better", "digest")}
        facts |= {"revision": self.revision} if self.revision else {}
        return RunSpec(facts=facts, digests={"digest": self.digests} if self.digests else {})


def describe(metric: Metric) -> Description:
    if digests := code_digests(type(metric)):
        # Arguments count by name and with their defaults, so `Short(5)` is `Short(limit=5)`.
        args, keywords = metric._made_with
        bound = inspect.signature(metric.__init__).bind_partial(*args, **keywords)  # type: ignore[misc]
        bound.apply_defaults()
        held = {key: value for key, value in sorted(vars(metric).items()) if key in bound.arguments}
        digests["its arguments"] = digest_of([_plain([bound.arguments, held]), []])
        digests |= setting_digests(bound.arguments, Path())
    return Description(
        name=metric.name or metric.key,
        version=str(metric.version),
        model=metric.model,
        higher_is_better=metric.higher_is_better,
        revision=metric._revision,
        code=reference_to(type(metric), {}) if digests else "",
        digest=source_digest(type(metric))[:8],
        digests=digests,
    )


def _plain(value: Any) -> object:
    if isinstance(value, None | int | float | str | bytes | PurePath):
        return repr(value)
    if isinstance(value, dict | list | tuple):
        return list(map(_plain, value.items() if isinstance(value, dict) else value))
    if isinstance(value, Set):
        return sorted(repr(_plain(item)) for item in value)
    try:
        return digest_of(pickle.dumps(value))
    except (pickle.PicklingError, TypeError, AttributeError):
        return os.getpid(), id(value)  # it equals only itself


def check_key(key: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", key):
        raise ValueError(
            f"{key!r} cannot be a metric's key. Set `key` to at most 40 lower-case letters, digits "
            "and underscores, with a letter first"
        )
    if _TAKEN.fullmatch(key):
        raise ValueError(f"the key '{key}' has another meaning in tables. Choose another `key`")
