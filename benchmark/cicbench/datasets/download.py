"""Fetching the annotations that can be had without a login."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import pooch

from cicbench.errors import CicbenchError
from cicbench.storage.outputs import cache_folder
from cicbench.ui.progress import Bar, progress_bar

_ENTITIES = "https://github.com/BryanPlummer/flickr30k_entities/raw/master"
_KARPATHY = "https://github.com/kelvinxu/arctic-captions/raw/master/splits"


@dataclass(frozen=True)
class Remote:
    url: str
    sha256: str | None


REMOTES = {
    "coco": [
        Remote(
            "http://images.cocodataset.org/annotations/annotations_trainval2014.zip",
            "031296bbc80c45a1d1f76bf9a90ead27e94e99ec629208449507a4917a3bf009",
        )
    ],
    "flickr30k": [
        # The zip has no published digest. Its CRCs, and then the recipe's digests, check it.
        Remote(f"{_ENTITIES}/annotations.zip", None),
        Remote(
            f"{_ENTITIES}/train.txt",
            "7fac836ec29afdbda7396fe5473c4156908d60d248cae75892f5a94f08016516",
        ),
        Remote(
            f"{_ENTITIES}/val.txt",
            "764e1d2b2bae38bde75f8edda435a7ad20d404e83b77233934844f6a7dbccd9a",
        ),
        Remote(
            f"{_ENTITIES}/test.txt",
            "58c576ebf3af64f346cc3e2ede7eb66523ab172b45c8b42414daa9f2914047e1",
        ),
    ],
    "karpathy": [
        Remote(
            f"{_KARPATHY}/coco_val.txt",
            "25aba60d65fc028ed449a2ae09b26fdcc35cc5026c225c4247ff7ec592157d1e",
        ),
        Remote(
            f"{_KARPATHY}/coco_test.txt",
            "2f45dd9536f0ed2d1b46fe8bc90fc9cae498bf191a5b9717738e3542dceabcbf",
        ),
    ],
}


def download(name: str) -> Path:
    """Fetch one of REMOTES unless it is in the cache, and give its folder."""
    folder = cache_folder() / name
    pooch.get_logger().setLevel("WARNING")
    for remote in REMOTES[name]:
        file_name = remote.url.rpartition("/")[2]
        with progress_bar(f"Downloading {file_name}", None) as bar:
            downloader = pooch.HTTPDownloader(progressbar=_PoochBar(bar), chunk_size=2**16)
            try:
                pooch.retrieve(remote.url, remote.sha256, file_name, folder, _check_zip, downloader)
            except (OSError, ValueError) as error:  # the network's errors, and a wrong digest
                raise CicbenchError(
                    f"Cannot download {remote.url}: {error}\n"
                    "Try again, or fetch it yourself and give it with --source."
                ) from error
    return folder


def _check_zip(path: str, action: str, _: object) -> None:
    """With no digest to check, an error page would otherwise stay in the cache for good."""
    if path.endswith(".zip") and not zipfile.is_zipfile(path):
        Path(path).unlink()
        raise ValueError("what came is not a whole zip")


@dataclass
class _PoochBar:
    """Our bar, with the methods that pooch calls."""

    bar: Bar
    total: int = 0

    def update(self, size: int) -> None:
        if self.total:
            self.bar.resize(self.total)
        self.bar.advance(size)

    def reset(self) -> None:
        pass

    def close(self) -> None:
        pass
