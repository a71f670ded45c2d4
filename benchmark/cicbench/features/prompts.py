"""Prompting a vision-language model of transformers for an image's caption."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import dropwhile, zip_longest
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
_TASK_PROMPTS = {"PaliGemmaProcessor": "<image>caption en"}  # it needs some text
_REASONING_SWITCHES = ("enable_thinking", "thinking")


class Prompter:
    """A model's processor, with tiling turned off, and one prompt.

    With no prompt, a chat model gets the default one, and any other model gets no text.
    """

    def __init__(self, model: str, prompt: str | None = None):
        self.processor = processor = hub.load("AutoProcessor", model)
        if hasattr(processor, "tokenizer"):
            self.tokenizer, self._images = processor.tokenizer, processor.image_processor
        elif prompt:
            raise CicbenchError(f"{hub.short_name(model)} reads no text. Leave the prompt out.")
        else:  # a vision encoder-decoder has no joint processor
            self.tokenizer = hub.load("AutoTokenizer", model)
            self.processor = self._images = processor = hub.load("AutoImageProcessor", model)
        self.tokenizer.padding_side = "left"
        if self.tokenizer.pad_token is None:  # padding is masked, so any token will do
            self.tokenizer.pad_token = self.tokenizer.eos_token or self.tokenizer.unk_token
        self._no_tiling = {key: False for key in _TILING if hasattr(self._images, key)}
        self.is_chat = bool(getattr(processor, "chat_template", None))
        default = (
            DEFAULT_PROMPT if self.is_chat else _TASK_PROMPTS.get(type(processor).__name__, "")
        )
        self.prompt = default if prompt is None else prompt
        if self.is_chat and (token := str(getattr(processor, "image_token", ""))):
            self.prompt = self.prompt.replace(token, "")  # the chat template adds it
        self.text = self._chat() if self.is_chat else self.prompt
        """The prompt as the model reads it, up to where its answer starts."""

    def inputs(self, images: Sequence[Image.Image]) -> Any:
        """Return the arguments of `forward` and `generate`, with a row for each image."""
        if not self.text:
            return self.processor(images=list(images), return_tensors="pt")
        start = self.tokenizer.bos_token
        inputs = self.processor(
            images=[[image] for image in images] if self.is_chat else list(images),
            text=[self.text] * len(images),
            add_special_tokens=not (start and self.text.startswith(start)),
            padding=True,
            return_tensors="pt",
            **self._no_tiling,
        )
        inputs.pop("labels", None)
        return inputs

    def generate(self, model: Any, images: Sequence[Image.Image], **options: Any) -> Any:
        """Call the model's `generate`, and return its output and its inputs."""
        try:
            inputs = self.inputs(images).to(model.device, model.dtype)
            if model.config.model_type == "git" and self.text:  # it would take [SEP] as the end
                inputs = {
                    "pixel_values": inputs.pixel_values,
                    "input_ids": inputs.input_ids[:, :-1],
                }
            return model.generate(**inputs, **options), inputs
        except ValueError as error:
            raise CicbenchError(
                f"{hub.short_name(model.name_or_path)} cannot take the prompt {self.prompt!r} "
                f"({error}). If it has no chat template, give the prompt as its model card writes "
                "it, such as 'USER: <image> Describe the image. ASSISTANT:'."
            ) from error

    def captions(self, model: Any, images: Sequence[Image.Image], **options: Any) -> list[str]:
        tokens, inputs = self.generate(model, images, **options)
        # Most models repeat the prompt, and some change its special tokens as they do.
        (prompt,) = as_captions(self.tokenizer, inputs.get("input_ids", tokens[:, :0])[:1])
        return [text.removeprefix(prompt).strip() for text in as_captions(self.tokenizer, tokens)]

    def pixels(self, image: Image.Image) -> Any:
        """Return the arguments of the model's `get_image_features`."""
        return self._images([[image]], return_tensors="pt", **self._no_tiling)

    def answer_tokens(self, text: str) -> list[int]:
        """Tokenize an answer together with the prompt, on which its first token depends."""
        texts = [self.text, self.text + self._answer_start + text]
        # Splitting special tokens splits the prompt's too, so it is done only where it is needed.
        with_special = self.tokenizer.encode(text, add_special_tokens=False)
        splits = with_special != plain_tokens(self.tokenizer, text)
        encoded = self.tokenizer(texts, add_special_tokens=False, split_special_tokens=splits)
        prompt, whole = encoded["input_ids"]
        pairs = dropwhile(lambda pair: pair[0] == pair[1], zip_longest(whole, prompt))
        return [token for token, _ in pairs if token is not None]

    @property
    def turn_end(self) -> list[int]:
        """The tokens that the chat template puts after an answer."""
        ending = self._chat(_ANSWER).rpartition(_ANSWER)[2] if self.is_chat else ""
        return list(self.tokenizer.encode(ending, add_special_tokens=False))

    @cached_property
    def _answer_start(self) -> str:
        """The white space that the chat template puts between the prompt and an answer."""
        answered = self._chat(_ANSWER) if self.is_chat else ""
        found = re.match(re.escape(self.text) + r"(\s*)" + _ANSWER, answered)
        return found[1] if found else " " * (not self.text[-1:].isspace())

    def _chat(self, *answers: str) -> str:
        request = [{"type": "image"}, {"type": "text", "text": self.prompt}]
        turns = [{"role": "user", "content": request}]
        turns += [{"role": "assistant", "content": [{"type": "text", "text": a}]} for a in answers]
        # Reasoning would use up the few tokens that a caption may have.
        template = str(self.processor.chat_template)
        off = {key: False for key in _REASONING_SWITCHES if re.search(rf"\b{key}\b", template)}
        text: str = self.processor.apply_chat_template(
            turns, add_generation_prompt=not answers, **off
        )
        return text + "\n</think>\n\n" * text.rstrip().endswith("<think>")


prompter_of = lru_cache(maxsize=1)(Prompter)  # a run builds many models


def search_options(beam: int, max_tokens: int = MOST_NEW_TOKENS) -> dict[str, Any]:
    """Return the arguments of `generate`. As in our decoders, there is no length penalty."""
    plain = {"max_new_tokens": max_tokens, "do_sample": False, "num_beams": beam}
    return plain | ({"length_penalty": 0.0} if beam > 1 else {})


def plain_tokens(tokenizer: Any, text: str) -> list[int]:
    """Tokenize a caption, in which a special token such as `<|image_pad|>` is plain text."""
    return list(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))


def as_captions(tokenizer: Any, tokens: Any) -> list[str]:
    """Decode generated tokens into one line of text for each row."""
    texts = tokenizer.batch_decode(tokens, skip_special_tokens=True)
    return [" ".join(text.split()) for text in texts]
