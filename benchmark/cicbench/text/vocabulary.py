"""Per-task vocabularies in which a word keeps one id."""

from collections.abc import Iterable, Iterator, Mapping

SPECIAL_WORDS = ("<pad>", "<start>", "<end>", "<unk>")
PAD, START, END, UNK = range(4)
UNKNOWN_WORD = SPECIAL_WORDS[UNK]


def number_words(
    counts_by_task: Iterable[Mapping[str, int]], min_count: int
) -> Iterator[dict[str, int]]:
    """Yield each task's words with their ids, in order of id.

    A task's new words take the next ids in code-point order, so a model grows by appending rows.
    """
    ids = {word: number for number, word in enumerate(SPECIAL_WORDS)}
    for counts in counts_by_task:
        words = {*SPECIAL_WORDS, *(word for word, count in counts.items() if count >= min_count)}
        for word in sorted(words - ids.keys()):
            ids[word] = len(ids)
        yield {word: number for word, number in ids.items() if word in words}


def encode(tokens: Iterable[str], vocabulary: Mapping[str, int]) -> list[int]:
    """`<start>`, the words' ids and `<end>`. A caption's own `<pad>` or `<end>` is unknown."""
    return [START, *(max(vocabulary.get(token, UNK), UNK) for token in tokens), END]
