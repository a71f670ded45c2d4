"""Image ids, and the other ways in which people write them."""

import re
from collections import defaultdict
from collections.abc import Container, Mapping
from functools import cached_property
from typing import Any

IMAGE_ENDING = r"\.(?:jpe?g|png|webp|bmp|gif|tiff?|avif)"
_ENDING = re.compile(f"{IMAGE_ENDING}$", re.IGNORECASE)
_NUMBER = re.compile(r"(?:coco_(?:train|val|test)\d{4}_)?0*([0-9]+)(?:\.0)?", re.IGNORECASE)


def base_name(file_name: str) -> str:
    return file_name.replace("\\", "/").rpartition("/")[2]


def stem(file_name: str) -> str:
    """A file's name without its folders, and without its ending if that is an image's."""
    return without_ending(base_name(file_name))


def without_ending(file_name: str) -> str:
    return _ENDING.sub("", file_name)


def plain_id(written: str) -> str:
    """`42`, `000000000042` and `COCO_val2014_000000000042.jpg` all become `42`."""
    name = stem(written.strip())
    number = _NUMBER.fullmatch(name)
    return number[1] if number else name


def has_surrogate(text: str) -> bool:
    return not text.isascii() and bool(re.search("[\ud800-\udfff]", text))


def id_text(written: Any) -> str:
    """An id as text, or empty text for what cannot be one, such as `true` or 1.5."""
    if isinstance(written, str):
        return "" if has_surrogate(written) else written
    if type(written) is int:
        return str(written)
    if getattr(written, "shape", None) == ():  # a number of NumPy's or torch's
        return id_text(written.item())
    if isinstance(written, float):
        return str(int(written)) if written.is_integer() else ""
    return "" if written is None or isinstance(written, bool | list | dict) else str(written)


def exported_id(image_id: str) -> int | str:
    """A number where that loses nothing, because COCO's tools expect numbers."""
    return int(image_id) if re.fullmatch(r"0|[1-9][0-9]{0,17}", image_id) else image_id


class IdMatcher:
    """Finds the image that a written id means: exactly first, then by file name, then by number."""

    def __init__(self, file_names: Mapping[str, str], only: Container[str] | None = None):
        """`file_names` are by image id, and may be empty text where there are none.

        Images outside `only` are never found, but stop `val/1.jpg` from matching `test/1.jpg`.
        """
        self._file_names, self._only = file_names, file_names if only is None else only

    def find(self, written: object) -> str | None:
        text = id_text(written)
        found = {text} if text in self._file_names else self._meanings(text)
        key = next(iter(found)) if len(found) == 1 else None
        return key if key and key in self._only else None

    def find_file(self, file_name: str) -> set[str]:
        """The images that are known to be in a file of this name."""
        found = self._spellings.get(("base", base_name(file_name).casefold()), set())
        return {key for key in found if self._file_names[key] or _ENDING.search(key)}

    def _meanings(self, text: str) -> set[str]:
        known, plain = self._spellings, plain_id(text).casefold()
        by_file, by_id = known.get(("file", plain), set()), known.get(("id", plain), set())
        if named := known.get(("path", text)):
            return named
        if not _ENDING.search(text.strip()):
            return by_file | by_id
        # 7.jpg is not image 7 if that image's file is 9.jpg.
        by_id = {key for key in by_id if not plain_id(self._file_names[key]).isdecimal()}
        return known.get(("base", base_name(text).casefold())) or by_file or by_id

    @cached_property
    def _spellings(self) -> dict[tuple[str, str], set[str]]:
        spellings = defaultdict(set)
        for key, file_name in self._file_names.items():
            name = file_name or key
            spellings["path", name].add(key)
            spellings["base", base_name(name).casefold()].add(key)
            spellings["file", plain_id(name).casefold()].add(key)
            spellings["id", plain_id(key).casefold()].add(key)
        return spellings


def merge_spellings(file_names: Mapping[str, str]) -> dict[str, str]:
    """Map each written id to the image that it means. `file_names` are as for `IdMatcher`.

    `42` and `000042.jpg` are one image, but `train/42.jpg` and `test/42.jpg` are two.
    """
    named = IdMatcher({key: name for key, name in file_names.items() if name})
    merged = {key: found for key in file_names if (found := named.find(key))}
    alike = defaultdict(list)
    for key in file_names:
        if key not in merged:
            alike[plain_id(key)].append(key)
    for keys in alike.values():
        files = [key for key in keys if key != stem(key)]
        merged |= {key: key if files[1:] else (files or keys)[0] for key in keys}
    return merged
