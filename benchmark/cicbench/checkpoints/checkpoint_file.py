"""The checkpoint as a safetensors file. Nothing in it is ever unpickled."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from cicbench.checkpoints import format1
from cicbench.checkpoints.checkpoint import CHECKPOINT_FORMAT, INSTEAD, Checkpoint, Header
from cicbench.errors import CicbenchError
from cicbench.io.files import StrPath
from cicbench.io.formats import encode_json, parse_stored, stored_format
from cicbench.io.outputs import write_whole
from cicbench.models.model import Tensors

MAX_CHECKPOINT_BYTES = 4 * 2**30
METADATA_KEY = "cicbench"


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: object) -> None:
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    text = encode_json(metadata).decode()
    write_whole(path, safetensors.torch.save(copies, {METADATA_KEY: text}))


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    header, tensors = checkpoint.header, dict(checkpoint.weights)
    for task, kept in zip(header.tasks, checkpoint.task_tensors, strict=True):
        tensors |= {_task_key(task.name, name): tensor for name, tensor in kept.items()}
    tensors |= {_router_key(name): tensor for name, tensor in checkpoint.router.items()}
    save_tensors(path, tensors, header)


def load_checkpoint(path: StrPath) -> Checkpoint:
    """Read a checkpoint's tensors onto the CPU. This builds no model, and imports no code."""
    path = Path(path)
    with _open(path) as file:
        tensors: Tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        header = _header(file.metadata() or {}, tensors, path)
    try:
        task_tensors = [
            {name: tensors.pop(_task_key(task.name, name)) for name in task.tensors}
            for task in header.tasks
        ]
        router = {name: tensors.pop(_router_key(name)) for name in header.router}
    except KeyError as error:
        raise CicbenchError(f"{path} lacks the tensor {error}. {INSTEAD}") from error
    return Checkpoint(header, tensors, task_tensors, router, origin=str(path))


def _task_key(task: str, name: str) -> str:
    """The tensor `adapter.down` of the task `animals` is stored as `adapter.animals.down`."""
    group, *rest = name.split(".")
    return ".".join([group, task, *rest])


def _router_key(name: str) -> str:
    return f"router/{name}"


def _open(path: Path) -> Any:
    if not path.is_file():
        raise CicbenchError(f"{path} is not a file. Give one of a run's after-<task>.safetensors.")
    if path.stat().st_size > MAX_CHECKPOINT_BYTES:
        raise CicbenchError(f"{path} is larger than the limit of 4 GiB. {INSTEAD}")
    with path.open("rb") as file:  # first, since safetensors may call an unreadable file missing
        start = file.read(9)
    # These are torch.save's two forms. In safetensors, any 8 bytes of a length come before a "{".
    is_pickle = start.startswith((b"PK\x03\x04", b"\x80")) and start[8:] != b"{"
    try:
        return safetensors.safe_open(path, framework="pt")
    except safetensors.SafetensorError as error:
        what = (
            "is a pickle or a zip. cicbench opens no pickle, since one can run code; unpack a zip"
            if is_pickle
            else "is cut off, or is not a safetensors file"
        )
        raise CicbenchError(f"{path} {what}. {INSTEAD}") from error


def _header(metadata: Mapping[str, str], tensors: Tensors, path: Path) -> Header:
    if METADATA_KEY not in metadata:
        raise CicbenchError(f"{path} has none of cicbench's metadata. {INSTEAD}")
    text, origin = metadata[METADATA_KEY], f"{path}, metadata"
    if stored_format(text, origin) == 1:
        header = format1.read_header(text, origin, sum(map(Tensor.numel, tensors.values())))
    else:
        header = parse_stored(text, Header, origin, newest=CHECKPOINT_FORMAT)
    if len(set(header.task_names)) < len(header.tasks):
        raise CicbenchError(f"{path}, metadata: a task is listed twice. {INSTEAD}")
    for task in header.tasks:
        if max(task.word_ids, default=0) >= len(header.words):
            raise CicbenchError(f"{path}, metadata: {task.name} has ids of no word. {INSTEAD}")
    return header
