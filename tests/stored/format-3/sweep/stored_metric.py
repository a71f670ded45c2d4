import cicbench


class Short(cicbench.Metric):
    key = "short"

    def __init__(self, limit=5):
        self.limit = limit

    def statistics(self, hypotheses, references):
        return [len(tokens) < self.limit for tokens in hypotheses.tokens]
