"""Any image-text-to-text model of transformers, through its own processor and `forward`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from cicbench import hub
from cicbench.devices import logit_error, without_tf32
from cicbench.errors import CicbenchError, is_out_of_memory
from cicbench.features.prompts import (
    VISION_LANGUAGE_MODEL,
    Prompter,
    plain_tokens,
    prompter_of,
    search_options,
)
from cicbench.images import load_each, open_image
from cicbench.models.batches import Example
from cicbench.models.model import Architecture
from cicbench.models.pretrained import (
    TOLERANCE,
    Pass,
    PretrainedModel,
    PretrainedSettings,
    frozen_base,
    output_layer,
)
from cicbench.models.settings import Count, CountOrZero

FROM_PIXELS = "hf-pixels"
_PROBE_CAPTIONS = ("A dog runs over the grass.", "Two boats.")
_PROBE_SIZES = ((120, 120), (180, 60))
_INTERFACE_ERRORS = (AttributeError, TypeError, ValueError, LookupError, RuntimeError)


@dataclass(frozen=True)
class PixelSettings(PretrainedSettings):
    prompt: str | None = None
    """The text prompt. By default, a chat model is asked for one short sentence."""
    max_pixels: CountOrZero = 0
    """A larger image is shrunk to this many pixels before the processor sees it. 0 is no cap."""
    caption_batch_size: Count = 8


class _Layout(NamedTuple):
    """A model's token layout around a caption, as observed from its own `generate`."""

    start: list[int] | None
    """The tokens before a caption, if they are not the processor's `input_ids`."""
    end: int
    follows_prompt: bool
    """Whether a caption continues the prompt's text."""
    shares_vision: bool
    """Whether an image's captions can share the work of the vision tower."""


@dataclass(frozen=True, kw_only=True)
class PixelPass(Pass):
    """Images with equally many captions. The rows hold all first captions, then all second."""

    images: Mapping[str, Tensor]
    """The processor's output for each image and the prompt."""
    copies: int
    """How many captions each image has."""
    tokens: Tensor
    """Each row's labels, padded at the end."""
    is_token: Tensor


_layouts: dict[tuple[str, str | None], _Layout] = {}


