"""A user's own code, named as `module:name`."""

import importlib
import sys
from pathlib import Path
from typing import Any

from cicbench.errors import CicbenchError, unknown


def load_plugin(reference: str) -> Any:
    """Import a name from a module in the current folder or on Python's path."""
    module_name, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), name)):
        raise CicbenchError(
            f"'{reference}' is not of the form module:name. For `load` in models/mine.py, "
            "write models.mine:load."
        )
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))  # a console script, unlike `python`, leaves it out
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise CicbenchError(
            f"Cannot import {module_name}: {error}. Run cicbench in the folder that holds it, "
            "or add that folder to PYTHONPATH."
        ) from error
    if not hasattr(module, name):
        public = [known for known in dir(module) if not known.startswith("_")]
        raise unknown("name", name, public, place=module_name)
    return getattr(module, name)
