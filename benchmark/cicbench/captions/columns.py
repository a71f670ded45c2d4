"""Which column, or which key of a record, holds what."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cicbench.captions.ids import id_text
from cicbench.errors import CicbenchError, some, unknown
from cicbench.files import WrongFileError

_HEADINGS = {
    "image": "image_id image image_name img file_name filename file image_path path cocoid id",
    "file": "file_name filename file path image_path image_name image img",
    "caption": "caption comment text sentence captions sentences "
    "conversations conversation messages",
    "number": "comment_number caption_number caption_index",
    "label": "label labels category categories class task",
    "task": "task",
    "split": "split",
}
"""The usual headings of each kind of column, in order of preference."""
# These two are searched for in a heading, without its case, spaces and underscores.
_REFERENCE_HEADING = re.compile(r"^gt(s?$|cap|text)|truth|gold|^refs?$|reference|target")
_METADATA_HEADING = re.compile(
    r"(prompt|question|instruction|input|query|system|context|reasoning|thinking|rationale|note"
    r"|title|source|path|url|file|name|dir|class|label|category|config|time|date|by)s?(text)?$"
)
_PATH = re.compile(r"\.\w{2,4}$|\\\w+\\")
_PHRASE = re.compile(r"[^\W\d][,.:]?\s+[^\W\d]|[^\0-\u0dff]")  # or a script with no spaces
SPLIT_NAME = re.compile(r"train(ing)?|restval|val(id|idation)?|dev|test(ing)?", re.IGNORECASE)
_SPLIT_HEADING = re.compile(rf".*split.*|set|partition|(is)?({SPLIT_NAME.pattern}|holdout)")

Columns = dict[str, list[Any]]
"""The headings that were found, by kind of column. Only captions can have more than one."""
Record = Mapping[Any, Any]


class Keys(NamedTuple):
    """The headings that the user named. They take precedence in every file that has them."""

    image: str | None = None
    caption: str | None = None

    def columns(self, header: Iterable[Any]) -> Columns:
        by_name = {bare(heading): heading for heading in header}
        columns = {}
        for kind, headings in _HEADINGS.items():
            named = getattr(self, kind, None)
            names = ([bare(named)] if named else []) + headings.replace("_", "").split()
            if found := [by_name[name] for name in names if name in by_name]:
                columns[kind] = found[:1]
        first = columns.get("caption", [])
        word = re.escape(bare(first[0])) if first else "caption|comment|text|sentence"
        numbered = [by_name[name] for name in by_name if re.fullmatch(rf"({word})\.?[0-9]+", name)]
        if numbered and not self.names_caption(first):
            columns["caption"] = first + numbered
        return columns

    def fit(self, header: Iterable[Any], kinds: Iterable[str]) -> bool:
        return self.columns(header).keys() >= set(kinds)

    def names_caption(self, header: Iterable[Any]) -> bool:
        return self.caption is not None and bare(self.caption) in map(bare, header)

    def require(self, kinds: Sequence[str], header: Collection[Any], origin: object) -> Columns:
        columns = self.columns(header)
        if absent := [kind for kind in kinds if kind not in columns]:
            wanted = (f"the {kind} ({', '.join(_HEADINGS[kind].split()[:3])})" for kind in absent)
            raise WrongFileError(
                f"{origin}: no header row or key names {' or '.join(wanted)}. Found: "
                f"{some((str(name)[:40] for name in header), 20)}. Rename them, or name them with "
                "--id-key and --caption-key (for one side of a score, --reference-key or "
                "--hypothesis-key)."
            )
        names = list(map(bare, header))
        if repeated := [key for key, *_ in columns.values() if names.count(bare(key)) > 1]:
            raise CicbenchError(
                f"{origin} has more than one column called {repeated[0]}. Keep one."
            )
        return columns

    def check_found(self, header: Collection[str]) -> None:
        """Refuse a key that no file has, since a typo would otherwise select another column."""
        for key in filter(None, self):
            if bare(key) not in map(bare, header):
                raise unknown("column or key", key, {*header} or ["none"])


def divides_images(heading: str, cells: Iterable[Any]) -> bool:
    """Whether a column has a few values, and its heading or one of them names a split."""
    values = set(map(str, cells))
    is_named = _SPLIT_HEADING.fullmatch(bare(heading)) or any(map(SPLIT_NAME.fullmatch, values))
    return bool(is_named) and 1 < len(values) <= 6


def may_be_ids(cells: list[Any]) -> bool:
    """Whether cells differ, and are neither phrases nor the row numbers that pandas writes."""
    texts = list(map(id_text, cells))
    are_names = all(_PATH.search(text) or (text and not _PHRASE.search(text)) for text in texts)
    return are_names and len(set(texts)) > 1 and texts != list(map(str, range(len(texts))))


def rival_columns(
    others: Mapping[str, list[Any]], captions: list[tuple[Any, ...]], from_model: bool
) -> list[str]:
    """Find the columns that may have been meant in place of the one that gave `captions`."""
    rivals = []
    is_prompt = len(captions) > 1 and len(set(map(str, captions))) == 1
    for heading, cells in others.items():
        name = bare(heading)
        texts = {_text_of(cell, own) for cell, own in zip(cells, captions, strict=True)} - {""}
        is_reference, phrases = _REFERENCE_HEADING.search(name), list(filter(_PHRASE.search, texts))
        if from_model:
            is_rival = not is_reference and bool(phrases[1:] or (texts and "pred" in name))
        else:
            is_rival = bool(phrases and (is_reference or "answer" in name or is_prompt))
        if is_rival and not _METADATA_HEADING.search(name):
            rivals.append(heading)
    return rivals


def _text_of(cell: Any, captions: tuple[Any, ...]) -> str:
    """Return a cell's text, unless it is a number, a path or a copy of the row's caption."""
    text = " ".join(item for item in (cell if is_list(cell) else [cell]) if isinstance(item, str))
    letters, *own = (re.sub(r"[\W\d]", "", f"{each!s:.9999}".lower()) for each in (text, *captions))
    is_copy = any(each and each in letters for each in own)
    return "" if is_copy or _PATH.search(text) or not letters else text


def bare(heading: object) -> str:
    return re.sub(r"[\s_-]", "", str(heading).lower())


def cell_at(record: Record, heading: Any) -> Any:
    """Return the value under a heading, or at a dotted path such as `choices.0.text`."""
    if heading in record or "." not in str(heading):
        return record.get(heading)
    return _follow(record, str(heading).split("."))


def _follow(value: Any, steps: list[str]) -> Any:
    """A step that is no index continues in every item of a list, and joins the results."""
    if not steps:
        return value
    if isinstance(value, Mapping):
        return _follow(value.get(steps[0]), steps[1:])
    if not is_list(value):
        return None
    if re.fullmatch("[0-9]{1,9}", steps[0]):
        return _follow(next(iter(list(value)[int(steps[0]) :]), None), steps[1:])
    found = (each for item in value if (each := _follow(item, steps)) is not None)
    return [item for each in found for item in (each if is_list(each) else [each])] or None


def is_list(value: Any) -> bool:
    """A frame's cell may hold a tuple or an array."""
    return isinstance(value, list | tuple | set) or getattr(value, "ndim", 0) > 0
