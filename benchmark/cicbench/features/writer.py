"""A FEATURES folder while its arrays are being filled."""

import os
import shutil
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
import torch
from rich.filesize import decimal
from torch import Tensor

from cicbench.errors import CicbenchError, some
from cicbench.features.origins import DIGEST_LENGTH, ORIGINS_FILE
from cicbench.features.store import MANIFEST, Manifest, dtype_of
from cicbench.io.outputs import write_whole
from cicbench.notices import notice

RESUME_FOLDER = "resume"
FILES = (MANIFEST, ORIGINS_FILE, "pooled*.npy", "grid*.npy")


@dataclass(frozen=True)
class Picture:
    """An image, or one view of it, and where its features go."""

    image_id: str
    file_name: str
    path: Path | None
    row: int
    view: int | None = None


class FeatureWriter:
    """Fills the arrays, and remembers which file each row was made from.

    It writes through files and not through maps, since writing to a map on a full disk kills the
    process.
    """

    def __init__(self, folder: Path, manifest: Manifest, pictures: int):
        self._folder, self._manifest = folder, manifest
        self._record = folder / RESUME_FOLDER / "contents.bin"
        self.contents = np.zeros(pictures, dtype=f"S{DIGEST_LENGTH}")
        """The digest of the file behind each stored picture. It is empty until that is stored."""
        shapes = manifest.shapes()
        if is_resuming := self._record.exists():
            self.contents[:] = np.frombuffer(self._record.read_bytes(), self.contents.dtype)
        else:
            _check_room(folder, sum(prod(s) * dtype_of(n).itemsize for n, s in shapes.items()))
        self._offsets = {
            name: np.lib.format.open_memmap(
                folder / f"{name}.npy", "r" if is_resuming else "w+", dtype_of(name), shape
            ).offset
            for name, shape in shapes.items()
        }

    def put(
        self, pictures: dict[int, Picture], contents: list[str], arrays: dict[str, Tensor]
    ) -> None:
        for kind, batch in arrays.items():
            stored = batch.to(getattr(torch, dtype_of(kind).name))
            if not stored.isfinite().all():
                raise CicbenchError(
                    f"{self._manifest.encoder} gave {kind} features that {dtype_of(kind)} cannot "
                    f"hold, for one of {some(picture.file_name for picture in pictures.values())}."
                )
            for picture, values in zip(pictures.values(), stored, strict=True):
                name, place = kind, picture.row
                if picture.view is not None:
                    name, place = f"{kind}_views", place * self._manifest.views + picture.view
                with (self._folder / f"{name}.npy").open("r+b") as file:
                    file.seek(self._offsets[name] + place * values.nbytes)
                    file.write(values.numpy().tobytes())
        self.contents[list(pictures)] = contents

    def save(self) -> None:
        for name in self._offsets:
            with (self._folder / f"{name}.npy").open("r+b") as file:
                os.fsync(file)
        self._record.parent.mkdir(exist_ok=True)
        write_whole(self._record, self.contents.tobytes())


def _check_room(folder: Path, size: int) -> None:
    notice(f"The features will take {decimal(size)} of disk.")
    free = shutil.disk_usage(folder).free
    if size > free:
        raise CicbenchError(f"{folder.parent} has only {decimal(free)} free. Choose another --out.")
