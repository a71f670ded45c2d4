"""Learners by name."""

import dataclasses
import hashlib
import inspect
import sys

from cicbench.errors import CicbenchError, unknown
from cicbench.learners.ewc import Ewc
from cicbench.learners.joint import Joint
from cicbench.learners.learner import Learner
from cicbench.learners.lwf import Lwf
from cicbench.learners.ratt import Ratt
from cicbench.learners.replay import Replay
from cicbench.plugins import load_plugin

LEARNERS: dict[str, type[Learner]] = {
    "ft": Learner,
    "ewc": Ewc,
    "lwf": Lwf,
    "ratt": Ratt,
    "joint": Joint,
    "replay": Replay,
}


def find_learner(learner: str | type[Learner]) -> tuple[str, type[Learner]]:
    """Give the name and class of a built-in learner, of `module:Class`, or of a class."""
    if isinstance(learner, str) and ":" not in learner:
        if learner not in LEARNERS:
            raise unknown("learner", learner, LEARNERS)
        return learner, LEARNERS[learner]
    found = load_plugin(learner) if isinstance(learner, str) else learner
    if not (isinstance(found, type) and issubclass(found, Learner)):
        raise CicbenchError(f"{learner} is not a subclass of cicbench.Learner.")
    if not dataclasses.is_dataclass(found.Settings):
        raise CicbenchError(f"{found.__name__}.Settings must be a dataclass.")
    return found.__name__, found


def source_digest(learner: type[Learner]) -> str:
    """Of an outside learner's module, so that runs of other code are never mixed."""
    if learner in LEARNERS.values():
        return ""
    try:
        source = inspect.getsource(sys.modules[learner.__module__])
    except (OSError, TypeError, KeyError):  # typed at a prompt or in a notebook
        source = learner.__qualname__
    return hashlib.sha256(source.encode()).hexdigest()
