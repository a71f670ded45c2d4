"""A FEATURES folder: each image's features, memory-mapped."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType
from numpy.typing import NDArray

from cicbench.errors import CicbenchError, counted, some
from cicbench.features.origins import (
    Origin,
    check_origins,
    digest_of,
    encoding_digests,
    image_digests,
    read_origins,
    repeats_in,
    split_digest,
)
from cicbench.files import StrPath
from cicbench.splits.benchmark import Benchmark, as_benchmark
from cicbench.splits.membership import SPLITS
from cicbench.storage.formats import FORMAT, read_manifest
from cicbench.storage.run_spec import Digests
from cicbench.storage.upgrades import check_transparency

MANIFEST = "features.json"
Kind = Literal["pooled", "grid", "pixels"]
DTYPES = {"pooled": "float32", "grid": "float16"}


class Transform(msgspec.Struct, frozen=True):
    """timm's arguments for resizing, cropping and normalising an image."""

    input_size: tuple[int, int, int]
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_pct: float
    crop_mode: str


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    """How features were made. A checkpoint records this, and accepts only such features."""

    dataset: str
    encoder: str
    transform: Transform | str | None
    """For a model of transformers this is its revision, and for imported features None."""
    precision: str
    images: str = "original"
    transparency: Literal["white"] | UnsetType = UNSET
    """The background that transparent images were composited onto, if any."""
    images_on_white: int | UnsetType = UNSET
    """How many images that changed."""
    image_size: int | UnsetType = UNSET
    """The side of the encoder's input, where its name does not decide that."""
    weights: str | UnsetType = UNSET
    """A digest of the encoder's weights, where its name does not decide them."""

    @property
    def declared_encoder(self) -> str:
        """The name under which entries are ranked together."""
        return tagged_name(self.encoder, self.weights or None, self.image_size or None)


def tagged_name(encoder: str, weights: str | None, image_size: int | None) -> str:
    """Append the weights' digest and the input size to a name, in the style of timm's tags."""
    return ".".join(filter(None, [encoder, weights, f"{image_size}px" if image_size else None]))