class PixelDecoder(PretrainedModel):
    """With `--images`, `--decoder hf:MODEL` is this decoder. Its features are the images' paths."""

    Settings = PixelSettings
    settings: PixelSettings
    reads = "pixels"

    def __init__(self, architecture: Architecture):
        tokenizer = _prompter(architecture.settings).tokenizer
        super().__init__(architecture, VISION_LANGUAGE_MODEL, tokenizer)

    def check_forward(self, example: Example, features: Tensor) -> None:
        self.labels_of(example.text)

    def labels_of(self, text: str) -> list[int]:
        if self._layout.follows_prompt:
            return [*_prompter(self.settings).answer_tokens(text), self._layout.end]
        return [*plain_tokens(self.tokenizer, text), self._layout.end]

    def passes(
        self, examples: Mapping[int, Example], labels: list[list[int]], features: Any
    ) -> Sequence[Pass]:
        by_image: dict[Path, list[int]] = defaultdict(list)
        for place in examples:
            by_image[features[place]].append(place)
        by_count, images = defaultdict(list), _load_images(list(by_image), self.settings)
        for image, places in zip(images, by_image.values(), strict=True):
            by_count[len(places)].append((image, places))
        return [self._pass(each, labels) for each in by_count.values()]

    def predict(self, given: PixelPass, features: Any) -> tuple[Tensor, Tensor]:
        hidden, copies = [], given.copies if self._layout.shares_vision else 1

        def keep_captions(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            """Logits for the prompt and the padding would take most of the memory."""
            hidden.append(inputs[0][:, -given.tokens.shape[1] :][given.is_token])
            return hidden[0][None]

        with (
            output_layer(self.base).register_forward_pre_hook(keep_captions),
            _sharing(_vision_tower(self.base), copies),
        ):
            logits = self.base(**self._arguments(given), use_cache=False).logits
        return hidden[0], logits[0]

    def generate(self, features: Any, beam: int) -> list[str]:
        options = search_options(beam, self.settings.max_new_tokens)
        images = _load_images(features, self.settings)
        return _prompter(self.settings).captions(self.base, images, **options)

    def _pass(
        self, images: Sequence[tuple[Image.Image, list[int]]], labels: list[list[int]]
    ) -> PixelPass:
        members = [place for row in zip(*(own for _, own in images), strict=True) for place in row]
        tokens = pad_sequence([torch.tensor(labels[at]) for at in members], True, -1)
        inputs = _prompter(self.settings).inputs([image for image, _ in images])
        return PixelPass(
            members=members,
            images=inputs.to(self.device, self.base.dtype),
            copies=len(members) // len(images),
            tokens=tokens.where(tokens >= 0, self._layout.end).to(self.device),
            is_token=(tokens >= 0).to(self.device),
        )

    def _arguments(self, given: PixelPass) -> dict[str, Any]:
        """Return the arguments of `forward`, with each caption after the start of its row."""
        inputs: dict[str, Any] = _map_tensors(partial(_tiled, given.copies), dict(given.images))
        config, words = self.base.config, given.tokens[:, :-1]
        if self._layout.start is not None:
            start = words.new_tensor(self._layout.start).expand(len(words), -1)
            if config.is_encoder_decoder or config.get_text_config().is_encoder_decoder:
                if config.model_type == "blip-2" and "input_ids" not in inputs:  # as in `generate`
                    prompt = [config.image_token_id] * config.num_query_tokens
                    prompt.append(config.text_config.bos_token_id)
                    inputs["input_ids"] = words.new_tensor(prompt).expand(len(words), -1)
                return inputs | {"decoder_input_ids": torch.cat([start, words], 1)}
            inputs = {key: each for key, each in inputs.items() if not _is_per_token(key)}
            inputs |= {"input_ids": start, "attention_mask": torch.ones_like(start)}
        # The mask may include the padding, since attention is causal.
        endings = {"input_ids": words, "attention_mask": torch.ones_like(words)}
        kind = torch.full_like(words, config.model_type == "paligemma")  # its 0 marks the prompt
        return inputs | {
            key: torch.cat([inputs[key], endings.get(key, kind)], 1)
            for key in filter(_is_per_token, inputs)
        }

    @cached_property
    def _layout(self) -> _Layout:
        key = self.settings.base, self.settings.prompt
        if key not in _layouts:
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                _layouts[key] = self._checked_layout()
        return _layouts[key]

    def _checked_layout(self) -> _Layout:
        """Refuse a model unless a pass over two images gives the logits that `generate` does."""
        images = [Image.linear_gradient("L").convert("RGB").resize(size) for size in _PROBE_SIZES]
        problem = "a pass over a caption does not give the same logits as its `generate`"
        self._layout = layout = self._observed_layout(images[0])  # on trial
        labels = [self.labels_of(text) for text in _PROBE_CAPTIONS]
        own = [self._forced(*pair)[0].logits for pair in zip(images, labels, strict=True)]
        expected = torch.cat([step for steps in own * 2 for step in steps])
        for shares_vision in (True, False):
            self._layout = layout._replace(shares_vision=shares_vision)
            try:
                given = self._pass([(images[0], [0, 0]), (images[1], [1, 1])], labels)
                error = logit_error(self.predict(given, None)[1], expected)
                if error < TOLERANCE[self.settings.base_precision]:
                    return self._layout
            except _INTERFACE_ERRORS as error:
                if is_out_of_memory(error):
                    raise
                problem = f"its `forward` does not take a caption as others' do ({error})"
        raise self._unsupported(problem)

    def _observed_layout(self, image: Image.Image) -> _Layout:
        prompter, tokenizer = _prompter(self.settings), self.tokenizer
        config = self.base.generation_config
        ends = [*prompter.turn_end[:2], tokenizer.eos_token_id, tokenizer.sep_token_id]
        ends += np.ravel(config.eos_token_id).tolist()
        for end in dict.fromkeys(end for end in ends if end is not None):
            generated, inputs = self._forced(image, [end, end])
            if len(generated.logits) == 1:
                start = generated.sequences[0, :-1].tolist()
                is_own = "input_ids" in inputs and start == inputs["input_ids"][0].tolist()
                last = tokenizer.encode(prompter.text, add_special_tokens=False)[-1:]
                start += filter(None, [config.forced_bos_token_id])
                is_usual = is_own and self.base.config.model_type != "git"
                return _Layout(None if is_usual else start, end, start[-1:] == last, True)
        raise self._unsupported("no token ends its text")

    def _forced(self, image: Image.Image, tokens: list[int]) -> Any:
        """Force `generate` to produce these tokens, and keep its logits."""
        following = iter(tokens)

        def force(_: Tensor, scores: Tensor) -> Tensor:
            chosen = torch.tensor([next(following)], device=scores.device)
            return torch.full_like(scores, -torch.inf).index_fill(1, chosen, 0)

        options = search_options(1, len(tokens)) | {"logits_processor": [force]}
        options |= {"output_logits": True, "return_dict_in_generate": True}
        return _prompter(self.settings).generate(self.base, [image], **options)

    def _unsupported(self, why: str) -> CicbenchError:
        return CicbenchError(
            f"cicbench cannot train {hub.short_name(self.settings.base)}, since {why}. Train it in "
            "a loop of your own, and write its captions with cicbench.SubmissionWriter."
        )


class _StopForward(Exception):
    """Ends a forward pass once the vision tower has run."""


@torch.no_grad()
@without_tf32()
def pooled_pixels(settings: PixelSettings, device: torch.device, images: Sequence[Path]) -> Tensor:
    """Compute the mean of the frozen vision tower's states for each image, for the router."""
    base = frozen_base(VISION_LANGUAGE_MODEL, settings.base, settings.base_precision, device)
    rows = []

    def keep(_: nn.Module, __: Any, output: Any) -> None:
        states = output if isinstance(output, Tensor) else output[0]
        rows.append(states.float().flatten(0, -2).mean(0).cpu())
        raise _StopForward

    with _vision_tower(base).register_forward_hook(keep):
        for start in range(0, len(images), size := settings.caption_batch_size):
            for image in _load_images(images[start : start + size], settings):
                with suppress(_StopForward):
                    _prompter(settings).generate(base, [image], max_new_tokens=1)
    return torch.stack(rows)


def _prompter(settings: PixelSettings) -> Prompter:
    return prompter_of(settings.base, settings.prompt)


def _load_images(paths: Sequence[Path], settings: PixelSettings) -> list[Image.Image]:
    def load(path: Path) -> Image.Image:
        image = open_image(path)
        scale = (settings.max_pixels / (image.width * image.height)) ** 0.5
        size = max(1, int(image.width * scale)), max(1, int(image.height * scale))
        return image.resize(size, Image.Resampling.BICUBIC) if 0 < scale < 1 else image

    return load_each(load, paths)


def _is_per_token(key: str) -> bool:
    return key in ("input_ids", "attention_mask") or key.endswith("token_type_ids")


def _vision_tower(base: Any) -> nn.Module:
    named = base.get_encoder(modality="image")
    takes_pixels = (
        m for m in base.modules() if getattr(m, "main_input_name", "") == "pixel_values"
    )
    tower: nn.Module = next((m for m in takes_pixels if m is not base), base)
    return tower if named is base else named


@contextmanager
def _sharing(tower: nn.Module, copies: int) -> Iterator[None]:
    """Run the vision tower once on a batch that holds several copies of its images."""

    def first_copy(_: nn.Module, args: Any, options: Any) -> Any:
        return _map_tensors(lambda each: each[: len(each) // copies], (args, options))

    def all_copies(_: nn.Module, __: Any, output: Any) -> Any:
        return _map_tensors(partial(_tiled, copies), output)

    with ExitStack() as hooks:
        if copies > 1:
            hooks.enter_context(tower.register_forward_pre_hook(first_copy, with_kwargs=True))
            hooks.enter_context(tower.register_forward_hook(all_copies))
        yield


def _tiled(copies: int, tensor: Tensor) -> Tensor:
    return torch.cat([tensor] * copies)


def _map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, dict):
        for key in value:  # in place, since transformers' outputs are dicts of their own kinds
            value[key] = _map_tensors(function, value[key])
    elif isinstance(value, list | tuple):
        return type(value)(_map_tensors(function, each) for each in value)
    return function(value) if isinstance(value, Tensor) and value.ndim else value
