"""The text protocols: how captions become targets, references and hypotheses."""

from collections.abc import Container, Iterable, Sequence
from typing import Literal, NamedTuple

import pyarrow as pa

from cicbench.text import paper, standard
from cicbench.text.vocabulary import UNKNOWN_WORD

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

    def tokenize(self, text: str) -> list[str]:
        return standard.tokenize(text)

    def join(self, tokens: Tokens) -> str:
        """Text that tokenizes back to these tokens."""
        return " ".join(tokens)

    def dataset_tokens(self, texts: Sequence[str]) -> DatasetTokens:
        """Tokenize a dataset's cleaned captions."""
        tokens = standard.tokenize_all(texts)
        return DatasetTokens(tokens, tokens)

    def reference(self, tokens: Tokens, vocabulary: Container[str]) -> Tokens:
        return tokens

    def hypothesis(self, text: str, vocabulary: Container[str]) -> Tokens:
        # Tokens are lower case, so in capitals <unk> matches nothing, not even a reference's.
        return [word.upper() if word == UNKNOWN_WORD else word for word in self.tokenize(text)]


class PaperProtocol(TextProtocol):
    """`paper`: comparable with the tables of Del Chiaro et al. (2020)."""

    most_references = 5
    generates_unknown = True

    def tokenize(self, text: str) -> list[str]:
        return paper.tokenize(text)

    def join(self, tokens: Tokens) -> str:
        return paper.join(tokens)

    def dataset_tokens(self, texts: Sequence[str]) -> DatasetTokens:
        tokens = _as_array(map(self.tokenize, texts))
        return DatasetTokens(tokens, tokens)

    def reference(self, tokens: Tokens, vocabulary: Container[str]) -> Tokens:
        return [word if word in vocabulary else UNKNOWN_WORD for word in tokens]

    def hypothesis(self, text: str, vocabulary: Container[str]) -> Tokens:
        return self.reference(self.tokenize(text), vocabulary)


class Flickr30kPaperProtocol(PaperProtocol):
    """`paper` on Flickr30k, where the authors' code treats full stops in its own way."""

    def dataset_tokens(self, texts: Sequence[str]) -> DatasetTokens:
        captions = list(map(self.tokenize, texts))
        return DatasetTokens(
            kept=_as_array([word for word in words if word != "."] for words in captions),
            counted=_as_array(words[: -2 if words[-1:] == ["."] else -1] for words in captions),
        )


def _as_array(captions: Iterable[list[str]]) -> pa.ListArray:
    return pa.array(captions, pa.list_(pa.string()))


def text_protocol(name: ProtocolName, dataset: str = "") -> TextProtocol:
    if name == "standard":
        return TextProtocol()
    return Flickr30kPaperProtocol() if dataset == "flickr30k" else PaperProtocol()
