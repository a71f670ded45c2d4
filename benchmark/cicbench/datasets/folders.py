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
    lines = _lines_of(sources.use([text for text in sidecars.values() if text]))
    if clash := first_clash((str(text), image.name) for image, text in sidecars.items() if text):
        raise CicbenchError(f"{clash[0]} fits two images. Give each its own, as {clash[1]}.txt.")
    corpus = Corpus(root)
    names = [Path(str(image)).absolute().relative_to(root).as_posix() for image in sidecars]
    for name, text, (split, others) in zip(names, sidecars.values(), _divide(names), strict=True):
        if not split and any(map(_split_of, others)):
            raise CicbenchError(
                f"{root}: {name} is in a folder called train, val or test, and other images are "
                "not. Put every image in such a folder or, if that is a class, rename it."
            )
        captions = clean_references(lines[text], name, text) if text else []
        corpus.images[name] = Image(name, split or UNDIVIDED, captions=sorted(captions))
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
    names = [image.file_name for image in corpus.images.values()]
    labels = dict(zip(corpus.images, _labels(names), strict=True))
    if len(set(labels.values())) < 2:
        matcher = corpus.matcher()
        files = [(matcher.find(path.name), path) for path in sources.search(f"[^/]+{IMAGE_ENDING}")]
        places = {str(Path(str(path)).absolute()): key for key, path in files if key}
        found = list(zip(places.values(), _labels(list(places)), strict=True))
        if clash := first_clash(found):
            raise CicbenchError(
                f"{corpus.origin}: the image {clash[0]} is in both the folders {clash[1]} and "
                f"{clash[2]}. Write each image's name with its folder, or add a label column."
            )
        labels = dict(found)
        if len(set(labels.values())) < 2:
            return  # one folder for all is no label
    corpus.take_labels({key: frozenset([label]) for key, label in labels.items() if label})


def _divide(file_names: list[str]) -> list[tuple[str | None, list[str]]]:
    """Return each file's split, and its other folders from the outermost.

    A class may be called `train`, so splits are only read at a depth where every file has one.
    """
    plain = (plain_label(name).replace("\\", "/") for name in file_names)
    paths = [PurePosixPath(name).parent.parts for name in plain]
    shortest = min(map(len, paths), default=0)
    levels = {depth: {path[depth] for path in paths} for depth in range(-shortest, shortest)}
    depths = {depth for depth, folders in levels.items() if all(map(_split_of, folders))}
    best = max(sorted(depths), key=lambda depth: len(levels[depth]), default=None)
    splits = [None if best is None else _split_of(path[best]) for path in paths]
    others = [[n for at, n in enumerate(p) if not {at, at - len(p)} & depths] for p in paths]
    return list(zip(splits, others, strict=True))


def _split_of(folder: str) -> str | None:
    return SPLIT_NAMES.get(re.sub(r"[ _-]?(20\d\d|set|split|data|images)$", "", folder))


def _labels(file_names: list[str]) -> list[str]:
    return [folders[-1] if folders else "" for _, folders in _divide(file_names)]
