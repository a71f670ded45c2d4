"""The benchmark for continual image captioning.

The public names are those in __init__.pyi. Each is imported on first use, to keep start-up quick.
"""

import lazy_loader

_public_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version("cicbench")
    return _public_name(name)
