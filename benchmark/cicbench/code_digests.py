"""Digests of a user's own code, which change when what it does may have changed.

They leave out comments, docstrings, formatting, paths and installed libraries.
"""

import dis
import hashlib
import importlib.util
import inspect
import json
import os
import re
import site
import sys
import tomllib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, Sequence, ValuesView
from contextlib import suppress
from functools import cached_property, partial
from importlib.machinery import PathFinder
from itertools import pairwise
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from cicbench.errors import CicbenchError
from cicbench.files import StrPath, content_digest, files_below
from cicbench.python_files import (
    PythonFile,
    digest_of,
    file_of,
    functions_in,
    instructions,
    is_installed,
    is_replaced,
    loaded_file,
)
from cicbench.storage.run_spec import Digests

_NEVER_THE_USERS = frozenset({"cicbench", "torch", *sys.stdlib_module_names})
_SCALARS = (type(None), int, float, complex, str, bytes, PurePath)
_FILLING = ("append", "extend", "insert", "add", "update", "setdefault")
_LARGEST_PARSED = 2**20
_logs: dict[int, object] = {}


def code_digests(code: Any) -> Digests:
    """Give a digest of each module behind a class or function, as this process has loaded it.

    What has no file, as in a notebook, is digested from the live objects. cicbench's own code
    has no digests.
    """
    # A learner that was installed is still the user's, unlike a library that it builds on.
    walk = _LoadedCode(sys.path, own_package=_package_of(code))
    for part in filter(_is_outside, getattr(code, "__mro__", [code])):
        if not walk.add_by_file(part):
            walk.digests[part.__qualname__] = digest_of(walk.described(part))
    return walk.digests


def argument_digests(instance: object, arguments: Mapping[str, object]) -> Digests:
    """Give a digest of what an object was made with, and of the attributes that its work keeps."""
    methods = [
        function
        for base in type(instance).__mro__
        for name, member in vars(base).items()
        if not name.endswith("init__")
        for function in functions_in(member)
    ]
    steps = (step for method in methods for step in _all_steps(method.__code__))
    changing = {step.argval for step in steps if step.opname == "STORE_ATTR"}
    changing |= {"_made_with", *(n for n in vars(instance) if _is_cached(type(instance), n))}
    kept = tuple(item for item in sorted(vars(instance).items()) if item[0] not in changing)
    walk = _LoadedCode(sys.path, own_package="")
    described = walk.described((tuple(arguments.items()), kept))
    return {"its arguments": digest_of([described, list(walk.digests.values())])}


def import_digests(modules: Iterable[str], folders: Sequence[Path]) -> Digests:
    """Give a digest of each of the user's files that importing these would run in a new process."""
    walk = _Imports(_search_path(folders))
    for module in modules:
        walk.add_import(module, "")
    return walk.digests


def file_digests(path: Path, name: str, folders: Sequence[Path] = ()) -> Digests:
    """Give digests of a file or of all in a folder, and of what a script imports from `folders`."""
    if path.is_dir():
        inner = [each for each in sorted(files_below(path)) if "__pycache__" not in each]
        return {k: v for n in inner for k, v in file_digests(path / n, f"{name}/{n}").items()}
    suffix = kind_of(path)
    if suffix == ".py":
        walk = _Imports(_search_path([path.resolve().parent, *folders]))
        walk.add_file(name, path, "")
        return walk.digests
    # A format that is known is read, so that its comments and layout do not count.
    readers: dict[str, Callable[[bytes], object]] = {
        ".toml": lambda data: tomllib.loads(data.decode()),
        ".json": json.loads,
        ".sh": shell_lines,
        **dict.fromkeys([".yaml", ".yml"], _yaml_events),
    }
    if suffix in readers and path.stat().st_size <= _LARGEST_PARSED:
        with suppress(ValueError):
            return {name: digest_of(readers[suffix](path.read_bytes()))}
    return {name: content_digest(path)[:16]}


