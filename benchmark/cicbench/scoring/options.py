"""How the user asked for a submission to be captioned."""

from collections.abc import Sequence
from dataclasses import dataclass

from cicbench.io.files import StrPath
from cicbench.scoring.captioner import Factory


@dataclass(frozen=True, kw_only=True)
class Options:
    """`evaluate` explains each of these."""

    features: StrPath | None
    model: str | Factory | None
    images: StrPath | Sequence[StrPath] | None
    device: str
    task_identity: bool
    beam: int
    trust_code: bool
    id_key: str | None
    caption_key: str | None
    prompt: str | None = None
    images_are: str = "original"
