"""Digests of a user's code, and of the files that it reads.

A module is hashed by its syntax tree, so comments, docstrings and formatting do not count. The
user's modules that it imports are hashed with it, and installed libraries are not.
"""

import ast
import hashlib
import importlib.util
import inspect
import json
import linecache
import os
import re
import secrets
import sys
import sysconfig
import tomllib
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from cicbench.errors import CicbenchError
from cicbench.files import StrPath, content_digest, files_below
from cicbench.plugins import is_outside
from cicbench.storage.run_spec import Digests, flat_settings

_LARGEST_PARSED = 2**20


class _Definition(NamedTuple):
    """The source of a class or a function: its module, or its cell in a notebook."""

    filename: str
    text: str
    digests: Digests


_definitions: WeakKeyDictionary[Any, _Definition] = WeakKeyDictionary()


def record_definition(kind: type) -> None:
    """Hash a class as it is defined, since its file may be edited while the process runs."""
    if is_outside(kind):
        frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
        own = next(
            (f.f_code for f in frames if f.f_globals.get("__name__") == kind.__module__), None
        )
        # A class that a function makes may depend on that function's arguments.
        filename = own.co_filename if own and not own.co_flags & inspect.CO_OPTIMIZED else ""
        _definitions[kind] = _read_definition(kind, filename)


def code_digests(code: Any) -> Digests:
    """Return a digest of each of the user's modules behind a class or a function.

    Code whose source cannot be found gets a random digest, so it equals no other code.
    """
    digests: Digests = {}
    for part, definition in _definitions_of(code):
        # A learner that was installed is still the user's, unlike a library that it builds on.
        if _package_of(part) == _package_of(code) or not _is_installed(definition.filename):
            digests |= {k: v for k, v in definition.digests.items() if k not in digests}
    return digests


def source_digest(kind: type) -> str:
    """Return one digest of the whole text of the modules that define a class and its bases."""
    texts = dict.fromkeys(definition.text for _, definition in _definitions_of(kind))
    return hashlib.sha256("".join(texts).encode()).hexdigest() if texts else ""


def reload_if_edited(reference: object) -> None:
    """Make `module:name` mean the files as they are now, even if this process has imported them."""
    module, _, name = str(reference).partition(":")
    code = getattr(sys.modules.get(module), name, None)
    if module == "__main__" or not callable(code) or code not in _definitions:
        return
    recorded = _definitions[code]
    now = _read_definition(code, recorded.filename)
    if Path(recorded.filename).is_file() and now != recorded:
        names = dict.fromkeys([*reversed(now.digests), module])
        for each in filter(None, map(sys.modules.get, names)):
            # Python would miss an edit that leaves the file's size and its second as they were.
            Path(importlib.util.cache_from_source(str(each.__file__))).unlink(missing_ok=True)
            importlib.reload(each)


def input_digests(path: Path, name: str, folders: Sequence[Path] = ()) -> Digests:
    """Return digests of a file, or of a folder's files. A script's imports are in `folders`."""
    if path.is_dir():
        inner = [each for each in sorted(files_below(path)) if "__pycache__" not in each]
        return {k: v for n in inner for k, v in input_digests(path / n, f"{name}/{n}").items()}
    if path.suffix == ".py":
        return _with_imports(name, _text_of(path), [path.resolve().parent, *folders])
    if path.suffix in _PARSERS and path.stat().st_size <= _LARGEST_PARSED:
        with suppress(ValueError):
            return {name: digest_of(_PARSERS[path.suffix](path.read_bytes()))}
    return {name: content_digest(path)[:16]}


def module_digests(module: str, folders: Sequence[Path]) -> Digests:
    """Return digests of the user's files that importing a module would run."""
    digests = _with_imports("", f"__import__({module!r})", folders)
    return {name: digest for name, digest in digests.items() if name}


def listed_digests(paths: Iterable[StrPath]) -> Digests:
    """Return digests of the files and folders that a user lists in `files`."""
    digests: Digests = {}
    for path in map(Path, paths):
        if not path.exists():
            raise CicbenchError(f"`files` lists {path}, which does not exist. Check the path.")
        is_taken = any(f"{name}/".startswith(f"{path.name}/") for name in digests)
        for name, digest in input_digests(path, str(path) if is_taken else path.name).items():
            digests[name] = digest_of([digests[name], digest]) if name in digests else digest
    return digests


def is_input(value: object, folder: Path) -> bool:
    """Whether an argument or a setting names an existing path. `folder` and its parents do not."""
    if not isinstance(value, str | os.PathLike):
        return False
    path = folder / os.path.expanduser(value)  # noqa: PTH111 (Path's methods fail on odd text)
    exists = os.path.isfile(path) or os.path.isdir(path)  # noqa: PTH112, PTH113
    return exists and not folder.resolve().is_relative_to(path.resolve())


def setting_digests(settings: dict[str, Any], folder: Path) -> Digests:
    """Return digests of the files and folders that these settings name, relative to `folder`."""
    digests: Digests = {}
    for value in flat_settings(settings).values():
        for each in value if isinstance(value, list | tuple) else [value]:
            if is_input(each, folder):
                digests |= input_digests(folder / Path(each).expanduser(), str(each))
    return digests


def digest_of(description: object) -> str:
    return hashlib.sha256(ascii(description).encode()).hexdigest()[:16]


