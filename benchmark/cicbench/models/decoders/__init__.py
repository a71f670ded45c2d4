"""The captioners. Each file here is one, named as the file and held in its `DECODER`."""

import importlib
import pkgutil

from cicbench.errors import unknown
from cicbench.models.decoder import Decoder


def decoder_class(name: str, place: object = None) -> type[Decoder]:
    known = [module.name for module in pkgutil.iter_modules(__path__)]
    if name not in known:
        raise unknown("decoder", name, known, place)
    found: type[Decoder] = importlib.import_module(f"{__name__}.{name}").DECODER
    return found
