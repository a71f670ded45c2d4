"""The text protocols: how captions become targets, references and hypotheses."""

from collections.abc import Container, Sequence
from typing import Literal

from cicbench.text import paper, standard
from cicbench.text.vocabulary import UNKNOWN_WORD

ProtocolName = Literal["standard", "paper"]
Tokens = Sequence[str]


class TextProtocol:
    """`standard`: comparable with the COCO caption server and pycocoevalcap."""

    most_references: int | None = None
    generates_unknown = False

    def tokenize(self, text: str) -> list[str]:
        return standard.tokenize(text)

    def join(self, tokens: Tokens) -> str:
        """Text that tokenizes back to these tokens."""
        return " ".join(tokens)

    def target(self, tokens: list[str]) -> list[str]:
        """The tokens of a dataset's caption that are stored, trained on and scored against."""
        return tokens

    def counted(self, tokens: list[str]) -> list[str]:
        """The tokens of a training caption that count toward the vocabulary."""
        return tokens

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

    def reference(self, tokens: Tokens, vocabulary: Container[str]) -> Tokens:
        return [word if word in vocabulary else UNKNOWN_WORD for word in tokens]

    def hypothesis(self, text: str, vocabulary: Container[str]) -> Tokens:
        return self.reference(self.tokenize(text), vocabulary)


class Flickr30kPaperProtocol(PaperProtocol):
    """`paper` on Flickr30k, where the authors' code treats full stops in its own way."""

    def target(self, tokens: list[str]) -> list[str]:
        return [word for word in tokens if word != "."]

    def counted(self, tokens: list[str]) -> list[str]:
        return tokens[:-2] if tokens[-1:] == ["."] else tokens[:-1]


def text_protocol(name: ProtocolName, dataset: str = "") -> TextProtocol:
    if name == "standard":
        return TextProtocol()
    return Flickr30kPaperProtocol() if dataset == "flickr30k" else PaperProtocol()