def _definitions_of(code: Any) -> Iterator[tuple[Any, _Definition]]:
    for part in getattr(code, "__mro__", [code]):
        is_ours = _package_of(part) in ("cicbench", "torch", *sys.stdlib_module_names)
        if part not in _definitions and not is_ours:  # a function, or a mixin
            filename = getattr(sys.modules.get(part.__module__), "__file__", "")
            _definitions[part] = _read_definition(part, filename or "")
        if part in _definitions:
            yield part, _definitions[part]


def _read_definition(code: Any, filename: str) -> _Definition:
    if filename.endswith(".py") and Path(filename).is_file():
        name, text = code.__module__, _text_of(Path(filename))
    else:
        cell = [] if filename in ("<string>", "<stdin>") else linecache.getlines(filename)
        name, text = code.__qualname__, "".join(cell) or f"unknown = {secrets.randbits(64)}"
    package = getattr(sys.modules.get(code.__module__), "__package__", "") or ""
    return _Definition(filename, text, _with_imports(name, text, [], package, _package_of(code)))


def _with_imports(
    name: str, text: str, folders: Sequence[Path], package: str = "", own_package: str = ""
) -> Digests:
    """Hash some source and then each of the user's modules that it imports. None is run."""
    digests: Digests = {}

    def add(name: str, text: str, package: str) -> None:
        digests[name], imported = _parse(text)
        for each in imported:
            with suppress(ImportError):  # a relative import in a script, which cannot run either
                add_import(importlib.util.resolve_name(each, package))

    def add_import(module: str) -> None:
        if parent := module.rpartition(".")[0]:
            add_import(parent)  # importing a module runs its packages too
        top = module.partition(".")[0]
        spec = None if module in digests or top == "cicbench" else _find(module, folders)
        origin = (spec and spec.origin) or ""
        if origin.endswith(".py") and (top == own_package or not _is_installed(origin)):
            add(
                module, _text_of(Path(origin)), module if origin.endswith("__init__.py") else parent
            )

    add(name, text, package)
    return digests


def _find(module: str, folders: Sequence[Path]) -> ModuleSpec | None:
    parent, _, last = module.rpartition(".")
    if parent:
        places = getattr(_find(parent, folders), "submodule_search_locations", None)
        return PathFinder.find_spec(last, list(places or ()))
    with suppress(ValueError):  # `__main__` may have no spec
        return PathFinder.find_spec(last, list(map(str, folders))) or importlib.util.find_spec(last)
    return None


def _text_of(source: Path) -> str:
    try:
        return importlib.util.decode_source(source.read_bytes())
    except (SyntaxError, ValueError):
        return source.read_text("latin-1")


@cache
def _parse(text: str) -> tuple[str, list[str]]:
    """Return a module's digest, and each name that may be a module which it imports."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # it is for another Python, or is never imported
        tree = ast.Module([ast.Assert(ast.Constant(text))], [])
    names = []
    for node in ast.walk(tree):
        match node:
            case ast.ClassDef():
                node.body = [each for each in node.body if not _declares_old_data(each)]
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom():
                start = "." * node.level + (f"{node.module}." if node.module else "")
                names += [start + alias.name for alias in node.names]
            case ast.Call(args=[ast.Constant(value=str(name)), *_]):
                importers = ("import_module", "__import__", "run_module")
                names += [name] if ast.unparse(node.func).endswith(importers) else []
    return digest_of(_plain_tree(tree)), names


def _plain_tree(node: Any) -> object:
    """Convert a syntax tree to plain values, without the empty fields that newer Pythons add."""
    if isinstance(node, list):
        return [_plain_tree(each) for each in node if not _does_nothing(each)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return "f", [
            _plain_tree(part) for part in node.values if getattr(part, "value", None) != ""
        ]
    if not isinstance(node, ast.AST):
        return node
    fields = sorted((name, _plain_tree(value)) for name, value in ast.iter_fields(node))
    return type(node).__name__, [(name, value) for name, value in fields if value not in (None, [])]


def _does_nothing(node: object) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass)


def _declares_old_data(node: ast.stmt) -> bool:
    """A run records this declaration by itself, and adding it changes no weight."""
    is_assignment = isinstance(node, ast.Assign | ast.AnnAssign)
    return is_assignment and bool(re.fullmatch(r"old_data(:.*)? = (True|False)", ast.unparse(node)))


def _yaml_events(data: bytes) -> list[object]:
    """Unlike loading, this takes any tags, and never builds an object that the file names."""
    import yaml  # slow to import, and `score` has no use for it

    try:
        events = list(yaml.parse(data))
    except yaml.YAMLError as error:
        raise ValueError(error) from error
    keys = ("anchor", "tag", "implicit", "value")
    return [(type(each).__name__, *(getattr(each, key, None) for key in keys)) for each in events]


_PARSERS: dict[str, Callable[[bytes], object]] = {
    ".toml": lambda data: tomllib.loads(data.decode()),
    ".json": json.loads,
    ".yaml": _yaml_events,
    ".yml": _yaml_events,
}
"""A configuration file's content is what it parses to, so its comments do not count either."""


def _package_of(code: Any) -> str:
    return str(code.__module__).partition(".")[0]


def _is_installed(filename: str) -> bool:
    path = Path(filename)
    is_a_package = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_a_package or path.is_relative_to(sysconfig.get_path("stdlib"))
