"""The built-in captioners, one file each."""

from cicbench.models.decoders.attention import AttentionDecoder
from cicbench.models.decoders.gpt2 import Gpt2Decoder
from cicbench.models.decoders.lstm import LstmDecoder
from cicbench.models.decoders.pixels import FROM_PIXELS, PixelDecoder
from cicbench.models.decoders.vision_language import VisionLanguageDecoder
from cicbench.models.model import Model
from cicbench.plugins import find_class

DECODERS: dict[str, type[Model]] = {
    "lstm": LstmDecoder,
    "attention": AttentionDecoder,
    "gpt2": Gpt2Decoder,
    "hf": VisionLanguageDecoder,
    FROM_PIXELS: PixelDecoder,
}


def find_decoder(given: str | type[Model]) -> type[Model]:
    return find_class(given, Model, DECODERS, "decoder")
