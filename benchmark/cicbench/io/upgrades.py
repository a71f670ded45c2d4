"""Records of earlier releases to today's, as they are read. Nothing else knows the older formats.

Each function takes a record as it was parsed from its file, and changes it in place.
"""

from typing import Any

_FORMAT_1_METRICS = {
    **{f"bleu{order}": {"name": f"BLEU-{order}", "version": "1"} for order in (1, 2, 3, 4)},
    "meteor": {"name": "METEOR", "version": "1.5"},
    "rouge_l": {"name": "ROUGE-L", "version": "1"},
    "cider": {"name": "CIDEr", "version": "1"},
}


def upgrade_result(record: dict[str, Any]) -> list[str]:
    """Upgrade result.json, and name the derived figures that have to be computed again."""
    outdated = []
    if record["format"] < 2:
        # It had seven metrics and did not list them. Only METEOR was not always scored.
        has_meteor = record["floor"]["mean"].get("meteor") is not None
        record["metrics"] = {
            key: metric
            for key, metric in _FORMAT_1_METRICS.items()
            if has_meteor or key != "meteor"
        }
        outdated += [
            "mean_over_stages",
            "forgetting_by_metric",
            "intervals",
            "forgetting_intervals",
        ]
    if record["format"] < 3:
        outdated.append("track")  # a declaration's case and placeholders decided it
    return outdated