def kind_of(path: Path) -> str:
    """Give a file's suffix, or for a script the one that its first line stands for."""
    with path.open("rb") as file:
        first_line = re.match(rb"#!.*?(python|sh\b)", file.readline(200))
    if first_line:
        return ".py" if first_line[1] == b"python" else ".sh"
    return ".sh" if path.suffix == ".bash" else path.suffix


def shell_lines(script: bytes) -> list[str]:
    """Give a shell script's lines, but for blank ones and comments."""
    lines = script.decode(errors="backslashreplace").splitlines()
    code = [line for line in lines if not re.match(r"\s*($|#(?!!))", line)]
    # In text that spans lines, such as a prompt, they count.
    spans_lines = any("<<" in line or line.count('"') % 2 or line.count("'") % 2 for line in code)
    return lines if spans_lines else code


def _yaml_events(data: bytes) -> list[object]:
    """Unlike loading, this takes any tags, and never builds an object that the file names."""
    import yaml  # slow to import, and `score` has no use for it

    try:
        events = list(yaml.parse(data))
    except yaml.YAMLError as error:
        raise ValueError(error) from error
    keys = ("anchor", "tag", "implicit", "value")
    return [(type(each).__name__, *(getattr(each, key, None) for key in keys)) for each in events]


def listed_digests(paths: Iterable[StrPath]) -> Digests:
    """Give digests of the files and folders that a user says their code reads."""
    digests: Digests = {}
    for path in map(Path, paths):
        if not path.exists():
            raise CicbenchError(f"`files` lists {path}, which does not exist. Check the path.")
        is_taken = any(f"{name}/".startswith(f"{path.name}/") for name in digests)
        for name, digest in file_digests(path, str(path) if is_taken else path.name).items():
            digests[name] = digest_of([digests[name], digest]) if name in digests else digest
    return digests


def reload_if_edited(reference: object) -> None:
    """Let `module:name` mean the files as they are now, even if this process imported them."""
    if not (isinstance(reference, str) and ":" in reference):
        return
    walk = _LoadedCode(sys.path, own_package="")
    walk.add_import(reference.partition(":")[0], "")
    loaded = [sys.modules.get(each) for each in reversed(walk.digests) if each != "__main__"]
    files = {module: path for module in loaded if module and (path := file_of(module))}
    if any(_is_edited(module, PythonFile.read(path)) for module, path in files.items()):
        for module, path in files.items():
            # Python would take an edit that keeps the file's size and its second for none.
            Path(importlib.util.cache_from_source(str(path))).unlink(missing_ok=True)
            importlib.reload(module)


def _is_edited(module: ModuleType, on_disk: PythonFile) -> bool:
    return on_disk.digest != loaded_file(module).digest or not on_disk.defines_functions_of(module)


def source_digest(kind: type) -> str:
    """Give one digest of the whole text of the modules that define a class and its bases."""
    bases = [base for base in kind.__mro__ if _is_outside(base)]
    sources = dict.fromkeys(map(_source_of, bases))
    return hashlib.sha256("".join(sources).encode()).hexdigest() if sources else ""


def _source_of(kind: type) -> str:
    module = sys.modules.get(kind.__module__)
    if module is None or not file_of(module):
        return kind.__qualname__
    file = loaded_file(module)
    return (
        file.text
        if file.is_running_in(module) and not is_replaced(kind)
        else repr(code_digests(kind))
    )


