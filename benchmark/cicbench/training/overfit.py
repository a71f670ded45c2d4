"""The sanity check: a working model learns a few images by heart."""

import math
from collections import Counter
from collections.abc import Sequence

from cicbench.models.batches import Example

OVERFIT_SETTINGS = {"batch_size": 15, "epochs": 300, "learning_rate": 1e-3, "augment": False}


def least_loss(examples: Sequence[Example], tokens: int) -> float:
    """The lowest mean cross-entropy that any model can have on the `tokens` of these examples.

    An image has several captions, and nothing tells the model which one is meant.
    """
    images = Counter(example.image_id for example in examples)
    captions = Counter((example.image_id, example.tokens.tobytes()) for example in examples)
    surprise = sum(n * math.log(images[image_id] / n) for (image_id, _), n in captions.items())
    return surprise / tokens
