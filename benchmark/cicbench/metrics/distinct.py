"""The share of distinct captions, which shows a model that repeats a few safe ones."""

from collections import Counter

from cicbench.metrics.metric import Hypotheses, Metric, References


class Distinct(Metric):
    """Captions are the same if their tokens are. The n images that share one count 1/n each."""

    key, name = "distinct", "distinct captions"

    def statistics(self, hypotheses: Hypotheses, references: References) -> list[float]:
        uses = Counter(hypotheses.tokens)
        return [1 / uses[tokens] for tokens in hypotheses.tokens]
