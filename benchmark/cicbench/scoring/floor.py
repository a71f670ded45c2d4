"""The image-blind floor: one caption for every image of a task."""

import numpy as np

from cicbench.metrics import bleu
from cicbench.metrics.ngrams import Counts, Floats, ImageGrams, Integers, Numbering, sum_by
from cicbench.splits.benchmark import Task


def floor_caption(task: Task) -> str:
    """The training caption with the highest corpus BLEU-4 when given for every training image."""
    protocol, frame = task.benchmark.protocol, task.captions("train")
    tokens = [protocol.reference(words, task.vocabulary) for words in frame["tokens"]]
    image = frame["image_id"].factorize()[0]
    is_reference = frame["caption_index"].to_numpy() < (protocol.most_references or len(frame))
    captions = Numbering(tokens).first

    matches = []
    for counts in captions.counts:
        kept = is_reference[counts.caption]
        slots = ImageGrams(
            Counts(counts.caption[kept], counts.gram[kept], counts.count[kept]), image
        )
        matches.append(_matches_in_all_images(counts, slots, len(tokens)))
    closest = _sum_of_closest(captions.lengths, captions.lengths[is_reference], image[is_reference])
    # Each caption's statistics for an average image, which pool as the corpus's sums would.
    images = image.max() + 1
    means = bleu.statistics(captions.lengths, closest / images, [m / images for m in matches])
    scores = bleu.score({name: column * images for name, column in means.items()})
    return min(protocol.join(tokens[best]) for best in np.flatnonzero(scores == scores.max()))


def _matches_in_all_images(counts: Counts, slots: ImageGrams, captions: int) -> Floats:
    """A caption's kth use of an n-gram matches in each image that has it k times in a reference."""
    matches = np.zeros(len(counts.gram))
    entries, allowed = np.arange(len(counts.gram)), np.arange(len(slots.gram))
    use = 1
    while len(entries):
        images = np.bincount(slots.gram[allowed], minlength=counts.gram[entries].max() + 1)
        matches[entries] += images[counts.gram[entries]]
        use += 1
        entries, allowed = (
            entries[counts.count[entries] >= use],
            allowed[slots.most[allowed] >= use],
        )
    return sum_by(counts.caption, matches, captions)


def _sum_of_closest(lengths: Integers, reference_lengths: Integers, image: Integers) -> Integers:
    first = np.flatnonzero(np.diff(image, prepend=-1))
    distinct, which = np.unique(lengths, return_inverse=True)
    sums = [bleu.closest_lengths(length, reference_lengths, first).sum() for length in distinct]
    return np.array(sums)[which]
