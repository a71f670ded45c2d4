"""The line that says what a score can be compared with."""

from collections.abc import Mapping

from cicbench import __version__
from cicbench.metrics.description import Description
from cicbench.metrics.registry import ALWAYS_EVALUATED

RETOKENIZED = "retokenized"
"""The `references` of a benchmark whose stored tokens are not those that today's rules give."""
CLEANED = "text-rules"
"""This field is there only if cleaning has changed the score, so other signatures stay valid."""


def signature(cleaned: bool = False, **fields: object) -> str:
    """Fields that are None are left out."""
    given = {key: value for key, value in fields.items() if value is not None}
    return f"cicbench:{__version__}{_written(given | ({CLEANED: 2} if cleaned else {}))}"


def metric_fields(metrics: Mapping[str, Description]) -> str:
    """Return a signature's fields for optional metrics. The release defines the other ones."""
    return _written({key: m.signed for key, m in metrics.items() if key not in ALWAYS_EVALUATED})


def _written(fields: Mapping[str, object]) -> str:
    return "".join("|" + f"{key}:{value}".replace("|", "/") for key, value in fields.items())


def signature_fields(line: str) -> dict[str, str]:
    return {key: value for key, _, value in (field.partition(":") for field in line.split("|"))}
