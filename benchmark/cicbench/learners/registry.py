"""The built-in learners, by name."""

from cicbench.learners.adapters import Adapters
from cicbench.learners.derpp import Derpp
from cicbench.learners.ewc import Ewc
from cicbench.learners.gfr import Gfr
from cicbench.learners.joint import Joint
from cicbench.learners.learner import Learner
from cicbench.learners.lwf import Lwf
from cicbench.learners.magmax import MagMax
from cicbench.learners.nscl import Nscl
from cicbench.learners.olora import Olora
from cicbench.learners.ratt import Ratt
from cicbench.learners.replay import Replay
from cicbench.learners.separate import Separate
from cicbench.learners.si import Si
from cicbench.plugins import find_class

LEARNERS: dict[str, type[Learner]] = {
    "ft": Learner,
    "ewc": Ewc,
    "lwf": Lwf,
    "ratt": Ratt,
    "si": Si,
    "nscl": Nscl,
    "magmax": MagMax,
    "gfr": Gfr,
    "replay": Replay,
    "derpp": Derpp,
    "adapters": Adapters,
    "olora": Olora,
    "joint": Joint,
    "separate": Separate,
}


def find_learner(given: str | type[Learner]) -> type[Learner]:
    return find_class(given, Learner, LEARNERS, "learner")