class _Imports:
    """Follows the imports of files on disk through the user's modules, and runs none of them."""

    def __init__(self, folders: Sequence[str], own_package: str = ""):
        self._folders, self._own_package = list(folders), own_package
        self.digests: Digests = {}

    def add_file(self, name: str, path: Path, package: str) -> None:
        file = self._open(name, path)
        self.digests[name] = file.digest
        # The start of such a path is computed, so the file's folder and those above are tried.
        starts = path.resolve().parents[:3]
        self._folders += [str(start / added) for added in file.added_folders for start in starts]
        for imported in file.imports:
            self.add_import(imported, package)

    def add_import(self, imported: str, package: str) -> None:
        try:
            parts = importlib.util.resolve_name(imported, package).split(".")
        except ImportError:  # a relative import in a script, which cannot run either
            return
        for count in range(1, len(parts) + 1):  # importing a module runs its packages too
            self._add_module(".".join(parts[:count]))

    def _add_module(self, name: str) -> None:
        if name not in self.digests and (path := self._users_file(name)):
            self.add_file(name, path, name if path.stem == "__init__" else name.rpartition(".")[0])

    def _users_file(self, name: str) -> Path | None:
        package = name.partition(".")[0]
        path = None if package == "cicbench" else self._find(name)
        return path if path and (package == self._own_package or not is_installed(path)) else None

    def _open(self, name: str, path: Path) -> PythonFile:
        return PythonFile.read(path)

    def _find(self, name: str) -> Path | None:
        parent, _, last = name.rpartition(".")
        spec = PathFinder.find_spec(last, self._folders_of(parent))
        return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None

    def _folders_of(self, package: str) -> list[str]:
        if not package:
            return self._folders
        parent, _, last = package.rpartition(".")
        inner = [Path(folder, last) for folder in self._folders_of(parent)]
        return [str(folder) for folder in inner if folder.is_dir()]


