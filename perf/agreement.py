"""Each metric's agreement with people on Flickr8k-Expert (Hodosh, Young and Hockenmaier, 2013).

    python perf/agreement.py ExpertAnnotations.txt Flickr8k.token.txt [--metric NAME]...

It prints Kendall's τ-c between a metric's score of one caption and an expert's rating of it.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.stats import kendalltau

from cicbench import Hypotheses, References, find_images
from cicbench.metrics.pooling import pooled, started, statistics_of
from cicbench.metrics.registry import ALWAYS_SCORED, find_metrics, needs_images
from cicbench.text.protocols import TextProtocol


def agreement(
    ratings_file: Path, token_file: Path, metrics: Sequence[str] = (), images: Path | None = None
) -> tuple[dict[str, float], int]:
    """Give each metric's τ-c, and the number of ratings."""
    texts = dict(line.split("\t") for line in token_file.read_text("utf-8").splitlines())
    of_image = defaultdict(list)
    for caption_id, text in texts.items():
        of_image[caption_id.partition("#")[0]].append(text)
    rows = [line.split("\t") for line in ratings_file.read_text("utf-8").splitlines()]
    # A caption that is one of its image's own references would match itself.
    rows = [row for row in rows if texts[row[1]] not in of_image[row[0]]]
    names, captions = [row[0] for row in rows], [texts[row[1]] for row in rows]
    ratings = np.array([row[2:] for row in rows], dtype=int)

    chosen, tokenize = find_metrics(metrics, ALWAYS_SCORED), TextProtocol().tokenize
    paths = find_images(names, images) if needs_images(chosen, images) and images else []
    hypotheses = Hypotheses(names, captions, map(tokenize, captions), paths)
    references = References(
        (of_image[name] for name in names), (map(tokenize, of_image[name]) for name in names)
    )
    with started(chosen):
        statistics = statistics_of(hypotheses, references, chosen)
        # Each caption is scored as a corpus of one image, and counts once for each of its ratings.
        scores = {m.key: pooled(m, statistics, 1).repeat(ratings.shape[1]) for m in chosen}
    taus = {key: kendalltau(each, ratings.ravel(), variant="c")[0] for key, each in scores.items()}
    return taus, ratings.size


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("ratings_file", type=Path)
    parser.add_argument("token_file", type=Path)
    parser.add_argument("--metric", dest="metrics", action="append", default=[])
    parser.add_argument("--images", type=Path, help="for a metric that needs them")
    found, count = agreement(**vars(parser.parse_args()))
    print(f"Kendall's τ-c over {count:,} ratings")
    for key, tau in found.items():
        print(f"{key:12} {tau:.4f}")
