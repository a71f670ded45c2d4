"""A benchmark's image files in the place of stored features, for a model that reads pixels."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from cicbench.errors import CicbenchError, Problems
from cicbench.features.image_folders import Folders, file_digest, paths_of, repeated_files
from cicbench.features.origins import Origin, origins_in
from cicbench.features.store import Features, FeaturesManifest, Kind
from cicbench.images import decode_image
from cicbench.splits.benchmark import Benchmark
from cicbench.storage.formats import json_bytes
from cicbench.ui.progress import progress_bar

PIXELS = "pixels"
"""What such a run records as its features' `transform`."""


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
            transform=PIXELS,
            transparency="white",
            size=provenance.pop("size", None) or pool(self._paths[:1].tolist()).shape[1],
            image_ids=image_ids,
            **provenance,
        )
        self._describe(Path("--images"), manifest)

    @cached_property
    def origins(self) -> dict[str, Origin]:
        """Every image is decoded once here, so that a broken one cannot stop a run midway."""
        origins, problems = origins_in(self._bench), Problems()

        def read(key: str, path: Path) -> None:
            with problems.collecting():
                on_white = decode_image(path).on_white
                origins[key] = origins[key]._replace(content=file_digest(path), on_white=on_white)

        image_ids = self.manifest.image_ids
        with ThreadPoolExecutor() as pool, progress_bar("Reading images", len(image_ids)) as bar:
            for _ in pool.map(read, image_ids, self._paths):
                bar.advance()
        if problems.found:
            raise CicbenchError("\n".join(sorted(problems.found)))
        return {key: origins[key] for key in image_ids}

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
