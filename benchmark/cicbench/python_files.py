"""What a Python file does, apart from how it is written, and whether this process runs that."""

import ast
import dis
import hashlib
import importlib.util
import re
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_IMPORTERS = ("import_module", "__import__", "run_module")
_loaded: dict[str, tuple[object, "PythonFile"]] = {}


class PythonFile:
    def __init__(self, text: str):
        self.text = text
        try:
            self._tree = ast.parse(text)
        except (SyntaxError, ValueError):  # it is for another Python, or is never imported
            self._tree = ast.Module([ast.Assert(ast.Constant(text))], [])

    @staticmethod
    def read(path: Path) -> "PythonFile":
        data = path.read_bytes()
        try:
            return _parsed(importlib.util.decode_source(data))
        except (SyntaxError, ValueError):
            return _parsed(data.decode("latin-1"))

    @cached_property
    def digest(self) -> str:
        return digest_of(_meaning(self._tree))

    @cached_property
    def imports(self) -> list[str]:
        """Each name that may be a module which it imports, also inside a function."""
        names = []
        for node in ast.walk(self._tree):
            match node:
                case ast.Import():
                    names += [alias.name for alias in node.names]
                case ast.ImportFrom():
                    start = "." * node.level + (f"{node.module}." if node.module else "")
                    names += [start + alias.name for alias in node.names]
                case ast.Call(args=[ast.Constant(value=str(name)), *_]):
                    names += [name] * ast.unparse(node.func).endswith(_IMPORTERS)
        return names

    @cached_property
    def added_folders(self) -> list[str]:
        """The written part of each path that it adds to `sys.path`, also through a variable."""
        variables: dict[str, list[str]] = {}
        folders = []
        for node in ast.walk(self._tree) if "sys.path" in self.text else ():
            if isinstance(node, ast.Expr | ast.Assign | ast.AugAssign):
                found = re.findall(r"'(.*?)'|(\w+)", ast.unparse(node.value))
                parts = [
                    part for text, name in found for part in variables.get(name, [text]) if part
                ]
                if ast.unparse(node).startswith("sys.path"):
                    folders += ["/".join(parts), *parts]
                elif isinstance(node, ast.Assign):
                    variables[ast.unparse(node.targets[0])] = parts
        return folders

    @cached_property
    def defined(self) -> set[str]:
        """The names of its classes and functions, but for those that a function makes."""
        return {name for name in self._compiled if "<" not in name}

    def is_running_in(self, module: ModuleType) -> bool:
        """Say whether a module's functions and constants are this file's.

        They are not if the file was edited after the import, or a constant was set from outside.
        """
        return self.defines_functions_of(module) and all(
            self._constants.get(name, value) == value
            for name, value in _members(module)
            if type(value) in (bool, int, float, str)
        )

    def defines_functions_of(self, module: ModuleType) -> bool:
        values = [value for _, value in _members(module)]
        codes = (function.__code__ for value in values for function in functions_in(value))
        own = (code for code in codes if code.co_filename == module.__file__)
        return all(map(self._has, own)) and not any(map(is_replaced, values))

    def _has(self, code: CodeType) -> bool:
        own = self._compiled.get(code.co_qualname, [])
        return code in own or instructions(code) in map(instructions, own)

    @cached_property
    def _compiled(self) -> dict[str, list[CodeType]]:
        found: dict[str, list[CodeType]] = {}
        waiting = [compile(ast.fix_missing_locations(self._tree), "", "exec", dont_inherit=True)]
        while waiting:
            found.setdefault((code := waiting.pop()).co_qualname, []).append(code)
            waiting += [each for each in code.co_consts if isinstance(each, CodeType)]
        return found

    @cached_property
    def _constants(self) -> dict[str, object]:
        """The literals that the file and its classes give to names which it sets only once."""
        stores = Counter(
            node.id if isinstance(node, ast.Name) else node.attr
            for node in ast.walk(self._tree)
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store)
        )
        return {k: v for k, v in _literals(self._tree) if stores[k.rpartition(".")[2]] == 1}


