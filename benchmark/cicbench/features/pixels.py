"""A benchmark's image files in place of stored features, for a model that reads pixels."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from cicbench.features.image_folders import Folders, file_digest, paths_of, repeated_files
from cicbench.features.origins import Origin, origins_in
from cicbench.features.store import Features, FeaturesManifest, Kind
from cicbench.images import decode_image, load_each
from cicbench.splits.benchmark import Benchmark
from cicbench.storage.formats import json_bytes
from cicbench.ui.progress import progress_bar


class Pixels(Features):
    """Its only array holds paths. `pool` computes images' pooled vectors, for the router."""

    def __init__(
        self,
        bench: Benchmark,
        folders: Folders,
        split: str | None,
        pool: Callable[[Sequence[Path]], Tensor],
        **provenance: Any,
    ):
        image_ids = sorted(bench.image_ids(split))
        self._bench, self._folders, self._pool = bench, folders, pool
        self._paths = np.array(paths_of(bench, image_ids, folders), object)
        self._pooled: dict[str, NDArray[np.float32]] = {}
        manifest = FeaturesManifest(
            dataset=bench.recipe.image_collection,
            transform="pixels",
            transparency="white",
            size=provenance.pop("size", None) or pool(self._paths[:1].tolist()).shape[1],
            image_ids=image_ids,
            **provenance,
        )
        self._describe(Path("--images"), manifest)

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
