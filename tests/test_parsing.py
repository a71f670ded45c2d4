"""A mistake in a recipe, a plan or a setting is told in plain words, not in a parser's."""

from typing import Annotated, Literal

import msgspec
import pytest

from cicbench import CicbenchError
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
    size: tuple[int, int] = (1, 1)
    rate: Positive = 1.0


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            {"entries": [{"nmae": "a"}]},
            "plan, first entry: there is no key `nmae`. Did you mean 'name'?",
        ),
        (
            {"named": {"a": {"x": 1}}},
            "plan, named: there is no key `x`. Choose from: name, rule.",
        ),
        (
            {"entries": [{"name": "a"}, {}]},
            "plan, second entry: the key `name` is missing. Add it.",
        ),
        (
            {"entries": [{"name": "a", "rule": "disjiont"}]},
            "plan, first entry, rule: 'disjiont' is not one of the choices. Did you mean "
            "'disjoint'?",
        ),
        (
            {"entries": [{"name": ""}]},
            "plan, first entry, name: the value should have at least 1 character.",
        ),
        ({"entries": [{"name": "before"}]}, "plan, first entry: no entry may be called 'before'."),
        ({"entries": []}, "plan, entries: the value should have at least 1 item."),
        ({"entries": "a"}, "plan, entries: the value should be a list, not text."),
        (
            {"seeds": [0] * 11 + ["x"]},
            "plan, seed 12: the value should be a whole number, not text.",
        ),
        ({"size": [1]}, "plan, size: the value should have exactly 2 items."),
        ({"rate": 0}, "plan, rate: the value should be above 0."),
        ({"rate": float("inf")}, "plan, rate: the value should be finite."),
    ],
)
def test_a_wrong_value(table, message):
    with pytest.raises(CicbenchError) as caught:
        convert(table, Plan, "plan")
    assert str(caught.value) == message


def test_wrong_syntax(tmp_path):
    with refused("a.toml is not valid TOML at line 2, column 8. Check the quotes"):
        parse_toml(write(tmp_path / "a.toml", "seed = 1\nname = pets\n"))
    with refused("a.toml", "line 2", "a key is given twice"):
        parse_toml(write(tmp_path / "a.toml", "seed = 1\nseed = 2\nname = 'a'\n"))
    with refused("a.json is not valid JSON at line 1 column 3. Check the quotes"):
        json_values("[{'id': 1}]", "a.json")
    with refused("a.json is not valid JSON at byte 1"):
        parse_json(b"{'id': 1}", dict, "a.json")
