"""Folders of images as a dataset: a text file beside each image, and a folder for each label."""

import os
import re
from collections.abc import Iterable
from importlib.resources.abc import Traversable
from pathlib import Path, PurePosixPath

from cicbench.captions.cleaning import clean_references
from cicbench.captions.ids import IMAGE_ENDING
from cicbench.datasets.corpus import SPLIT_NAMES, UNDIVIDED, Corpus, Image, plain_label
from cicbench.datasets.sources import Sources
from cicbench.errors import CicbenchError, first_clash
from cicbench.files import decode, encoding_of, read_bytes, split_lines


def read_sidecars(sources: Sources) -> Corpus | None:
    """Read the text file beside each image, one caption a line, if the sources have such files.

    An image's id is its path from the innermost folder that holds them all.
    """
    if not (sidecars := sources.sidecars()):
        return None
    root = os.path.commonpath([Path(str(image)).absolute().parent for image in sidecars])
    lines = _lines_of([sources.use(text) for text in sidecars.values() if text])
    corpus = Corpus(root)
    for image, text in sidecars.items():
        name = Path(str(image)).absolute().relative_to(root).as_posix()
        captions = clean_references(lines[text], name, text) if text else []
        split = next(filter(None, map(_split_of, _folders(name))), UNDIVIDED)
        corpus.images[name] = Image(name, split, captions=sorted(captions))
    undivided = [name for name, image in corpus.images.items() if image.split == UNDIVIDED]
    if 0 < len(undivided) < len(corpus.images):
        raise CicbenchError(
            f"{root}: some images are in folders called train, val or test, and {undivided[0]} is "
            "not. Put every image in such a folder, or none."
        )
    corpus.check_ids()
    return corpus


def _lines_of(paths: Iterable[Traversable]) -> dict[Traversable, list[str]]:
    """One caption is too short to identify a legacy encoding, so it is detected on all of them."""
    data = {path: read_bytes(path) for path in paths}
    legacy = {path: each for path, each in data.items() if "utf" not in encoding_of(each).lower()}
    encodings = dict.fromkeys(legacy, encoding_of(b"\n".join(legacy.values())))
    return {path: split_lines(decode(data[path], path, encodings.get(path))) for path in data}


def label_by_folders(corpus: Corpus, sources: Sources) -> None:
    """Label each image with the folder in its file name, or else with its folder on disk."""
    labels = {key: _label(image.file_name) for key, image in corpus.images.items()}
    if len(set(labels.values())) < 2:
        matcher = corpus.matcher()
        files = [(matcher.find(path.name), path) for path in sources.search(f"[^/]+{IMAGE_ENDING}")]
        found = [(key, _label(str(Path(str(path)).absolute()))) for key, path in files if key]
        if clash := first_clash(found):
            raise CicbenchError(
                f"{corpus.origin}: the image {clash[0]} is in both the folders {clash[1]} and "
                f"{clash[2]}. Write each image's name with its folder, or add a label column."
            )
        labels = dict(found)
        if len(set(labels.values())) < 2:
            return  # one folder for all is no label
        for _, path in files:
            sources.use(path)
    corpus.take_labels({key: frozenset([label]) for key, label in labels.items() if label})


def _folders(file_name: str) -> list[str]:
    """Return the folders that a file is in, innermost first."""
    return list(PurePosixPath(plain_label(file_name).replace("\\", "/")).parent.parts[::-1])


def _split_of(folder: str) -> str | None:
    return SPLIT_NAMES.get(re.sub(r"[ _-]?(20\d\d|set|split|data|images)$", "", folder))


def _label(file_name: str) -> str:
    return next((folder for folder in _folders(file_name) if not _split_of(folder)), "")
