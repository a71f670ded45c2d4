"""A benchmark's image files in place of stored features, for a model that reads pixels."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cicbench import hub
from cicbench.features.image_folders import Folders, file_digest, paths_of, repeated_files
from cicbench.features.origins import Origin, origins_in
from cicbench.features.store import Features, FeaturesManifest, Kind
from cicbench.images import decode_image, load_each
from cicbench.models.decoders.pixels import PixelSettings, pooled_pixels
from cicbench.splits.benchmark import Benchmark
from cicbench.storage.formats import json_bytes
from cicbench.ui.progress import progress_bar


class Pixels(Features):
    """Its only array holds paths. The router's pooled vectors are computed on demand.

    `size` is their dimension, if a checkpoint has recorded it.
    """

    def __init__(
        self,
        bench: Benchmark,
        folders: Folders,
        settings: PixelSettings,
        device: torch.device,
        images_are: str,
        split: str | None = None,
        size: int | None = None,
    ):
        image_ids = sorted(bench.image_ids(split))
        self._bench, self._folders = bench, folders
        self._pool = partial(pooled_pixels, settings, device)
        self._paths = np.array(paths_of(bench, image_ids, folders), object)
        self._pooled: dict[str, NDArray[np.float32]] = {}
        manifest = FeaturesManifest(
            dataset=bench.recipe.image_collection,
            encoder=hub.encoder_name(settings.base),
            transform="pixels",
            precision=settings.base_precision,
            images=images_are,
            transparency="white",
            size=size or self._pool([self._paths[0]]).shape[1],
            image_ids=image_ids,
        )
        super().__init__("--images", manifest)

    @cached_property
    def origins(self) -> dict[str, Origin]:
        """Every image is decoded once here, so that a broken one cannot stop a run midway."""
        origins, image_ids = origins_in(self._bench), self.manifest.image_ids

        def read(key: str) -> Origin:
            path = self._paths[self._rows[key]]
            on_white = decode_image(path).on_white
            bar.advance()
            return origins[key]._replace(content=file_digest(path), on_white=on_white)

        with progress_bar("Reading images", len(image_ids)) as bar:
            return dict(zip(image_ids, load_each(read, image_ids), strict=True))

    def array(self, kind: Kind, views: bool = False) -> NDArray[Any]:
        return self._paths

    def read(self, kind: Kind, image_ids: Sequence[str]) -> NDArray[Any]:
        return self._paths[self.rows(image_ids)]

    def pooled(self, image_ids: Iterable[str]) -> NDArray[np.float32]:
        wanted = list(image_ids)
        if new := [key for key in wanted if key not in self._pooled]:
            vectors = self._pool(self.read("pixels", new).tolist()).numpy()
            self._pooled.update(zip(new, vectors, strict=True))
        return np.array([self._pooled[key] for key in wanted])

    def bytes_of(self, kind: Kind, image_ids: Sequence[str]) -> int:
        return sum(path.stat().st_size for path in self.read(kind, image_ids))

    def digest(self) -> str:
        return hashlib.sha256(json_bytes(self.split_digests(self._bench))).hexdigest()

    def repeated_images(self, bench: Benchmark, split: str) -> dict[str, str]:
        return repeated_files(bench, split, self._folders)
