"""The output of every dataset reader: images with their split, labels and captions."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.resources.abc import Traversable

from cicbench.captions.ids import IdMatcher, without_ending
from cicbench.errors import CicbenchError, counted, first_clash, nearest, some
from cicbench.files import read_text

HELD_OUT = "held-out"
"""The split of images that each task halves into val and test."""
UNDIVIDED = "undivided"
"""The split of images that each task divides into train, val and test."""

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


@dataclass(slots=True)
class Image:
    file_name: str
    split: str | None = None
    position: int | None = None
    """Its index in the list that assigned its split. A cap keeps the first images."""
    labels: frozenset[str] = frozenset()
    captions: list[str] = field(default_factory=list)


@dataclass
class Corpus:
    origin: str
    """The files that it came from, for messages."""
    images: dict[str, Image] = field(default_factory=dict)
    """By image id."""
    categories: set[str] = field(default_factory=set)
    supercategories: dict[str, set[str]] = field(default_factory=dict)
    caption_files: list[str] = field(default_factory=list)
    """The tables that its captions came from. A search for its labels skips them."""

    def add(self, image_id: str, file_name: str, split: str, place: object) -> Image:
        """Add an image, or return the one with this id if its file and its split agree."""
        image = self.images.setdefault(image_id, Image(file_name, split))
        if image.split != split:
            raise CicbenchError(
                f"{place}: image {image_id} is in both {image.split} and {split}. Keep it in one."
            )
        if image.file_name != file_name:
            raise CicbenchError(
                f"{place}: {image.file_name} and {file_name} both have the id {image_id}."
            )
        return image

    def add_listed(self, image_id: str, file_name: str, split: str, place: str) -> Image:
        """Add an image to a named split, after those listed so far."""
        image = self.add(image_id, file_name, split_named(split, place), place)
        image.position = image.position or len(self.images)
        return image

    def label(self, image: Image, labels: Iterable[str]) -> None:
        image.labels = _interned(image.labels.union(labels))
        self.categories |= image.labels

    def check_ids(self) -> None:
        """Refuse two ids that could be one image, such as `7` and `007.jpg`."""
        plain = {key: key.lower().lstrip("0") for key in self.images}
        names = set(plain.values())
        # 1.jpg and 1.png are two images, unless there is also an id 1.
        stems = ((stem if (stem := without_ending(n)) in names else n, k) for k, n in plain.items())
        check_distinct(stems, self.origin)

    def take_splits(self, listed: "Corpus", others: str | None = None) -> dict[str, Image]:
        """Take the splits of `listed`, and put all other images in the split `others`.

        Returns the listed images by their ids in this corpus.
        """
        found = self.match(listed)
        if absent := sorted(listed.images.keys() - found.values()):
            listed.check_ids()  # one of them may be a second spelling of a listed image
            raise CicbenchError(
                f"{listed.origin} lists {counted(len(absent), 'image')} with no caption in "
                f"{self.origin}: {some(absent)}. Give complete files of one dataset."
            )
        matched = {key: listed.images[written] for key, written in found.items()}
        for image_id, image in self.images.items():
            twin = matched.get(image_id)
            image.split, image.position = (twin.split, twin.position) if twin else (others, None)
        return matched

    def take_labels(self, labels: Mapping[str, frozenset[str]]) -> None:
        """Replace every image's labels."""
        self.categories, self.supercategories = set().union(*labels.values()), {}
        for image_id, image in self.images.items():
            image.labels = labels.get(image_id, frozenset())

    def match(self, listed: "Corpus") -> dict[str, str]:
        """Map the id of each image that `listed` also has to its id there."""
        matcher, found = self.matcher(), []
        for written in listed.images:
            key = matcher.find(written)
            if key is None and len(namesakes := matcher.find_file(written)) > 1:
                raise CicbenchError(
                    f"{listed.origin}: {written} could be any of {some(sorted(namesakes))}. "
                    "Write it with its folder."
                )
            if key and (key == written or key not in listed.images):
                found.append((key, written))
        check_distinct(found, listed.origin)
        return dict(found)

    def matcher(self) -> IdMatcher:
        return IdMatcher({key: image.file_name for key, image in self.images.items()})


def split_named(name: str, place: object) -> str:
    if name.lower() not in SPLIT_NAMES:
        raise CicbenchError(
            f"{place}: there is no split '{name}'. {nearest(name, SPLIT_NAMES)} Write train, val "
            "or test in that column, or remove the column if it does not divide the images."
        )
    return SPLIT_NAMES[name.lower()]


@lru_cache(maxsize=2**12)
def _interned(labels: frozenset[str]) -> frozenset[str]:
    """Share equal sets between images. One set each would take more memory than the captions."""
    return labels


def plain_label(label: str) -> str:
    """Normalize a label for comparison: lower case, with accents composed."""
    return unicodedata.normalize("NFC", label.lower())


def check_distinct(spellings: Iterable[tuple[str, str]], origin: object) -> None:
    """Refuse two written ids that would become one. Each pair is an id, and how it was written."""
    if clash := first_clash(spellings):
        _, one, other = clash
        raise CicbenchError(
            f"{origin}: the image ids '{one}' and '{other}' would become one. "
            "Write one image's id in one way, and rename another image."
        )


def read_id_lists(lists: Mapping[str, Traversable]) -> Corpus:
    """Read the list of each split. Ids stay as they are written."""
    corpus = Corpus(some(lists.values()))
    for split, path in lists.items():
        origin = str(path)
        for number, line in enumerate(read_text(path).splitlines(), start=1):
            if written := line.strip():
                corpus.add_listed(written, written, split, f"{origin}, line {number}")
    return corpus
