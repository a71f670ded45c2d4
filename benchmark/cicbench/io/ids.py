"""Image ids, and the other ways in which people write them."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from functools import cached_property

_ENDING = re.compile(r"\.(jpe?g|png|webp|bmp|gif|tiff?)$", re.IGNORECASE)
_NUMBER = re.compile(r"(?:coco_(?:train|val|test)\d{4}_)?0*([0-9]+)", re.IGNORECASE)


def base_name(file_name: str) -> str:
    return file_name.replace("\\", "/").rpartition("/")[2]


def stem(file_name: str) -> str:
    """A file's name without its folders, and without its ending if that is an image's."""
    return without_ending(base_name(file_name))


def without_ending(file_name: str) -> str:
    return _ENDING.sub("", file_name)


def plain_id(written: str) -> str:
    """`42`, `000000000042` and `COCO_val2014_000000000042.jpg` all give `42`."""
    name = stem(written.strip())
    number = _NUMBER.fullmatch(name)
    return number[1] if number else name


def exported_id(image_id: str) -> int | str:
    """A number where that loses nothing, because COCO's tools expect numbers."""
    return int(image_id) if re.fullmatch(r"0|[1-9][0-9]{0,17}", image_id) else image_id


class IdMatcher:
    """Finds the image that a written id means: exactly first, then by file name, then by number."""

    def __init__(self, file_names: Mapping[str, str], only: Container[str] | None = None):
        """`file_names` are by image id, and may be empty text where there are none.

        Images outside `only` are never found, but keep `val/1.jpg` from passing for `test/1.jpg`.
        """
        self._file_names, self._only = file_names, file_names if only is None else only

    def find(self, written: object) -> str | None:
        if isinstance(written, float) and written.is_integer():
            written = int(written)
        if written is None or isinstance(written, bool | float):
            return None
        text = str(written)
        found = text if text in self._file_names else self._respelt(text)
        return found if found and found in self._only else None

    def _respelt(self, text: str) -> str | None:
        return self._by_file.get(text) or self._by_plain.get(plain_id(text).casefold())

    @cached_property
    def _by_file(self) -> dict[str, str]:
        return _unambiguous((name, key) for key, name in self._file_names.items() if name)

    @cached_property
    def _by_plain(self) -> dict[str, str]:
        spellings = [*((key, key) for key in self._file_names), *self._by_file.items()]
        return _unambiguous((plain_id(name).casefold(), key) for name, key in spellings)


def _unambiguous(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    meanings = defaultdict(set)
    for spelling, image_id in pairs:
        meanings[spelling].add(image_id)
    return {spelling: found.pop() for spelling, found in meanings.items() if len(found) == 1}
