"""How a vision-language model of transformers is shown an image and asked for its caption."""

import re
from collections.abc import Sequence
from typing import Any

from PIL import Image

from cicbench import hub
from cicbench.errors import CicbenchError

VISION_LANGUAGE_MODEL = "AutoModelForImageTextToText"
DEFAULT_PROMPT = "Describe the image in one short sentence."
MOST_NEW_TOKENS = 40

# With these on, a processor cuts an image into as many tiles as its size calls for.
_TILING = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")
_ANSWER = "CAPTION"


class Prompter:
    """A model's processor, which always takes the image whole, and one prompt.

    With no prompt, a chat model gets the default one, and any other model gets no text.
    """

    def __init__(self, model: str, prompt: str | None = None):
        self.processor = processor = hub.load("AutoProcessor", model)
        if hasattr(processor, "tokenizer"):
            self.tokenizer, self._images = processor.tokenizer, processor.image_processor
        elif prompt:
            raise CicbenchError(f"{hub.short_name(model)} reads no text. Leave the prompt out.")
        else:  # an encoder and a decoder that were joined have no processor in common
            self.tokenizer = hub.load("AutoTokenizer", model)
            self.processor = self._images = processor = hub.load("AutoImageProcessor", model)
        self.tokenizer.padding_side = "left"
        self._whole = {key: False for key in _TILING if hasattr(self._images, key)}
        self.is_chat = bool(getattr(processor, "chat_template", None))
        self.prompt = DEFAULT_PROMPT if prompt is None and self.is_chat else prompt or ""
        mark = str(getattr(processor, "image_token", ""))
        if self.is_chat and mark and mark in self.prompt:
            raise CicbenchError(
                f"Take {mark} out of the prompt. The model's chat template adds it."
            )
        self.text = self._chat() if self.is_chat else self.prompt
        """The prompt as the model reads it, up to where its answer starts."""

    def inputs(self, images: Sequence[Image.Image]) -> Any:
        """Give the arguments of the model's `forward` and `generate`, with a row for each image."""
        if not self.text:
            return self.processor(images=list(images), return_tensors="pt")
        start = self.tokenizer.bos_token
        return self.processor(
            images=[[image] for image in images] if self.is_chat else list(images),
            text=[self.text] * len(images),
            add_special_tokens=not (start and self.text.startswith(start)),
            padding=True,
            return_tensors="pt",
            **self._whole,
        )

    def pixels(self, image: Image.Image) -> Any:
        """Give the arguments of the model's `get_image_features`."""
        return self._images([[image]], return_tensors="pt", **self._whole)

    @property
    def answer_start(self) -> str:
        """The white space that the chat template puts between the prompt and an answer."""
        answered = self._chat(_ANSWER) if self.is_chat else ""
        found = re.match(re.escape(self.text) + r"(\s*)" + _ANSWER, answered)
        return found[1] if found else " " * (not self.text[-1:].isspace())

    def _chat(self, *answers: str) -> str:
        asked = [{"type": "image"}, {"type": "text", "text": self.prompt}]
        turns = [{"role": "user", "content": asked}]
        turns += [{"role": "assistant", "content": [{"type": "text", "text": a}]} for a in answers]
        return str(self.processor.apply_chat_template(turns, add_generation_prompt=not answers))


def search_options(beam: int, most_tokens: int = MOST_NEW_TOKENS) -> dict[str, Any]:
    """Give the arguments of `generate`. A beam has no reward for length, as in our decoders."""
    plain = {"max_new_tokens": most_tokens, "do_sample": False, "num_beams": beam}
    return plain | ({"length_penalty": 0.0} if beam > 1 else {})


def as_captions(tokenizer: Any, tokens: Any) -> list[str]:
    """Turn generated tokens into one line of text for each row."""
    texts = tokenizer.batch_decode(tokens, skip_special_tokens=True)
    return [" ".join(text.split()) for text in texts]