class FeaturesManifest(Provenance, frozen=True, kw_only=True):
    """features.json"""

    format: int = FORMAT
    size: int
    """The dimension of a pooled vector, and of each cell of the grid."""
    grid: tuple[int, int] | None = None
    """Rows and columns of cells."""
    views: int = 0
    view_seed: int = 0
    image_ids: list[str]
    view_image_ids: list[str] = []

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each .npy file. The rows of `*_views` follow `view_image_ids`."""
        per_image: dict[str, tuple[int, ...]] = {"pooled": (self.size,)}
        if self.grid:
            per_image["grid"] = (self.grid[0] * self.grid[1], self.size)
        shapes = {kind: (len(self.image_ids), *shape) for kind, shape in per_image.items()}
        if self.views:
            rows = (len(self.view_image_ids), self.views)
            shapes |= {f"{kind}_views": (*rows, *shape) for kind, shape in per_image.items()}
        return shapes


def dtype_of(array_name: str) -> np.dtype[Any]:
    return np.dtype(DTYPES[array_name.removesuffix("_views")])


class Features:
    """`encoder`, `images` and `size` say what the features are, as a declaration needs it."""

    def __init__(self, path: StrPath, manifest: FeaturesManifest | None = None):
        manifest = manifest or read_manifest(Path(path, MANIFEST), FeaturesManifest, "features")
        self.path, self.manifest = Path(path), manifest
        self.encoder = manifest.declared_encoder
        self.images, self.size = manifest.images, manifest.size
        self._arrays: dict[str, NDArray[Any]] = {}
        self._rows = {key: row for row, key in enumerate(manifest.image_ids)}
        self._view_rows = {key: row for row, key in enumerate(manifest.view_image_ids)}

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Features, (self.path,)  # a DataLoader's worker maps the files again

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance(
            **{key: getattr(self.manifest, key) for key in Provenance.__struct_fields__}
        )

    def provenance_for(self, bench: Benchmark) -> Provenance:
        """How the features of this benchmark's images were made. The folder may hold others."""
        if not self.provenance.images_on_white:
            return self.provenance
        return msgspec.structs.replace(self.provenance, images_on_white=len(self._on_white(bench)))

    @property
    def image_size(self) -> int | None:
        """The side of the encoder's input, where that is known."""
        transform = self.manifest.transform
        own = transform.input_size[1] if isinstance(transform, Transform) else None
        return self.manifest.image_size or own

    @property
    def method(self) -> str:
        """Keep this text with a model, and `load_encoder` makes such features of image files."""
        return msgspec.json.encode(self.provenance).decode()

    @cached_property
    def origins(self) -> dict[str, Origin]:
        """What each image's features were made from, by image id, if that was recorded."""
        return read_origins(self.path)

    def pooled(self, image_ids: Iterable[str]) -> NDArray[np.float32]:
        """Return one vector for each image."""
        return self.read("pooled", list(image_ids))

    def read(self, kind: Kind, image_ids: Sequence[str]) -> NDArray[Any]:
        """Read the pooled vectors or the grids of these images. NaN and infinity are refused."""
        values = np.asarray(self.array(kind)[self.rows(image_ids)])
        is_finite = np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
        if not is_finite.all():
            raise CicbenchError(
                f"{self.path / kind}.npy holds NaN or infinity for the images "
                f"{some(np.array(image_ids)[~is_finite])}. Run `cicbench features` again."
            )
        return values

    def array(self, kind: Kind, views: bool = False) -> NDArray[Any]:
        name = f"{kind}_views" if views else kind
        if name not in self._arrays:
            self._arrays[name] = self._open(name)
        return self._arrays[name]

    def rows(self, image_ids: Sequence[str], views: bool = False) -> NDArray[np.int64]:
        """Return these images' row indices."""
        row_of = self._view_rows if views else self._rows
        if absent := sorted({image_id for image_id in image_ids if image_id not in row_of}):
            raise CicbenchError(
                f"{self.path} lacks {'views of ' if views else ''}{counted(len(absent), 'image')}: "
                f"{some(absent)}. Run `cicbench features` on this benchmark"
                + (", or train with --set augment=false." if views else ".")
            )
        return np.array([row_of[image_id] for image_id in image_ids], dtype=np.int64)

    def bytes_of(self, kind: Kind, image_ids: Sequence[str]) -> int:
        """Return the bytes that a memory of these images would take."""
        return int(self.array(kind).nbytes // len(self._rows) * len(image_ids))

    def digest(self) -> str:
        """Hash the manifest and a sample of the rows, without reading the large arrays."""
        sha = hashlib.sha256(msgspec.json.encode(self.manifest))
        sha.update(self.array("pooled")[:: len(self.manifest.image_ids) // 1000 + 1].tobytes())
        return sha.hexdigest()

    def split_digests(self, bench: Benchmark) -> dict[str, str]:
        """Return a digest of what each split's features were made from, where that is known.

        It covers the image files, so it stays the same when another machine encodes them again.
        For imported features, whose encoder's name proves nothing, it covers the numbers.
        """
        if self.manifest.transform is None:
            sources = self._number_digests
        else:
            # Published features name their encoder, but come with no image files.
            sources = {
                key: origin.source or self._number_digests[key]
                for key, origin in self.origins.items()
            }
        splits = {split: sorted(bench.image_ids(split)) for split in SPLITS}
        return {
            split: split_digest(self.manifest.transform, (sources[key] for key in image_ids))
            for split, image_ids in splits.items()
            if sources and all(key in sources for key in image_ids)
        }

    def source_digests(self, bench: Benchmark) -> dict[str, Digests]:
        """Return a RunSpec's digests of what was encoded and how, which outlast the features."""
        contents = {key: origin.content for key, origin in self.origins.items()}
        images = image_digests({split: bench.image_ids(split) for split in SPLITS}, contents)
        return images | encoding_digests(self.manifest.precision, self.manifest.view_seed)

    def check_dataset(self, bench: Benchmark) -> None:
        """Refuse features whose ids refer to other images than the benchmark's do."""
        if self.manifest.dataset != bench.recipe.image_collection:
            raise CicbenchError(
                f"{self.path} holds features of {self.manifest.dataset}, and the images of "
                f"{bench.name} are of {bench.recipe.image_collection}. Run `cicbench features` on "
                "this benchmark or, if they are the same images, set `collection` in its recipe."
            )
        if self.origins:
            check_origins(self.origins, bench, self.path)

    def checked(self, bench: Benchmark, image_ids: Sequence[str]) -> Self:
        """Refuse features that are of other images than the benchmark's, or lack one of these."""
        self.check_dataset(bench)
        self.rows(image_ids)
        return self

    def repeated_images(self, bench: Benchmark, split: str) -> dict[str, str]:
        """Map each image of a split that is also a training image to that training image.

        The two have the same file content or the same features.
        """
        contents = {key: origin.content for key, origin in self.origins.items()}
        return repeats_in(bench, split, self._number_digests) | repeats_in(bench, split, contents)

    def check_made_like(
        self, expected: Provenance, size: int, origin: object, bench: Benchmark
    ) -> None:
        """Refuse features of another kind than a checkpoint of this benchmark was trained on."""
        for key, then, now in (
            ("encoder", expected.declared_encoder, self.encoder),
            ("transform", expected.transform, self.manifest.transform),
            ("images", expected.images, self.images),
            ("size", size, self.size),
        ):
            if then != now:
                raise CicbenchError(
                    f"{origin} was trained on features with {key} = {then}, and {self.path} has "
                    f"{now}. Give features made alike."
                )
        place = f"{origin}'s features and {self.path}"
        check_transparency(expected, self.manifest, self._on_white(bench), place)

    def _on_white(self, bench: Benchmark) -> list[str]:
        changed = (key for key, origin in self.origins.items() if origin.on_white)
        return [key for key in changed if key in bench.file_names]

    @cached_property
    def _number_digests(self) -> dict[str, str]:
        """A digest of each image's pooled vector."""
        rows = zip(self.manifest.image_ids, np.asarray(self.array("pooled")), strict=True)
        return {key: digest_of(row.tobytes()) for key, row in rows}

    def _open(self, name: str) -> NDArray[Any]:
        path, shape = self.path / f"{name}.npy", self.manifest.shapes().get(name)
        if shape is None:
            raise CicbenchError(
                f"{self.path} has no grid of cells. Run `cicbench features` with --grid."
            )
        try:
            array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise CicbenchError(f"Cannot read {path} ({error}). Make it again.") from error
        if array.shape != shape:
            raise CicbenchError(
                f"{path} has the shape {array.shape}, and {MANIFEST} says {shape}. Make it again."
            )
        return array


def load_features(path: StrPath, bench: Benchmark | StrPath) -> Features:
    """Open a folder that `cicbench features` wrote, and check that it is of these images."""
    bench = as_benchmark(bench)
    return Features(path).checked(bench, bench.image_ids())
