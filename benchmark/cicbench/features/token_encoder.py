"""The frozen vision side of a vision-language model, whose image tokens stand in for the image."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cicbench import hub
from cicbench.devices import logit_error, without_tf32
from cicbench.errors import CicbenchError
from cicbench.features.encoder import Encoder
from cicbench.features.prompts import VISION_LANGUAGE_MODEL, Prompter

_TOLERANCE = {"float32": 1e-3, "bfloat16": 5e-2}


class TokenEncoder(Encoder):
    """Its grid is the image tokens in one row, and its pooled vector is their mean."""

    always_stores_grid = True

    def __init__(self, model: str, device: torch.device, precision: str = "auto"):
        super().__init__(device, precision)
        model = hub.pinned(model)
        name, self.transform = hub.split_revision(model)
        self.name = hub.HF_PREFIX + name
        self._model = hub.load_weights(VISION_LANGUAGE_MODEL, model, self.precision).to(device)
        self._prompter = Prompter(model)

    def prepare(self, image: Image.Image) -> Any:
        return self._prompter.pixels(image).to(self.device, self._model.dtype)

    @torch.inference_mode()
    def __call__(self, batch: Sequence[Any] | Tensor, grid: bool = False) -> dict[str, Tensor]:
        pixels = {key: torch.cat([each[key] for each in batch]) for key in batch[0]}
        with without_tf32():
            found = self._model.get_image_features(**pixels, return_dict=True).pooler_output
        tokens = torch.stack(list(found)).float().cpu()
        return {"pooled": tokens.mean(1)} | ({"grid": tokens[:, None]} if grid else {})

    @torch.inference_mode()
    def check(self) -> None:
        try:
            problem = self._problem()
        except (AttributeError, TypeError, ValueError, LookupError, RuntimeError) as error:
            problem = f"it lacks transformers' common interface for image tokens ({error})"
        if problem:
            raise CicbenchError(
                f"cicbench cannot train {self.name} from stored image tokens, since {problem}. "
                "Train it in a loop of your own, and write its captions with "
                "cicbench.SubmissionWriter. `evaluate --model` can still score it untrained."
            )

    def _problem(self) -> str:
        """Put an image's tokens into the prompt as training will, and compare with `forward`."""
        model, gradient = self._model, Image.linear_gradient("L").convert("RGB")
        images = [gradient.resize(size) for size in ((300, 300), (900, 200))]
        square, wide = (self._prompter.inputs([image]) for image in images)
        if square["input_ids"].shape != wide["input_ids"].shape:
            return "their number depends on the image"
        inputs = square.to(self.device, model.dtype)
        ids, tokens = inputs["input_ids"], self([self.prepare(images[0])], grid=True)["grid"]
        embedded = model.get_input_embeddings()(ids)
        embedded[ids == model.config.image_token_id] = tokens[0, 0].to(embedded)
        states = model.get_decoder()(inputs_embeds=embedded, use_cache=False).last_hidden_state
        ours, own = model.get_output_embeddings()(states), model(**inputs).logits
        if logit_error(ours, own) > _TOLERANCE[self.precision]:
            return "its language model does not read them as it reads text"
        return ""
