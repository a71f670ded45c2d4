"""A frozen language model with LoRA (Hu et al., 2022), which writes after an image's prefix."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import msgspec
import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from cicbench import hub
from cicbench.devices import logit_error
from cicbench.errors import CicbenchError
from cicbench.features.prompts import MOST_NEW_TOKENS, as_captions, search_options
from cicbench.models.batches import Batch, Example, to_device
from cicbench.models.model import Architecture, Model, Prediction, Tensors
from cicbench.models.settings import MostWords, Positive

_CAPTIONS_AT_ONCE = 32
_SAMPLE_STEP = 997
_A, _B = ".lora_A.default.weight", ".lora_B.default.weight"
_BRANCHING = ("A dog runs over the grass.", "A man rides a bicycle.", "Two boats are on a lake.")
_TOLERANCE = {"float32": 1e-3, "bfloat16": 0.15}  # rounding alone gives distilgpt2 0.04 in bfloat16

Start = tuple[int, ...]
"""The first tokens of a caption."""


@dataclass(frozen=True)
class PretrainedSettings:
    base: str
    """The model's name or folder. Its revision is added, as NAME@REVISION."""
    base_precision: Literal["float32", "bfloat16"] = "float32"
    """How the frozen weights are held. What is trained is always float32."""
    lora_rank: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 8
    lora_alpha: Positive = 16.0
    """LoRA's change is scaled by lora_alpha / lora_rank."""
    max_new_tokens: MostWords = MOST_NEW_TOKENS
    """The longest caption, in the model's own tokens."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "base", hub.pinned(self.base))


class PretrainedModel(Model):
    """A subclass gives `prefix` and `caption_tokens`. It has one vocabulary for all tasks."""

    from_scratch = False
    preset: ClassVar[Mapping[str, Any]] = {
        "epochs": 1,
        "batch_size": 20,
        "learning_rate": 1e-3,
        "learning_rate_schedule": "linear",
        "group_by_image": True,
        "adapters": {"rank": 8, "scale": 2},
    }

    def __init__(self, architecture: Architecture, kind: str, tokenizer: Any):
        super().__init__(architecture)
        self.settings: PretrainedSettings = architecture.settings
        self.tokenizer = tokenizer
        base = _frozen_base(kind, self.settings.base, self.settings.base_precision)
        self.lora, self._layers = _with_lora(base, self.settings)
        own = base.generation_config.eos_token_id
        ends = [own] if isinstance(own, int) else own or [tokenizer.eos_token_id]
        self._ends = sorted(ends, key=lambda token: token != tokenizer.eos_token_id)

    @classmethod
    def label(cls, settings: Any) -> str:
        return hub.short_name(settings.base)

    @property
    def base(self) -> Any:
        """The model of transformers, with LoRA in it."""
        return self.lora.get_base_model()

    def prefix(self, features: Tensor) -> Tensor:
        """Give what the model reads before a caption, in the shape (images, tokens, size)."""
        raise NotImplementedError

    def caption_tokens(self, text: str) -> list[int]:
        """Give a caption's token ids, without the one that ends it."""
        raise NotImplementedError

    @torch.no_grad()
    def check_forward(self, example: Example, features: Tensor) -> None:
        """Packing is wrong for a base with convolutions, ALiBi, a short window or scaled logits."""
        examples = [example._replace(text=text, view_row=None) for text in _BRANCHING]
        own = torch.cat([self._own_logits(features, text) for text in _BRANCHING])
        with suppress(AttributeError, TypeError, ValueError, RuntimeError):  # it takes no such mask
            ours = self(self.batch(examples, torch.cat([features] * len(examples)))).logits[0]
            if logit_error(ours, own) < _TOLERANCE[self.settings.base_precision]:
                return
        raise CicbenchError(
            f"cicbench cannot train {hub.short_name(self.settings.base)}, since it does not give "
            "its own logits when an image's captions share one prefix. Choose another base, or "
            "train it in a loop of your own, and write its captions with cicbench.SubmissionWriter."
        )

    def _own_logits(self, features: Tensor, text: str) -> Tensor:
        """Give the logits of transformers' own pass, over one caption alone."""
        tokens = torch.tensor([self.caption_tokens(text)], device=self.device)
        words = self.base.get_input_embeddings()(tokens)
        inputs = torch.cat([self.prefix(features).to(words.dtype), words], 1)
        logits: Tensor = self.base(inputs_embeds=inputs).logits
        return logits[0, -1 - tokens.shape[1] :]

    def batch(self, examples: Sequence[Example], features: Tensor) -> Batch:
        captions = [[*self.caption_tokens(each.text), self._ends[0]] for each in examples]
        return _pack(examples, captions, features)

    def forward(self, batch: Batch) -> Prediction:
        assert isinstance(batch, PackedBatch)
        prefix = self.prefix(batch.features[batch.first_examples])
        words = self.base.get_input_embeddings()(batch.inputs)
        states = self.base.get_decoder()(
            inputs_embeds=torch.cat([prefix.to(words.dtype), words], 1),
            attention_mask=batch.attention_mask(prefix.shape[1], words.dtype),
            position_ids=batch.position_ids(prefix.shape[1]),
            use_cache=False,
        ).last_hidden_state
        hidden = states[:, prefix.shape[1] - 1 :].flatten(0, 1)[batch.positions]
        logits = self.base.get_output_embeddings()(hidden).float()
        return Prediction(hidden, [logits], functional.cross_entropy(logits, batch.labels))

    @torch.no_grad()
    def caption(self, features: Tensor, task: int | None, beam: int = 1) -> list[str]:
        captions = []
        for some_features in features.split(max(1, _CAPTIONS_AT_ONCE // beam)):
            prefix = self.prefix(some_features).to(self.base.dtype)
            tokens = self.base.generate(
                inputs_embeds=prefix,
                attention_mask=prefix.new_ones(prefix.shape[:2], dtype=torch.long),
                eos_token_id=self._ends,
                pad_token_id=self._ends[0],
                **search_options(beam, self.settings.max_new_tokens),
            )
            captions += as_captions(self.tokenizer, tokens)
        return captions

    def train(self, mode: bool = True) -> Self:
        """The frozen base never uses its dropout."""
        super().train(mode)
        self.lora.eval()
        return self

    def trained_tensors(self) -> Tensors:
        weights = {n: w for n, w in self.named_parameters() if not isinstance(w, FrozenWeight)}
        return {**weights, **{n: b for n, b in self.named_buffers() if not n.startswith("lora.")}}

    def adapter_sites(self) -> dict[str, tuple[int, int]]:
        outside = {n: s for n, s in super().adapter_sites().items() if not n.startswith("lora.")}
        layers: dict[str, Any] = {name: self.get_submodule(name) for name in self._layers}
        return outside | {n: (m.out_features, m.in_features) for n, m in layers.items()}

    def adapted(self, site: str, a: Tensor, b: Tensor) -> Tensors:
        """The base is shared and never changed. The adapter adds to LoRA's rank instead."""
        if site not in self._layers:
            return super().adapted(site, a, b)
        scale = self.settings.lora_alpha / self.settings.lora_rank
        return {
            site + _A: torch.cat([self.get_parameter(site + _A), a]),
            site + _B: torch.cat([self.get_parameter(site + _B), b / scale], 1),
        }

    def export(self, folder: Path) -> None:
        """Write LoRA as peft does, and anything else that was trained to prefix.safetensors."""
        lora, trained = copy.deepcopy(self.lora), self.trained_tensors()
        config, rank = lora.active_peft_config, len(trained[self._layers[0] + _A])
        config.r, config.lora_alpha = rank, config.lora_alpha * rank / config.r
        lora.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink()  # an empty form for a model card
        if others := {name: w for name, w in trained.items() if not name.startswith("lora.")}:
            safetensors.torch.save_file(others, folder / "prefix.safetensors")


def _with_lora(base: Any, settings: PretrainedSettings) -> tuple[Any, list[str]]:
    """Put LoRA on each projection of the language model, and give those layers' names."""
    import peft
    from transformers.pytorch_utils import Conv1D

    inside = set(base.get_decoder().modules()) - {base.get_output_embeddings()}
    kinds = (torch.nn.Linear, Conv1D)
    layers = {n: m for n, m in base.named_modules() if m in inside and isinstance(m, kinds)}
    if not layers:
        raise CicbenchError(f"{settings.base} has no linear layer for LoRA. Choose another base.")
    config = peft.LoraConfig(
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,
        target_modules="|".join(layers),  # peft would shorten a list, and save it in any order
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in layers.values()),
        revision=hub.split_revision(settings.base)[1],
    )
    return peft.get_peft_model(base, config), [f"lora.base_model.model.{name}" for name in layers]


class FrozenWeight(nn.Parameter):
    """A weight that copies of a model share, as a teacher does with its student."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def _frozen_base(kind: str, model: str, precision: str) -> Any:
    """Give a model with modules of its own, so that hooks stay apart, and the shared weights."""
    base, sample = _loaded(kind, model, precision)
    if any(w.requires_grad for w in base.parameters()) or not torch.equal(_sample(base), sample):
        _loaded.cache_clear()
        raise CicbenchError(
            f"The learner has thawed or changed the frozen weights of {hub.short_name(model)}, "
            "which no checkpoint holds. Train only the model's `trained_tensors`, or an adapter."
        )
    return copy.deepcopy(base)


@lru_cache(maxsize=1)
def _loaded(kind: str, model: str, precision: str) -> tuple[Any, Tensor]:
    with torch.random.fork_rng(devices=[]):  # a run must not depend on whether it loaded the base
        base = hub.load_weights(kind, model, precision)
    for weights in base.parameters():
        weights.__class__ = FrozenWeight
    return base, _sample(base)


def _sample(base: nn.Module) -> Tensor:
    return torch.cat([w.detach().flatten()[::_SAMPLE_STEP].cpu() for w in base.parameters()])


@dataclass(frozen=True, kw_only=True)
class PackedBatch(Batch):
    """A batch in which an image's captions follow one copy of its prefix, and see only that.

    Captions of an image that start alike share those tokens too, so each row is a tree. This
    matters for RSICD, where an image's five captions are often one sentence five times.

    `inputs` has a row for each image, with the last token of each start of its captions.
    `positions` says which state predicts each label. It counts along the rows, from the state of
    each prefix's last token.
    """

    first_examples: Tensor
    """The index of each row's first example."""
    sees: Tensor
    """Whether an input is part of another's start, in the shape (rows, the other, the input)."""
    labels: Tensor
    """Every caption's tokens, in the order of the examples."""

    def attention_mask(self, prefix: int, dtype: torch.dtype) -> Tensor:
        """Give 0 where a token may see another, in the shape (rows, 1, tokens, tokens)."""
        is_seen = functional.pad(self.sees, (prefix, 0, prefix, 0), value=True).tril()
        return torch.where(is_seen, 0, torch.finfo(dtype).min).to(dtype)[:, None]

    def position_ids(self, prefix: int) -> Tensor:
        """Each caption is numbered as if it came straight after the prefix."""
        shared = torch.arange(prefix, device=self.sees.device).expand(len(self.sees), -1)
        return torch.cat([shared, prefix - 1 + self.sees.sum(2)], 1)


def _pack(examples: Sequence[Example], captions: list[list[int]], features: Tensor) -> PackedBatch:
    """Put neighbours of one image in one row, unless each has drawn a view of its own."""

    def image(at: int) -> object:
        return examples[at].image_id if examples[at].view_row is None else at

    rows = [list(members) for _, members in groupby(range(len(examples)), image)]
    starts = [[start for at in row for start in _starts(captions[at])] for row in rows]
    width = max(len(set(of_row)) for of_row in starts) - 1  # the empty start is the prefix
    inputs = np.zeros((len(rows), width), dtype=np.int64)
    sees, positions = np.zeros((len(rows), width, width), dtype=bool), []
    for row, of_row in enumerate(starts):
        columns = {start: column for column, start in enumerate(dict.fromkeys(of_row), -1)}
        for start, column in list(columns.items())[1:]:
            inputs[row, column] = start[-1]
            if parent := start[:-1]:
                sees[row, column] = sees[row, columns[parent]]
            sees[row, column, column] = True
        positions += [row * (width + 1) + 1 + columns[start] for start in of_row]
    arrays = {
        "inputs": inputs,
        "positions": np.array(positions),
        "first_examples": np.array([row[0] for row in rows]),
        "sees": sees,
        "labels": np.concatenate(captions),
    }
    tensors = {name: to_device(array, features.device) for name, array in arrays.items()}
    return PackedBatch(features, examples=examples, **tensors)  # type: ignore[arg-type]


def _starts(caption: Sequence[int]) -> list[Start]:
    """Give what comes before each of the tokens."""
    return [tuple(caption[:length]) for length in range(len(caption))]
