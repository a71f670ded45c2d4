"""A mistake in a recipe, a plan or a setting names the file, the place and any near name."""

from typing import Annotated, Literal

import msgspec
import pytest

from cicbench.models.settings import Positive
from cicbench.parsing import convert, json_values, parse_json, parse_toml
from helpers import refused, write


class Entry(msgspec.Struct, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    rule: Literal["disjoint", "incremental"] | None = None

    def __post_init__(self):
        if self.name == "before":
            raise ValueError("no entry may be called 'before'")


class Plan(msgspec.Struct):
    entries: Annotated[list[Entry], msgspec.Meta(min_length=1)] | None = None
    named: dict[str, Entry] = {}
    seeds: list[int] = []
    rate: Positive = 1.0


@pytest.mark.parametrize(
    ("table", "facts"),
    [
        ({"entries": [{"nmae": "a"}]}, ["nmae", "entries[0]", "Did you mean 'name'?"]),
        ({"named": {"a": {"x": 1}}}, ["`x`", "named", "Choose from: name, rule."]),
        ({"entries": [{"name": "a"}, {}]}, ["entries[1]", "missing", "`name`"]),
        ({"entries": [{"name": "a", "rule": "disjiont"}]}, ["disjiont", "mean 'disjoint'?"]),
        ({"entries": [{"name": "before"}]}, ["entries[0]", "no entry may be called 'before'"]),
        ({"seeds": [0] * 11 + ["x"]}, ["seeds[11]", "int"]),
        ({"rate": 0}, ["rate", "> 0"]),
        ({"rate": float("inf")}, ["rate"]),
    ],
)
def test_a_wrong_value(table, facts):
    with refused("plan.toml", *facts):
        convert(table, Plan, "plan.toml")


def test_wrong_syntax(tmp_path):
    with refused("a.toml is not valid TOML", "line 2, column 8"):
        parse_toml(write(tmp_path / "a.toml", "seed = 1\nname = pets\n"))
    with refused("a.toml", "line 2"):
        parse_toml(write(tmp_path / "a.toml", "seed = 1\nseed = 2\nname = 'a'\n"))
    with refused("a.json is not valid JSON", "line 1 column 3"):
        json_values("[{'id': 1}]", "a.json")
    with refused("a.json is not valid JSON", "byte 1"):
        parse_json(b"{'id': 1}", dict, "a.json")
