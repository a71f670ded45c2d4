"""Pooled features that were made elsewhere: a user's own, or those that cicbench publishes."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cicbench.captions.ids import IdMatcher
from cicbench.errors import CicbenchError, counted, first_clash, missing_extra, some, unknown
from cicbench.features.origins import origins_in, write_origins
from cicbench.features.store import MANIFEST, FeaturesManifest
from cicbench.files import StrPath
from cicbench.parsing import convert
from cicbench.splits.benchmark import Benchmark, as_benchmark
from cicbench.storage.formats import json_bytes, read_toml
from cicbench.storage.outputs import output_folder

_PUBLISHED = "published:"
_PUBLISHED_FOLDER = Path(__file__).with_name("published")


def import_features(
    bench: Benchmark | StrPath,
    file: StrPath,
    out: StrPath,
    *,
    encoder: str | None = None,
    images_are: str = "original",
    force: bool = False,
) -> Path:
    """Make a FEATURES folder from a file with the arrays `image_ids` and `features`, row for row.

    `encoder` names what made them. Rows of other images are ignored. `file` may also be
    `published:flickr8k-topics`, which comes with cicbench and has its own `encoder` and
    `images_are`.
    """
    bench, published = as_benchmark(bench), published_file(file)
    if not (published or encoder):
        raise CicbenchError("--import needs --encoder, to name what made the features.")
    written_ids, features = _read(published or Path(file))
    if features.ndim != 2 or features.dtype.kind != "f" or written_ids.shape != features.shape[:1]:
        raise CicbenchError(
            f"{file}: image_ids has the shape {written_ids.shape}, and features {features.shape} "
            f"of {features.dtype}. Give one row of floating-point numbers for each id."
        )
    rows = _rows(bench, written_ids, file)
    with np.errstate(over="ignore"):
        pooled = features[list(rows.values())].astype(np.float32)
    if broken := np.array(list(rows))[~np.isfinite(pooled).all(axis=1)].tolist():
        raise CicbenchError(f"{file} holds NaN or infinity for the images {some(broken)}.")
    if published:
        provenance = read_toml(published.with_suffix(".toml"))
    else:
        provenance = {
            "encoder": encoder,
            "transform": None,
            "precision": features.dtype.name,
            "images": images_are,
        }
    content = {
        "dataset": bench.recipe.image_collection,
        "size": pooled.shape[1],
        "image_ids": list(rows),
    }
    manifest = convert(provenance | content, FeaturesManifest, file)
    with output_folder(out, "features", force=force) as folder:
        np.save(folder / "pooled.npy", pooled)
        (folder / MANIFEST).write_bytes(json_bytes(manifest))
        write_origins(folder, origins_in(bench), bench.name)
    return Path(out)


def is_published(name: object) -> bool:
    return str(name).startswith(_PUBLISHED)


def published_file(name: StrPath) -> Path | None:
    if not is_published(name):
        return None
    files = {_PUBLISHED + path.stem: path for path in _PUBLISHED_FOLDER.glob("*.npz")}
    if str(name) not in files:
        raise unknown("set of features called", str(name), files)
    return files[str(name)]


def _read(path: Path) -> list[NDArray[Any]]:
    try:
        if path.suffix.lower() in (".h5", ".hdf5", ".hdf"):
            import h5py

            arrays = h5py.File(path)
        else:
            arrays = np.lib.npyio.NpzFile(path.open("rb"), own_fid=True, allow_pickle=False)
        with arrays:
            return [np.asarray(arrays[key]) for key in ("image_ids", "features")]
    except ImportError as error:
        raise missing_extra("HDF5", "hdf5") from error
    except (OSError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise CicbenchError(
            f"Cannot read {path}: {error}. Give an .npz or .h5 file with the arrays image_ids and "
            "features, of numbers or strings; cicbench never unpickles Python objects."
        ) from error


def _rows(bench: Benchmark, written_ids: NDArray[Any], file: StrPath) -> dict[str, int]:
    matcher = IdMatcher(bench.file_names)
    image_ids = (
        matcher.find(written.decode(errors="replace") if isinstance(written, bytes) else written)
        for written in written_ids.tolist()
    )
    found = [(image_id, row) for row, image_id in enumerate(image_ids) if image_id is not None]
    if clash := first_clash(found):
        image_id, one, other = clash
        raise CicbenchError(f"{file}: rows {one} and {other} are both image {image_id}.")
    rows = dict(found)
    if absent := sorted(bench.file_names.keys() - rows.keys()):
        raise CicbenchError(f"{file} lacks {counted(len(absent), 'image')}: {some(absent)}.")
    return dict(sorted(rows.items()))
