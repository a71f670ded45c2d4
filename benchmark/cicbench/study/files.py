"""The key, which the study's owner keeps, and the picks, which a rater's page saves."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from cicbench.storage.formats import FORMAT, read_manifest

KEY_FILE, PAGE_FILE = "key.json", "page.html"
EARLIER_KEY_FILE = "key-{}.json"
"""The key of a study that --force replaced. Raters may still have its page."""
Side = Literal[0, 1]


class Item(msgspec.Struct, frozen=True):
    task: str
    image_id: str
    first: Side | None
    """The system whose caption the page lists first. None if both wrote the same one."""


class Key(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    study: str
    benchmark: str
    fingerprint: str
    systems: tuple[str, str]
    tasks: list[str]
    items: list[Item]

    @property
    def shown(self) -> list[Item]:
        return [item for item in self.items if item.first is not None]


class Picks(msgspec.Struct, frozen=True):
    format: int
    study: str
    rater: Annotated[str, msgspec.Meta(min_length=1)]
    picks: list[Side | None]
    """For each item on the page, the place of the better caption. None if it was not rated."""


def read_keys(folder: Path) -> list[Key]:
    """Read a study's key, and then those of the studies that it replaced."""
    paths = [folder / KEY_FILE, *sorted(folder.glob(EARLIER_KEY_FILE.format("*")))]
    return [read_manifest(path, Key, "study create") for path in paths]
