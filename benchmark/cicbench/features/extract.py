"""A benchmark's images through an encoder, into a FEATURES folder."""

import hashlib
import math
import operator
import os
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from msgspec import UNSET
from PIL import Image, ImageOps
from rich.filesize import decimal
from torch import Tensor

from cicbench.devices import choose_device, report_device
from cicbench.errors import CicbenchError, counted, some
from cicbench.features.encoders import CPU_BATCH, PAPER_ENCODER, Encoder, open_encoder
from cicbench.features.image_folders import Folders, ImageFolder, file_digest
from cicbench.features.origins import DIGEST_LENGTH, ORIGINS_FILE, origins_in, write_origins
from cicbench.features.store import MANIFEST, Features, FeaturesManifest, dtype_of
from cicbench.files import StrPath
from cicbench.images import decode_image
from cicbench.notices import notice
from cicbench.splits.benchmark import Benchmark, as_benchmark
from cicbench.storage.formats import json_bytes
from cicbench.storage.outputs import output_folder, write_whole
from cicbench.storage.run_spec import RunSpec
from cicbench.ui.progress import progress_bar

_GPU_BATCH = 128
_BATCHES_BETWEEN_SAVES = 20
_MIN_CROP_AREA = 0.6
_MAX_CROP_ASPECT = 4 / 3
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


class _Loaded(NamedTuple):
    pixels: Any
    content: str
    """The digest of the file."""
    on_white: bool


