"""What a result records of a metric, so that a board can show it without its code."""

import re

import msgspec

from cicbench.io.code_digest import source_digest
from cicbench.metrics.metric import Metric
from cicbench.plugins import reference_to

# A metric's key is a column of the boards' and sweeps' CSVs, and a field of the signature.
_TAKEN = re.compile(
    r"track|track_reason|rank|name|seeds?|like_above|unchanged|forgetting|learning_score|before"
    r"|backward_transfer|zero_shot|mean_over_stages|gain|role|source|encoder|images|pretraining"
    r"|pretraining_saw_images|from_scratch|decoding|task_identity|old_data|parameters|code|stage"
    r"|parameters_per_task|signature|tasks?|order|baseline|floor_bleu4|little_image_use|cicbench"
    r"|benchmark|fingerprint|text|language|split|saw_images|references"
    r"|.*_(sd|low|high|difference|forgetting)"
)


class Description(msgspec.Struct, frozen=True, kw_only=True):
    """One of a result's metrics. `Metric` explains the first four fields."""

    name: str
    version: str
    model: str = ""
    higher_is_better: bool = True
    code: str = ""
    """`module:Class` for a user's metric. It is only ever shown, and never imported."""
    digest: str = ""
    """Of that module's source, so that scores from before and after an edit are not mixed."""

    @property
    def signed(self) -> str:
        """Its field in a signature. Two scores can be compared if these are the same."""
        return ",".join(filter(None, [self.model, f"v{self.version}", self.digest]))


def describe(metric: Metric) -> Description:
    digest = source_digest(type(metric))[:8]
    return Description(
        name=metric.name or metric.key,
        version=metric.version,
        model=metric.model,
        higher_is_better=metric.higher_is_better,
        code=reference_to(type(metric), {}) if digest else "",
        digest=digest,
    )


def check_key(key: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", key):
        raise ValueError(
            f"{key!r} cannot be a metric's key. Set `key` to at most 40 lower-case letters, digits "
            "and underscores, with a letter first"
        )
    if _TAKEN.fullmatch(key):
        raise ValueError(f"the key '{key}' has another meaning in tables. Choose another `key`")
