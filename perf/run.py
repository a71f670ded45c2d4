"""Run each benchmark beside its peer, on Linux: `python perf/run.py [NAME]...`

CICBENCH_TEST_DATA names the folder of real data. docs/speed.md gives the method and the figures.
"""

import importlib
import os
import sys
import tempfile
from pathlib import Path

NAMES = (
    *("splitting", "scoring", "training", "decoding", "small_run", "encoding"),
    *("pretrained", "same_captions", "scaling", "reporting", "commands"),
)

if __name__ == "__main__":
    chosen = sys.argv[1:] or NAMES
    if "CICBENCH_TEST_DATA" not in os.environ or not set(chosen) <= set(NAMES):
        sys.exit(f"{__doc__}\nThe names are: {', '.join(NAMES)}.")
    for name in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            importlib.import_module(name).run(Path(os.environ["CICBENCH_TEST_DATA"]), Path(scratch))
