"""The text protocols: how captions become targets, references and hypotheses."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from cicbench.text import languages, paper, standard
from cicbench.text.vocabulary import UNKNOWN_WORD

if TYPE_CHECKING:
    import pyarrow as pa

ProtocolName = Literal["standard", "paper"]
Tokens = Sequence[str]


class DatasetTokens(NamedTuple):
    kept: pa.ListArray
    """Each caption's tokens that are stored, trained on and scored against."""
    counted: pa.ListArray
    """Those that count toward the vocabulary, if it is a training caption."""


class TextProtocol:
    """`standard`: comparable with the COCO caption server and pycocoevalcap."""

    most_references: int | None = None
    generates_unknown = False
    looks_across_spaces = False
    """If its rules do not, each distinct chunk between spaces is tokenized only once."""

    def tokenize(self, text: str) -> list[str]:
        return standard.tokenize(text)

    def join(self, tokens: Tokens) -> str:
        """Text that tokenizes back to these tokens."""
        return " ".join(tokens)

    def wrote(self, text: str) -> bool:
        """Whether this text ends in a marker that `join` put there, and that must stay."""
        return False

    def dataset_tokens(self, texts: Sequence[str]) -> DatasetTokens:
        """Tokenize a dataset's cleaned captions."""
        import pyarrow as pa  # slow to import, and `score` has no use for it
        import pyarrow.compute as pc

        if self.looks_across_spaces:
            tokens = _as_array(map(self.tokenize, texts))
            return DatasetTokens(tokens, tokens)
        chunks = pc.split_pattern(pa.array(texts, pa.string()), " ")
        encoded = chunks.flatten().dictionary_encode()
        distinct = _as_array(map(self.tokenize, encoded.dictionary.to_pylist()))
        by_chunk = distinct.take(encoded.indices)
        tokens = pa.ListArray.from_arrays(by_chunk.offsets.take(chunks.offsets), by_chunk.values)
        return DatasetTokens(tokens, tokens)

    def reference(self, tokens: Tokens, vocabulary: Container[str]) -> Tokens:
        return tokens

    def hypothesis(self, text: str, vocabulary: Container[str]) -> Tokens:
        # Tokens are lower case, so in capitals <unk> matches nothing, not even a reference's.
        tokens = self.tokenize(text)
        if UNKNOWN_WORD not in tokens:  # nearly all, and quick
            return tokens
        return [word.upper() if word == UNKNOWN_WORD else word for word in tokens]

    def drops_full_stop(self, text: str) -> bool:
        """Whether `hypothesis` gives other tokens for this text than `with_full_stops()` does."""
        return False

    def with_full_stops(self) -> TextProtocol:
        """The protocol of results whose signature says nothing of full stops."""
        return self


class PaperProtocol(TextProtocol):
    """`paper`: comparable with the tables of Del Chiaro et al. (2020)."""

    most_references = 5
    generates_unknown = looks_across_spaces = True

    def tokenize(self, text: str) -> list[str]:
        return paper.tokenize(text)

    def join(self, tokens: Tokens) -> str:
        return paper.join(tokens)

    def wrote(self, text: str) -> bool:
        return text.endswith(" <end>") and paper.join(paper.tokenize(text)) == text

    def reference(self, tokens: Tokens, vocabulary: Container[str]) -> Tokens:
        return [word if word in vocabulary else UNKNOWN_WORD for word in tokens]

    def hypothesis(self, text: str, vocabulary: Container[str]) -> Tokens:
        return self.reference(self.tokenize(text), vocabulary)


class Flickr30kPaperProtocol(PaperProtocol):
    """`paper` on Flickr30k, where captions lose their full stops, as in the authors' code."""

    def dataset_tokens(self, texts: Sequence[str]) -> DatasetTokens:
        captions = list(map(self.tokenize, texts))
        return DatasetTokens(
            kept=_as_array([word for word in words if word != "."] for words in captions),
            counted=_as_array(words[: -2 if words[-1:] == ["."] else -1] for words in captions),
        )

    def hypothesis(self, text: str, vocabulary: Container[str]) -> Tokens:
        return self.reference([word for word in self.tokenize(text) if word != "."], vocabulary)

    def drops_full_stop(self, text: str) -> bool:
        return "." in text and "." in self.tokenize(text)

    def with_full_stops(self) -> TextProtocol:
        return PaperProtocol()


class LanguageProtocol(TextProtocol):
    """`standard`, with spaCy's rules for a language in place of the English ones."""

    looks_across_spaces = True

    def __init__(self, language: str):
        self._language = language

    def tokenize(self, text: str) -> list[str]:
        return languages.tokenize(text, self._language)

    def hypothesis(self, text: str, vocabulary: Container[str]) -> Tokens:
        # A generated caption is tokens already, and spaCy might split some of them again.
        words = text.split()
        are_tokens = all(word in vocabulary and word != UNKNOWN_WORD for word in words)
        return words if are_tokens else self.tokenize(text)


def _as_array(captions: Iterable[list[str]]) -> pa.ListArray:
    import pyarrow as pa

    return pa.array(captions, pa.list_(pa.string()))


def text_protocol(name: ProtocolName, dataset: str = "", language: str = "") -> TextProtocol:
    if name == "standard":
        return TextProtocol() if language in ("", "en") else LanguageProtocol(language)
    return Flickr30kPaperProtocol() if dataset == "flickr30k" else PaperProtocol()