class _LoadedCode(_Imports):
    """Takes each module as it was imported, and describes the objects that no file accounts for."""

    def __init__(self, folders: Sequence[str], own_package: str):
        super().__init__(folders, own_package)
        self._seen: dict[int, object] = {}

    def add_file(self, name: str, path: Path, package: str) -> None:
        super().add_file(name, path, package)
        if (module := sys.modules.get(name)) and not loaded_file(module).is_running_in(module):
            self.digests[name] = digest_of(self._members(module))

    def add_by_file(self, code: Any) -> bool:
        """Add the module of a class or function, and say whether that tells all about it."""
        module = sys.modules.get(code.__module__)
        if not _is_outside(code) or module is None or not hasattr(module, "__file__"):
            return not _is_outside(code)
        if not self._users_file(code.__module__):
            return inspect.getattr_static(module, code.__name__, None) is code
        self._add_module(code.__module__)
        file = loaded_file(module)
        return (
            code.__qualname__ in file.defined
            and file.is_running_in(module)
            and not is_replaced(code)
        )

    def described(self, value: Any) -> object:
        """Describe a live value, with all of the user's code and constants that it names."""
        if isinstance(value, _SCALARS):
            return repr(value)
        if _is_empty(value) or id(value) in _logs:
            _logs[id(value)] = value  # what was empty at first is a log or a cache, and no setting
            return None
        if isinstance(value, tuple | list | dict):
            return self._once(value, lambda: list(map(self.described, _items(value))))
        if isinstance(value, set | frozenset):
            return sorted(repr(self.described(item)) for item in value)
        if isinstance(value, ModuleType):
            self._add_module(value.__name__)
            return value.__name__
        if isinstance(value, type | FunctionType):
            if self.add_by_file(value):
                return value.__qualname__, self.described(vars(value).get("__wrapped__"))
            return self._once(value, partial(self._code, value))
        return self._once(value, lambda: self.described(self._parts_of(value)))

    def _once(self, value: object, describe: Any) -> object:
        """Objects may refer to each other in a circle."""
        if id(value) in self._seen:
            return None
        self._seen[id(value)] = value
        try:
            return describe()
        finally:
            if not isinstance(value, type | FunctionType):
                del self._seen[id(value)]

    def _parts_of(self, value: Any) -> tuple[object, ...]:
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if type(value).__module__.startswith("pandas") and hasattr(value, "to_csv"):
            return (digest_of(value.to_csv()),)
        if isinstance(value, deque | KeysView | ValuesView):
            return tuple(value)
        if hasattr(type(value), "tolist"):  # NumPy's and torch's numbers and arrays
            return (digest_of(value.tolist()),)
        is_users = type(value).__name__.endswith("Namespace") or (
            _is_outside(type(value)) and not is_installed(file_of(inspect.getmodule(type(value))))
        )
        # A library's object counts only if it is a plain value, as a pattern or a date is.
        own_hash: object = type(value).__hash__
        is_value = own_hash not in (None, object.__hash__) and not callable(value)
        shown = re.sub(r" at 0x\w+", "", repr(value)) if is_value else None
        state = getattr(value, "__dict__", shown) if is_users else shown
        constants = getattr(type(value), "__constants__", ())  # the arguments of torch's modules
        return (
            type(value),
            *functions_in(value),
            state,
            *(getattr(value, n, None) for n in constants),
        )

    def _code(self, value: type | FunctionType) -> object:
        if isinstance(value, type):
            return self.described(value.__bases__), self._members(value)
        steps = list(_all_steps(value.__code__))
        for name in (step.argval for step in steps if step.opname == "IMPORT_NAME"):
            self.add_import(name, "")
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        scope = {name: cell.cell_contents for name, cell in cells if "empty" not in repr(cell)}
        scope = value.__globals__ | scope
        read = {s.argval for s in steps if s.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")}
        counters = {s.argval for s in steps if s.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        written = {one.argval for one, then in pairwise(steps) if then.argval in _FILLING}
        written |= read if any(step.opname == "STORE_SUBSCR" for step in steps) else set()
        # What it only reads is a setting, even if that is still empty.
        named = tuple(
            None if name not in written and _is_empty(scope[name]) else scope[name]
            for name in sorted(read - counters)
            if name in scope
        )
        defaults = (value.__defaults__, value.__kwdefaults__)
        return instructions(value.__code__), self.described((defaults, named))

    def _members(self, owner: type | ModuleType) -> object:
        """Describe what a class or a module holds, but for Python's own bookkeeping."""
        members = tuple(
            (name, value)
            for name, value in sorted(vars(owner).items())
            if not name.startswith(("__", "_abc_")) or any(functions_in(value))
        )
        fields = vars(owner).get("__dataclass_fields__", {}).values()
        return self.described((members, tuple((f.name, f.default_factory) for f in fields)))

    def _open(self, name: str, path: Path) -> PythonFile:
        return loaded_file(sys.modules[name]) if name in sys.modules else PythonFile.read(path)

    def _find(self, name: str) -> Path | None:
        return file_of(sys.modules[name]) if name in sys.modules else super()._find(name)

    def _folders_of(self, package: str) -> list[str]:
        if package in sys.modules:
            return list(vars(sys.modules[package]).get("__path__", []))
        return super()._folders_of(package)


def _search_path(folders: Sequence[Path]) -> list[str]:
    """Give where any process finds the user's modules: also PYTHONPATH, and editable installs."""
    listed = [
        Path(packages, line)
        for packages in site.getsitepackages()
        for file in sorted(Path(packages).glob("*.pth"))
        for line in file.read_text("utf-8", "replace").splitlines()
    ]
    finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
    listed += [Path(p).parent for each in finders for p in vars(each).get("MAPPING", {}).values()]
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return [*map(str, folders), *given, *(str(path) for path in listed if os.path.isdir(path))]  # noqa: PTH112 (a line may be code)


def _is_empty(value: object) -> bool:
    return isinstance(value, dict | list | set) and not value


def _is_cached(kind: type, name: str) -> bool:
    return isinstance(inspect.getattr_static(kind, name, None), cached_property)


def _items(values: tuple[Any, ...] | list[Any] | dict[Any, Any]) -> list[Any]:
    return list(values.items() if isinstance(values, dict) else values)


def _all_steps(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        yield step
        if isinstance(step.argval, CodeType):
            yield from _all_steps(step.argval)


def _package_of(code: Any) -> str:
    return str(code.__module__).partition(".")[0]


def _is_outside(code: Any) -> bool:
    """What `exec` defines in a bare dict says that it is of `builtins`."""
    if code.__module__ in ("builtins", None):
        return any(map(any, map(functions_in, [code, *vars(code).values()])))
    return _package_of(code) not in _NEVER_THE_USERS