class FeatureWriter:
    """Fills the arrays, and records which file each row was made from.

    It uses plain file writes, since writing to a memory map on a full disk kills the process.
    """

    def __init__(self, folder: Path, manifest: FeaturesManifest, pictures: int):
        self._folder, self._manifest = folder, manifest
        self._record = folder / RESUME_FOLDER / "sources.bin"
        self.sources = np.zeros(pictures, [("content", f"S{DIGEST_LENGTH}"), ("on_white", bool)])
        """The source of each picture. The digest is empty until its features are stored."""
        self.contents = self.sources["content"]
        shapes = manifest.shapes()
        if is_resuming := self._record.exists():
            self.sources[:] = np.frombuffer(self._record.read_bytes(), self.sources.dtype)
        else:
            size = sum(math.prod(shape) * dtype_of(name).itemsize for name, shape in shapes.items())
            notice(f"The features will take {decimal(size)} of disk.")
        self._offsets = {
            name: np.lib.format.open_memmap(
                folder / f"{name}.npy", "r" if is_resuming else "w+", dtype_of(name), shape
            ).offset
            for name, shape in shapes.items()
        }

    def put(
        self, pictures: dict[int, Picture], loaded: list[_Loaded], arrays: dict[str, Tensor]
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
        self.sources[list(pictures)] = [(each.content, each.on_white) for each in loaded]

    def save(self) -> None:
        for name in self._offsets:
            with (self._folder / f"{name}.npy").open("r+b") as file:
                os.fsync(file)
        self._record.parent.mkdir(exist_ok=True)
        write_whole(self._record, self.sources.tobytes())

    def finish(self, bench: Benchmark) -> None:
        """Write the origins and the manifest. The whole images come first among the pictures."""
        origins = origins_in(bench)
        for key, (content, on_white) in zip(
            self._manifest.image_ids, self.sources.tolist(), strict=False
        ):
            origins[key] = origins[key]._replace(content=content.decode(), on_white=on_white)
        write_origins(self._folder, origins, bench.name)
        count = sum(origin.on_white for origin in origins.values())
        manifest = msgspec.structs.replace(self._manifest, images_on_white=count)
        (self._folder / MANIFEST).write_bytes(json_bytes(manifest))


def extract_features(
    bench: Benchmark | StrPath,
    images: Folders,
    out: StrPath,
    *,
    encoder: str = PAPER_ENCODER,
    image_size: int | None = None,
    grid: bool = False,
    views: int = 0,
    seed: int = 0,
    images_are: str = "original",
    batch_size: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    force: bool = False,
) -> Path:
    """Store the features of every image of a benchmark, resuming from an unfinished folder.

    `images` is one folder or several, which are searched at any depth. `encoder` is a name in
    timm, or `hf:MODEL` for a vision model or for the image tokens of a captioner. `image_size` is
    the side of its input, by default its own. `grid` also stores its cells. `views` also stores
    that many crops and flips of each training image, seeded by `seed`. `images_are` declares
    what was done to the files, such as "resized to 224x224".
    """
    seed = seed if views else 0  # it is recorded, and must not set equal features apart
    views, image_size = operator.index(views), operator.index(image_size) if image_size else None
    bench, folder = as_benchmark(bench), ImageFolder(images)
    model = open_encoder(encoder, choose_device(device), precision, image_size=image_size)
    model.check()
    grid = grid or model.always_stores_grid
    manifest = _manifest(bench, model, grid, views, seed, images_are)
    pictures = _pictures(bench, folder, manifest)
    if batch_size is None or batch_size < 1:
        batch_size = CPU_BATCH if model.device.type == "cpu" else _GPU_BATCH

    job = RunSpec(settings=msgspec.json.decode(json_bytes(manifest)))
    with output_folder(
        out, "features", force=force, job=job, writes=FILES, scratch=RESUME_FOLDER
    ) as partial:
        report_device("Encoding", model.device, model.precision)
        writer = FeatureWriter(partial, manifest, len(pictures))
        todo = _still_to_encode(pictures, writer)
        problems: set[str] = set()
        with progress_bar(f"Encoding with {encoder}", len(todo)) as bar:
            batches = _load_batches(pictures, todo, model, seed, batch_size, folder)
            for count, loaded in enumerate(batches, start=1):
                problems |= {item for item in loaded.values() if isinstance(item, str)}
                good = {key: item for key, item in loaded.items() if isinstance(item, _Loaded)}
                if good:
                    arrays = model([item.pixels for item in good.values()], grid)
                    writer.put({key: pictures[key] for key in good}, [*good.values()], arrays)
                if count % _BATCHES_BETWEEN_SAVES == 0:
                    writer.save()
                bar.advance(len(loaded))
        writer.save()
        if problems:
            raise CicbenchError(
                "\n".join(sorted(problems))
                + f"\n{counted(len(problems), 'image')} could not be read. Fix them and run the "
                "same command again: the rest are kept."
            )
        writer.finish(bench)
    Features(out).check_numbers(bench)
    return Path(out)


def _still_to_encode(pictures: list[Picture], writer: FeatureWriter) -> list[int]:
    """Return the pictures that are not stored yet, and those whose file has changed since."""
    stored = np.flatnonzero(writer.contents)
    digests = {path: file_digest(path) for path in {pictures[at].path for at in stored} if path}
    changed = [
        at
        for at in stored
        if (path := pictures[at].path) is None or digests[path] != writer.contents[at].decode()
    ]
    if changed:
        names = sorted({pictures[at].file_name for at in changed})
        notice(f"Encoding {counted(len(names), 'changed image')} again: {some(names, 3)}.")
        writer.contents[changed] = ""
        writer.save()  # before their rows are overwritten
    if done := len(stored) - len(changed):
        notice(f"Resuming: {done:,} of {len(pictures):,} are done.")
    return list(np.flatnonzero(writer.contents == b""))


def _manifest(
    bench: Benchmark, model: Encoder, grid: bool, views: int, seed: int, images_are: str
) -> FeaturesManifest:
    probe = model([model.prepare(Image.new("RGB", (224, 224)))], grid)
    size = probe["pooled"].shape[1]
    if grid and probe["grid"].shape[3] != size:
        raise CicbenchError(f"The cells of {model.name} differ in size from its pooled vector.")
    return FeaturesManifest(
        dataset=bench.recipe.image_collection,
        encoder=model.name,
        transform=model.transform,
        image_size=model.image_size or UNSET,
        weights=model.weights or UNSET,
        precision=model.precision,
        images=images_are,
        transparency="white",
        size=size,
        grid=(probe["grid"].shape[1], probe["grid"].shape[2]) if grid else None,
        views=views,
        view_seed=seed,
        image_ids=sorted(bench.image_ids()),
        view_image_ids=sorted(bench.image_ids("train")) if views else [],
    )


def _pictures(bench: Benchmark, folder: ImageFolder, manifest: FeaturesManifest) -> list[Picture]:
    name = bench.file_names
    path = dict(zip(name, folder.find_each(name.values()), strict=True))
    if not any(path.values()):
        raise CicbenchError(
            f"{folder} has none of the images of {bench.name}, such as {some(name.values(), 2)}. "
            "Give --images the folder that holds them, unpacked."
            + folder.explain_lack(min(name.values()))
        )
    whole = [Picture(key, name[key], path[key], row) for row, key in enumerate(manifest.image_ids)]
    return whole + [
        Picture(key, name[key], path[key], row, view)
        for row, key in enumerate(manifest.view_image_ids)
        for view in range(manifest.views)
    ]


def _load_batches(
    pictures: list[Picture],
    todo: list[int],
    model: Encoder,
    seed: int,
    batch_size: int,
    folder: ImageFolder,
) -> Iterator[dict[int, _Loaded | str]]:
    """Yield prepared images, or what is wrong with them, while threads load the next batch."""

    def load(picture: Picture) -> _Loaded | str:
        if picture.path is None:
            return f"{picture.file_name} is missing.{folder.explain_lack(picture.file_name)}"
        try:
            content, (image, on_white) = file_digest(picture.path), decode_image(picture.path)
        except CicbenchError as error:
            return str(error)
        if picture.view is not None:
            image = _random_view(image, seed, picture.image_id, picture.view)
        return _Loaded(model.prepare(image), content, on_white)

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        batches = (todo[start : start + batch_size] for start in range(0, len(todo), batch_size))
        started = (
            zip(keys, pool.map(load, [pictures[key] for key in keys]), strict=True)
            for keys in batches
        )
        for batch, _ in pairwise(chain(started, [()])):  # taking the next one starts it
            yield dict(batch)


def _random_view(image: Image.Image, seed: int, image_id: str, view: int) -> Image.Image:
    """Take a random crop with a random horizontal flip, seeded by these arguments alone."""
    rng = random.Random(hashlib.sha256(f"{seed}:{image_id}:{view}".encode()).digest())
    area = rng.uniform(_MIN_CROP_AREA, 1)
    aspect = _MAX_CROP_ASPECT ** rng.uniform(-1, 1)
    width = math.ceil(image.width * min(1, math.sqrt(area * aspect)))
    height = math.ceil(image.height * min(1, math.sqrt(area / aspect)))
    left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
    crop = image.crop((left, top, left + width, top + height))
    return ImageOps.mirror(crop) if rng.random() < 0.5 else crop
