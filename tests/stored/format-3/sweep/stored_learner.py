from dataclasses import dataclass

import stored_helper

import cicbench


class Shrinking(cicbench.Learner):
    @dataclass
    class Settings:
        factor: float = 1.0
        dropout: float = 0.5

    def start_task(self, model, lesson):
        for weights in model.parameters():
            weights.data *= self.settings.factor * stored_helper.SCALE
