"""The decoder and the learner that a checkpoint names, so that it can be opened again."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import msgspec

from cicbench.code_digests import code_digests, source_digest
from cicbench.errors import CicbenchError, some
from cicbench.files import StrPath
from cicbench.learners.learner import Learner
from cicbench.learners.registry import LEARNERS
from cicbench.plugins import load_plugin, reference_to
from cicbench.storage.formats import as_builtins
from cicbench.storage.run_spec import Digests, RunSpec


class Code(msgspec.Struct, frozen=True):
    """A decoder or a learner that a checkpoint needs."""

    reference: str
    """A built-in name, or `module:Class`."""
    settings: dict[str, Any] = {}
    digest: str = ""
    """A digest of the whole text of an outside class's module."""
    digests: Digests = {}
    """Digests of the syntax trees of that module and of those that it imports."""

    @property
    def is_outside(self) -> bool:
        return ":" in self.reference


def test_time_code(learner: Learner) -> Code | None:
    """Name the learner that sets a model up for a task, or return None if it needs no setting up.

    The built-in ones need only their tensors for that. So a subclass that inherits `use_task`
    from one of them is not needed at test time, and its checkpoints open with no outside code.
    """
    kind = type(learner)
    owner = next(base for base in kind.__mro__ if "use_task" in vars(base))
    if owner is not Learner:
        if owner in LEARNERS.values():
            return Code(reference_to(owner, LEARNERS))
        return code_of(kind, LEARNERS, learner.settings)
    if kind.task_tensors is not Learner.task_tensors:
        raise CicbenchError(
            f"{kind.__name__} has `task_tensors` but no `use_task`, so its tensors would be saved "
            "and never used. Add a `use_task` that sets the model up with them."
        )
    return None


def code_of(kind: type[Any], built_in: Mapping[str, type[Any]], settings: Any) -> Code:
    code = Code(
        reference_to(kind, built_in),
        as_builtins(dataclasses.asdict(settings)),
        source_digest(kind),
        code_digests(kind),
    )
    if "." in kind.__qualname__:
        raise CicbenchError(
            f"A checkpoint will need the class {kind.__qualname__}, but could not import it as "
            f"{code.reference}. Define it at the top level of a module."
        )
    return code


def code_spec(part: str, source: str, digests: Digests) -> RunSpec:
    """Describe the code of the "decoder" or the "learner", as a run declares it."""
    key = f"{part}_digest"
    return RunSpec(
        settings={key: source} if source else {}, digests={key: digests} if digests else {}
    )


def changed_code(part: str, code: Code, checkpoint: StrPath, is_allowed: bool) -> RunSpec:
    """Refuse a class that has changed since training or, if that is allowed, describe both."""
    kind = load_plugin(code.reference)
    now = code_spec(part, source_digest(kind), code_digests(kind))
    if not code.digest or not (
        changes := code_spec(part, code.digest, code.digests).differences(now)
    ):
        return RunSpec()
    if not is_allowed:
        raise CicbenchError(
            f"The code of {code.reference} has been edited since {checkpoint} was trained: it "
            f"differs in {some(changes)}. Put it back, or train again. To caption with it as it is "
            "now, give `evaluate` or `caption` --allow-changed-code (allow_changed_code=True in "
            "Python)."
        )
    return now | code_spec(f"trained_{part}", code.digest, code.digests)
