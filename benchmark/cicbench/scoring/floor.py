"""The image-blind floor: one caption for every image of a task."""

import hashlib
from contextlib import suppress

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cicbench import __version__
from cicbench.metrics import bleu
from cicbench.metrics.ngrams import ORDERS, Floats, Integers, pair, sum_by, unpair
from cicbench.metrics.overlap import once
from cicbench.splits.benchmark import Task
from cicbench.storage.outputs import cache_folder, write_whole


@once
def floor_caption(task: Task) -> str:
    """Return the task's floor caption. It takes seconds to find on COCO, so it is cached."""
    bench = task.benchmark
    key = msgspec.json.encode([__version__, bench.fingerprint, bench.retokenized, task.name])
    cached = cache_folder() / "floors" / hashlib.sha256(key).hexdigest()
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(cached.read_bytes(), type=str)
    caption = _best_caption(task)
    with suppress(OSError):  # a cache that cannot be written only costs time
        cached.parent.mkdir(parents=True, exist_ok=True)
        write_whole(cached, msgspec.json.encode(caption))
    return caption


def _best_caption(task: Task) -> str:
    """Find the training caption with the highest corpus BLEU-4 over all training images."""
    protocol, captions = task.benchmark.protocol, task.scoring_tokens("train")
    tokens = captions["tokens"].combine_chunks()
    written = tokens.flatten().dictionary_encode()
    scored = protocol.reference(written.dictionary.to_pylist(), task.vocabulary)
    words = _numbered(pa.array(scored, pa.string()))[written.indices.to_numpy()]
    lengths = pc.list_value_length(tokens).to_numpy().astype(np.int64)
    image = _numbered(captions["image_id"].combine_chunks())
    is_reference = captions["caption_index"].to_numpy() < (protocol.most_references or len(image))

    owner = np.repeat(np.arange(len(lengths)), lengths)
    starts, ends, grams, matches = np.arange(len(words)), np.cumsum(lengths)[owner], words, []
    for order in ORDERS:
        if order > 1:
            fits = starts + order <= ends[starts]
            starts = starts[fits]
            grams = _numbered(pa.array(pair(grams[fits], words[starts + order - 1])))
        matches.append(_matches_in_all_images(owner[starts], grams, image, is_reference))
    closest = _sum_of_closest(lengths, lengths[is_reference], image[is_reference])
    # Each caption's statistics for an average image, which pool as the corpus's sums would.
    images = image.max() + 1
    means = bleu.statistics(lengths, closest / images, [each / images for each in matches])
    scores = bleu.score({name: column * images for name, column in means.items()})
    best = tokens.take(np.flatnonzero(scores == scores.max())).to_pylist()
    return min(protocol.join(protocol.reference(each, task.vocabulary)) for each in best)


def _numbered(values: pa.Array) -> Integers:
    """Number the distinct values from 0. Arrow hashes them, which is quicker than a sort."""
    return np.asarray(values.dictionary_encode().indices, dtype=np.int64)


def _matches_in_all_images(
    owner: Integers, grams: Integers, image: Integers, is_reference: np.ndarray
) -> Floats:
    """A caption's kth use of an n-gram matches in each image that has it k times in a reference."""
    matches = np.zeros(len(image))
    uses = np.sort(pair(owner, grams))
    while len(uses):
        is_first = np.diff(uses, prepend=-1) > 0
        caption, gram = unpair(uses[is_first])
        in_images = np.sort(pair(image[caption], gram)[is_reference[caption]])
        _, found = unpair(in_images[np.diff(in_images, prepend=-1) > 0])
        matches += sum_by(caption, np.bincount(found, minlength=gram.max() + 1)[gram], len(image))
        uses = uses[~is_first]
    return matches


def _sum_of_closest(lengths: Integers, reference_lengths: Integers, image: Integers) -> Integers:
    first = np.flatnonzero(np.diff(image, prepend=-1))
    distinct, which = np.unique(lengths, return_inverse=True)
    sums = [bleu.closest_lengths(length, reference_lengths, first).sum() for length in distinct]
    return np.array(sums)[which]
