"""Feature extraction: encoding a benchmark's images into a FEATURES folder."""

import hashlib
import math
import operator
import os
import random
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise, product
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET
from PIL import Image, ImageOps
from rich.filesize import decimal
from torch import Tensor

from cicbench.devices import choose_device, report_device
from cicbench.errors import CicbenchError, Problems, counted, some
from cicbench.features.encoders import CPU_BATCH, PAPER_ENCODER, Encoder, TokenEncoder, open_encoder
from cicbench.features.image_folders import Folders, ImageFolder, file_digest
from cicbench.features.origins import DIGEST_LENGTH, ORIGINS_FILE, origins_in, write_origins
from cicbench.features.store import MANIFEST, FeaturesManifest, dtype_of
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


class FeatureWriter:
    """Fills the arrays, and records which file each row was made from.

    It uses plain file writes, since writing to a memory map on a full disk kills the process.
    """

    def __init__(self, folder: Path, manifest: FeaturesManifest, bench: Benchmark):
        self._folder, self._manifest, self._bench = folder, manifest, bench
        self._record = folder / RESUME_FOLDER / "sources.bin"
        views = product(manifest.view_image_ids, range(manifest.views))
        self.pictures = [*product(manifest.image_ids, [None]), *views]
        """Each image's id with None, then with the index of each view, in the arrays' order."""
        fields = [("content", f"S{DIGEST_LENGTH}"), ("on_white", bool)]
        self.sources = np.zeros(len(self.pictures), fields)
        """The source of each picture. The digest is empty until its features are stored."""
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

    def remaining(self, paths: Mapping[str, Path]) -> list[int]:
        """Return the pictures that are not stored yet, and those whose file has changed since."""
        contents = self.sources["content"]
        stored = {at: self.pictures[at][0] for at in np.flatnonzero(contents)}
        digests = {key: file_digest(paths[key]).encode() for key in paths.keys() & stored.values()}
        if changed := [at for at, key in stored.items() if digests.get(key) != contents[at]]:
            names = sorted({self._bench.file_names[stored[at]] for at in changed})
            notice(f"Encoding {counted(len(names), 'changed image')} again: {some(names, 3)}.")
            contents[changed] = ""
            self.save()  # before their rows are overwritten
        if done := len(stored) - len(changed):
            notice(f"Resuming: {done:,} of {len(contents):,} are done.")
        return np.flatnonzero(contents == b"").tolist()

    def write(self, index: int, kind: str, values: Tensor) -> None:
        key, view = self.pictures[index]
        if not values.isfinite().all():
            raise CicbenchError(
                f"{self._manifest.encoder} gave {kind} features that {dtype_of(kind)} cannot "
                f"hold, for {self._bench.file_names[key]}."
            )
        if view is not None:
            kind, index = f"{kind}_views", index - len(self._manifest.image_ids)
        with (self._folder / f"{kind}.npy").open("r+b") as file:
            file.seek(self._offsets[kind] + index * values.nbytes)
            file.write(values.numpy().tobytes())

    def save(self) -> None:
        for name in self._offsets:
            with (self._folder / f"{name}.npy").open("r+b") as file:
                os.fsync(file)
        self._record.parent.mkdir(exist_ok=True)
        write_whole(self._record, self.sources.tobytes())

    def finish(self) -> None:
        """Write the origins and the manifest."""
        origins, sources = origins_in(self._bench), self.sources.tolist()
        for key, (content, on_white) in zip(self._manifest.image_ids, sources, strict=False):
            origins[key] = origins[key]._replace(content=content.decode(), on_white=on_white)
        write_origins(self._folder, origins, self._bench.name)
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
    seed = seed if views else 0  # or equal features would get different digests
    views, image_size = operator.index(views), operator.index(image_size) if image_size else None
    bench, folder = as_benchmark(bench), ImageFolder(images)
    model = open_encoder(encoder, choose_device(device), precision, image_size=image_size)
    if isinstance(model, TokenEncoder):
        model.check()
        grid = True
    manifest = _manifest(bench, model, grid, views, seed, images_are)
    problems = Problems()
    paths = _image_paths(bench, folder, problems)
    if batch_size is None or batch_size < 1:
        batch_size = CPU_BATCH if model.device.type == "cpu" else _GPU_BATCH

    def load(index: int) -> tuple[int, Any, tuple[str, bool]] | None:
        key, view = writer.pictures[index]
        with problems.collecting():
            content, (image, on_white) = file_digest(paths[key]), decode_image(paths[key])
            image = image if view is None else _random_view(image, seed, key, view)
            return index, model.prepare(image), (content, on_white)
        return None

    job = RunSpec(settings=msgspec.json.decode(json_bytes(manifest)))
    with output_folder(
        out, "features", force=force, job=job, writes=FILES, scratch=RESUME_FOLDER
    ) as partial:
        report_device("Encoding", model.device, model.precision)
        writer = FeatureWriter(partial, manifest, bench)
        todo = [index for index in writer.remaining(paths) if writer.pictures[index][0] in paths]
        with progress_bar(f"Encoding with {encoder}", len(todo)) as bar:
            for count, batch in enumerate(_prefetched(load, todo, batch_size), start=1):
                indices, pixels, sources = map(list, zip(*batch, strict=True))
                for kind, rows in model(pixels, grid).items():
                    for index, row in zip(indices, rows, strict=True):
                        writer.write(index, kind, row)
                writer.sources[indices] = sources
                if count % _BATCHES_BETWEEN_SAVES == 0:
                    writer.save()
                bar.advance(len(batch))
        writer.save()
        if unread := sorted(set(problems.found)):
            raise CicbenchError(
                "\n".join(unread) + f"\n{counted(len(unread), 'image')} could not be read. Fix "
                "them and run the same command again: the rest are kept."
            )
        writer.finish()
    return Path(out)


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


def _image_paths(bench: Benchmark, folder: ImageFolder, problems: Problems) -> dict[str, Path]:
    """Find each image's file, and add those that are missing to `problems`."""
    names = bench.file_names
    found = zip(names, folder.find_each(names.values()), strict=True)
    paths = {key: path for key, path in found if path}
    missing = sorted(name for key, name in names.items() if key not in paths)
    if not paths:
        raise CicbenchError(f"{folder.lacking(missing)} Give --images the unpacked images.")
    problems.found += [folder.lacking([name]) for name in missing]
    return paths


def _prefetched(load: Callable[[int], Any], indices: list[int], size: int) -> Iterator[list[Any]]:
    """Yield batches, without the items that are None, while threads load the next batch."""
    with ThreadPoolExecutor() as pool:
        started = (pool.map(load, indices[at : at + size]) for at in range(0, len(indices), size))
        for items, _ in pairwise(chain(started, [()])):  # taking the next one starts it
            if batch := list(filter(None, items)):
                yield batch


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
