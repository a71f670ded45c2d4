"""The checkpoint as a safetensors file. Nothing is unpickled, or allocated before it is checked."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from cicbench.errors import CicbenchError, some
from cicbench.io.files import StrPath
from cicbench.io.formats import parse_stored
from cicbench.io.outputs import write_whole
from cicbench.models.checkpoint import Checkpoint, Header
from cicbench.models.decoder import Decoder
from cicbench.models.decoders import decoder_class
from cicbench.models.decoders.lstm import Gates, LstmDecoder

MAX_CHECKPOINT_BYTES = 4 * 2**30
METADATA_KEY = "cicbench"
_INSTEAD = (
    "Submit a checkpoint that `cicbench train` wrote or, for a model of your own, its captions "
    "as after-<task>.json files, or its loader with --model."
)


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: object) -> None:
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    text = msgspec.json.encode(metadata).decode()
    write_whole(path, safetensors.torch.save(copies, {METADATA_KEY: text}))


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    gates = {
        f"gates.{task}.{side}": values
        for task, task_gates in checkpoint.gates.items()
        for side, values in task_gates._asdict().items()
    }
    save_tensors(path, checkpoint.model.state_dict() | gates, checkpoint.header)


def load_checkpoint(path: StrPath, device: torch.device) -> Checkpoint:
    path = Path(path)
    with _open(path) as file:
        header = _header(file.metadata() or {}, path)
        model = _empty_model(header, path)
        names = file.keys()
        _check_shapes({name: file.get_slice(name) for name in names}, header, model, path)
        tensors = {name: file.get_tensor(name).to(device, copy=True) for name in names}
    if broken := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
        raise CicbenchError(
            f"{path} holds NaN or infinity in {some(broken)}. Submit a run that did not diverge."
        )
    gates = {
        task.name: Gates(*(tensors.pop(f"gates.{task.name}.{side}") for side in Gates._fields))
        for task in header.tasks
        if task.gated
    }
    model.load_state_dict(tensors, assign=True)
    return Checkpoint(header, model.eval(), gates)


def _open(path: Path) -> Any:
    if not path.is_file():
        raise CicbenchError(f"{path} is not a file. Give one of a run's after-<task>.safetensors.")
    if path.stat().st_size > MAX_CHECKPOINT_BYTES:
        raise CicbenchError(f"{path} is larger than the limit of 4 GiB. {_INSTEAD}")
    with path.open("rb") as file:  # first, since safetensors may call an unreadable file missing
        is_pickle = file.read(4).startswith((b"PK\x03\x04", b"\x80"))  # torch.save's two forms
    try:
        return safetensors.safe_open(path, framework="pt")
    except safetensors.SafetensorError as error:
        what = (
            "is a pickle or a zip. cicbench opens no pickle, since one can run code; unpack a zip"
            if is_pickle
            else f"is cut off, or is not a safetensors file ({error})"
        )
        raise CicbenchError(f"{path} {what}. {_INSTEAD}") from error


def _header(metadata: Mapping[str, str], path: Path) -> Header:
    if METADATA_KEY not in metadata:
        raise CicbenchError(f"{path} has none of cicbench's metadata. {_INSTEAD}")
    header = parse_stored(metadata[METADATA_KEY], Header, f"{path}, metadata")
    if len(set(header.task_names)) < len(header.tasks):
        raise CicbenchError(f"{path}, metadata: a task is listed twice. {_INSTEAD}")
    for task in header.tasks:
        if max(task.word_ids, default=0) >= len(header.words):
            raise CicbenchError(f"{path}, metadata: {task.name} has ids of no word. {_INSTEAD}")
    return header


def _empty_model(header: Header, path: Path) -> Decoder:
    kind = decoder_class(header.architecture.decoder, path)
    if kind is not LstmDecoder and any(task.gated for task in header.tasks):
        raise CicbenchError(f"{path} has gates, which only the lstm decoder can use. {_INSTEAD}")
    with torch.device("meta"):
        return kind(header.architecture, len(header.words))


def _check_shapes(slices: Mapping[str, Any], header: Header, model: Decoder, path: Path) -> None:
    shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
    for task in header.tasks:
        if task.gated:
            shapes[f"gates.{task.name}.input"] = [header.architecture.embedding_size]
            shapes[f"gates.{task.name}.hidden"] = [header.architecture.hidden_size]
    expected = {name: f"F32 {shape}" for name, shape in shapes.items()}
    found = {name: f"{part.get_dtype()} {part.get_shape()}" for name, part in slices.items()}
    wrong = [
        f"{name} is {found.get(name, 'absent')} but should be {expected.get(name, 'absent')}"
        for name in sorted(expected | found)
        if expected.get(name) != found.get(name)
    ]
    if wrong:
        raise CicbenchError(f"{path} has the wrong shapes: {some(wrong)}. {_INSTEAD}")
