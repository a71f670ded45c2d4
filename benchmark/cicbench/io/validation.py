"""msgspec's report of a value that does not fit its type, put into plain words."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from cicbench.errors import counted, nearest

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")
_TYPES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a table of keys and values",
    "null": "null",
}
_FOUND = _TYPES | {"float": "a number with a decimal point"}
_BOUNDS = {">=": "at least", ">": "above", "<=": "at most", "<": "below", "": "exactly"}


def explain(error: msgspec.ValidationError, kind: type, origin: object) -> str:
    """`kind` is the type that was expected of the whole of `origin`."""
    fault, _, path = str(error).partition(" - at `")
    steps: list[tuple[str, str]] = re.findall(r"\.([^.\[\]`]+)|\[(\d+)]", path)
    return f"{', '.join([str(origin), *_place(steps)])}: {_fault(fault, kind, steps)}"


def _place(steps: list[tuple[str, str]]) -> list[str]:
    """`tasks[0].name` gives "first task" and "name"."""
    words: list[str] = []
    for key, index in steps:
        if key:
            words.append(key)
            continue
        is_plural = bool(words) and words[-1].endswith("s")
        item = re.sub("ies$", "y", words.pop()).removesuffix("s") if is_plural else "item"
        at = int(index)
        words.append(f"{_ORDINALS[at]} {item}" if at < len(_ORDINALS) else f"{item} {at + 1:,}")
    return words


def _fault(fault: str, kind: type, steps: list[tuple[str, str]]) -> str:
    if found := re.fullmatch(r"Object contains unknown field `(.*)`", fault, re.DOTALL):
        return f"there is no key `{found[1]}`.{_hint(found[1], kind, steps)}"
    if found := re.fullmatch(r"Invalid (?:enum )?value '?(.*?)'?", fault, re.DOTALL):
        return f"'{found[1]}' is not one of the choices.{_hint(found[1], kind, steps)}"
    if found := re.fullmatch(r"Object missing required field `(.*)`", fault):
        return f"the key `{found[1]}` is missing. Add it."
    if found := re.fullmatch(r"Expected `(.*)`, got `(.*)`", fault):
        # TOML and --set have no null, so it is never offered.
        wanted = [_TYPES.get(name, name) for name in found[1].split(" | ") if name != "null"]
        given = _FOUND.get(found[2], f"a {found[2]}")
        return f"the value should be {' or '.join(wanted) or 'null'}, not {given}."
    if found := re.match(r"Expected `(\w+)` of (?:at most )?length ([<>=]*) ?(\d+)", fault):
        bound = "at most" if "at most" in fault else _BOUNDS[found[2]]
        size = counted(int(found[3]), "character" if found[1] == "str" else "item")
        return f"the value should have {bound} {size}."
    if found := re.fullmatch(r"Expected `\w+` ([<>]=?) (\S+)", fault):
        limit = f"{_BOUNDS[found[1]]} {found[2].removesuffix('.0')}"
        return f"the value should be {'finite' if 'e+308' in limit else limit}."
    return f"{fault.rstrip('.')}."  # a check of our own wrote this


def _hint(wrong: str, kind: type, steps: list[tuple[str, str]]) -> str:
    """Point to the nearest right key or choice."""
    types = list(_alternatives(msgspec.inspect.type_info(kind)))
    for key in (key for key, _ in steps if key):
        fields = (field for each in types for field in getattr(each, "fields", ()))
        types = [
            t for field in fields if field.encode_name == key for t in _alternatives(field.type)
        ]
    names = [str(value) for each in types for value in getattr(each, "values", ())]
    names += [field.encode_name for each in types for field in getattr(each, "fields", ())]
    return f" {nearest(wrong, names)}" if names else ""


def _alternatives(info: Any) -> Iterator[Any]:
    """Give the types within a union, a list or a mapping."""
    parts = (getattr(info, name, None) for name in ("item_type", "value_type"))
    if inner := [*getattr(info, "types", ()), *filter(None, parts)]:
        for each in inner:
            yield from _alternatives(each)
    else:
        yield info
