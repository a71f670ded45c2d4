"""Encoders by name."""

import torch

from cicbench.devices import choose_device
from cicbench.errors import CicbenchError
from cicbench.features.encoder import Encoder
from cicbench.features.store import Provenance, Transform
from cicbench.features.timm_encoder import TimmEncoder
from cicbench.features.token_encoder import TokenEncoder
from cicbench.hub import HF_PREFIX
from cicbench.io.parsing import parse_json

PAPER_ENCODER = "resnet152.tv_in1k"


def open_encoder(
    name: str,
    device: torch.device,
    precision: str = "auto",
    transform: Transform | str | None = None,
) -> Encoder:
    """`transform` is that of stored features, which new ones must then match."""
    if name.startswith(HF_PREFIX):
        model = name.removeprefix(HF_PREFIX) + (f"@{transform}" if transform else "")
        return TokenEncoder(model, device, precision)
    return TimmEncoder(name, device, precision, None if isinstance(transform, str) else transform)


def encoder_like(made_by: Provenance, device: torch.device) -> Encoder:
    if made_by.transform is None:
        raise CicbenchError(
            f"The features of {made_by.encoder} were imported, so cicbench cannot make them from "
            "an image. Caption from the stored features, as `cicbench evaluate --features` does."
        )
    return open_encoder(made_by.encoder, device, made_by.precision, made_by.transform)


def load_encoder(method: str, device: str = "auto") -> Encoder:
    """The encoder that made some features. `method` is their `Features.method`."""
    return encoder_like(parse_json(method, Provenance, "The method"), choose_device(device))
