"""Downloading the annotations that need no login."""

import sys
from pathlib import Path

import pooch

from cicbench.errors import CicbenchError
from cicbench.storage.outputs import cache_folder

_COCO = "http://images.cocodataset.org/annotations"
_ENTITIES = "https://github.com/BryanPlummer/flickr30k_entities/raw/master"
_KARPATHY = "https://github.com/kelvinxu/arctic-captions/raw/master/splits"

REMOTES: dict[str, dict[str, str | None]] = {
    "coco": {
        f"{_COCO}/annotations_trainval2014.zip": (
            "031296bbc80c45a1d1f76bf9a90ead27e94e99ec629208449507a4917a3bf009"
        )
    },
    "flickr30k": {
        # The zip has no published digest. Its CRCs, and then the recipe's digests, check it.
        f"{_ENTITIES}/annotations.zip": None,
        f"{_ENTITIES}/train.txt": (
            "7fac836ec29afdbda7396fe5473c4156908d60d248cae75892f5a94f08016516"
        ),
        f"{_ENTITIES}/val.txt": "764e1d2b2bae38bde75f8edda435a7ad20d404e83b77233934844f6a7dbccd9a",
        f"{_ENTITIES}/test.txt": "58c576ebf3af64f346cc3e2ede7eb66523ab172b45c8b42414daa9f2914047e1",
    },
    "karpathy": {
        f"{_KARPATHY}/coco_val.txt": (
            "25aba60d65fc028ed449a2ae09b26fdcc35cc5026c225c4247ff7ec592157d1e"
        ),
        f"{_KARPATHY}/coco_test.txt": (
            "2f45dd9536f0ed2d1b46fe8bc90fc9cae498bf191a5b9717738e3542dceabcbf"
        ),
    },
}
"""The SHA-256 of each URL, by dataset."""


def download(name: str) -> Path:
    """Download one of REMOTES unless it is in the cache, and return its folder."""
    folder = cache_folder() / name
    pooch.get_logger().setLevel("WARNING")
    for url, sha256 in REMOTES[name].items():
        file_name = url.rpartition("/")[2]
        remote = pooch.Pooch(
            folder, url.removesuffix(file_name), {file_name: sha256}, retry_if_failed=3
        )
        try:
            remote.fetch(file_name, progressbar=sys.stderr.isatty())
        except (OSError, ValueError) as error:  # the network's errors, and a wrong digest
            raise CicbenchError(
                f"Cannot download {url}: {error}\n"
                "Run the same command again: finished files are kept. Or download it yourself, "
                "and give it with --source."
            ) from error
    return folder