def loaded_file(module: ModuleType) -> PythonFile:
    """Give a module's file as it was when first asked for, since the module's last import."""
    spec, file = _loaded.get(module.__name__, (None, None))
    if file is None or spec is not (module.__spec__ or module):  # a reload makes a new spec
        file = PythonFile.read(Path(str(module.__file__)))
        _loaded[module.__name__] = module.__spec__ or module, file
    return file


def is_replaced(code: object) -> bool:
    """Say whether a user's class or function is left over from before its module was reloaded."""
    if (place := _place_of(code)) is None or place[0] not in sys.modules:
        return False
    module = sys.modules[place[0]]
    current = vars(module).get(place[1], code)
    is_other = current is not code and all(each is not code for each in functions_in(current))
    return is_other and _place_of(current) == place and not is_installed(file_of(module))


def file_of(module: ModuleType | None) -> Path | None:
    path = Path(vars(module).get("__file__") or "") if module else Path()
    return path if path.suffix == ".py" and path.is_file() else None


def is_installed(path: Path | None) -> bool:
    """Say whether a file is of Python's own library, or of one that was installed."""
    return path is not None and (
        not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        or path.is_relative_to(sysconfig.get_path("stdlib"))
    )


def functions_in(value: object) -> Iterator[FunctionType]:
    """Give the functions that a value is or wraps, as a property or a decorator does."""
    if isinstance(value, FunctionType):
        yield value
    elif isinstance(value, property):
        yield from (*functions_in(value.fget), *functions_in(value.fset))
    elif isinstance(value, cached_property):
        yield from functions_in(value.func)
    if isinstance(value, classmethod | staticmethod):
        yield from functions_in(value.__func__)
    elif callable(value) and not isinstance(value, type):
        yield from functions_in(getattr(value, "__dict__", {}).get("__wrapped__"))


def instructions(code: CodeType) -> list[object]:
    """Give what a function does, without what its docstring and its line breaks change."""
    steps = [s for s in dis.get_instructions(code) if s.opname not in ("NOP", "EXTENDED_ARG")]

    def argument(step: dis.Instruction) -> object:
        if step.opcode in _JUMPS:
            return sum(other.offset < step.argval for other in steps)
        if isinstance(step.argval, frozenset):
            return sorted(map(repr, step.argval))
        return instructions(step.argval) if isinstance(step.argval, CodeType) else repr(step.argval)

    return [code.co_varnames, *((step.opname, argument(step)) for step in steps)]


def digest_of(description: object) -> str:
    return hashlib.sha256(ascii(description).encode()).hexdigest()[:16]


@cache
def _parsed(text: str) -> PythonFile:
    return PythonFile(text)


def _meaning(node: Any) -> object:
    """Give a syntax tree as plain values, without the empty fields that newer Pythons add."""
    if isinstance(node, list):
        return [_meaning(each) for each in node if not _does_nothing(each)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return "f", [_meaning(each) for each in node.values if getattr(each, "value", None) != ""]
    if not isinstance(node, ast.AST):
        return node
    fields = sorted((name, _meaning(value)) for name, value in ast.iter_fields(node))
    return type(node).__name__, [(name, value) for name, value in fields if value not in (None, [])]


def _does_nothing(node: object) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass)


def _literals(owner: ast.Module | ast.ClassDef, prefix: str = "") -> Iterator[tuple[str, object]]:
    for node in owner.body:
        match node:
            case ast.ClassDef():
                yield from _literals(node, f"{prefix}{node.name}.")
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=value))
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.Constant(value=value))
            ):
                yield prefix + name, value


def _members(module: ModuleType) -> Iterator[tuple[str, object]]:
    """Give all that a module and the classes that it defines hold, by their dotted names."""
    # Another loader, such as pytest's, may rewrite the code, which then cannot be compared.
    owners: list[tuple[str, Any]] = [("", module)] * (type(module.__loader__) is SourceFileLoader)
    for prefix, owner in owners:
        for name, value in list(vars(owner).items()):
            yield prefix + name, value
            if isinstance(value, type) and _place_of(value) == (module.__name__, prefix + name):
                owners.append((f"{prefix}{name}.", value))


def _place_of(code: object) -> tuple[str, str] | None:
    return (code.__module__, code.__qualname__) if isinstance(code, type | FunctionType) else None
