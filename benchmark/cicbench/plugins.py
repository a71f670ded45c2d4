"""A user's own code, named as `module:name`."""

import dataclasses
import importlib
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from cicbench.errors import CicbenchError, unknown

T = TypeVar("T")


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


def find_class(
    given: str | type[T], base: type[T], built_in: Mapping[str, type[T]], kind: str
) -> type[T]:
    """Return the subclass of `base` that a built-in name, `module:Class` or a class stands for."""
    if isinstance(given, str) and ":" not in given:
        if given not in built_in:
            raise unknown(kind, given, built_in)
        return built_in[given]
    found = load_plugin(given) if isinstance(given, str) else given
    if not (isinstance(found, type) and issubclass(found, base)):
        raise CicbenchError(f"{given} is not a subclass of cicbench.{base.__name__}.")
    if settings := getattr(found, "Settings", None):
        # A subclass of a dataclass passes for one, but its own fields would be ignored.
        is_undecorated = inspect.get_annotations(settings) and "__dataclass_fields__" not in vars(
            settings
        )
        if is_undecorated or not dataclasses.is_dataclass(settings):
            raise CicbenchError(f"{found.__name__}.Settings must be a dataclass. Add @dataclass.")
    return found


def reference_to(kind: type[T], built_in: Mapping[str, type[T]]) -> str:
    """Return the text by which `find_class` finds a class again."""
    names = [name for name, known in built_in.items() if known is kind]
    return names[0] if names else f"{kind.__module__}:{kind.__qualname__}"


def is_outside(kind: type) -> bool:
    """Whether a class is a user's own."""
    return kind.__module__.partition(".")[0] != __package__
