"""Holding a submission's declaration against what cicbench saw of it."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from cicbench.errors import CicbenchError, some
from cicbench.io.parsing import convert
from cicbench.scoring.declaration import Declaration, flat_settings


@dataclass
class Evidence:
    """What cicbench knows of a submission at first hand. None is unknown."""

    recorded: dict[str, Any] = field(default_factory=dict)
    """The declaration's keys as the checkpoints record them."""
    decoding: str | None = None
    task_identity: bool | None = None
    router_accuracy_by_task: list[float] | None = None

    def check(self, declaration: Declaration, origin: object) -> None:
        """Refuse a declaration that says something else than the checkpoints."""
        declared = flat_settings(_stated(declaration))
        wrong = [
            f"{key} is {declared[key]!r} but should be {value!r}"
            for key, value in flat_settings(self._binding(declaration)).items()
            if declared.get(key, value) != value
        ]
        if wrong:
            raise CicbenchError(
                f"{origin} does not describe these checkpoints: {some(wrong, 3)}. Put back the "
                "declaration that `cicbench train` wrote beside them."
            )

    def completed(self, declaration: Declaration, name: str) -> Declaration:
        """Give the declaration with all that was seen, and with no decoding that was not."""
        facts = _stated(declaration) | self._binding(declaration) | {"name": name}
        facts["settings"] = declaration.settings | self.recorded.get("settings", {})
        if self.task_identity is not None:
            facts["task_identity"] = self.task_identity
        if self.decoding is not None:
            facts["decoding"] = self.decoding
        elif declaration.is_of_a_run and declaration.decoding == "greedy":
            facts["decoding"] = ""  # that is how `train` decodes, and other code has decoded here
        return convert(facts, Declaration, "--name")

    def _binding(self, declaration: Declaration) -> dict[str, Any]:
        """An entrant may always take an entry out of the ranking."""
        free = ["role"] if declaration.role != "entry" else []
        return {key: value for key, value in self.recorded.items() if key not in free}


def _stated(declaration: Declaration) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(declaration)
    return {key: value for key, value in fields.items() if value not in (None, "")}
