"""What stays the same throughout a run."""

from dataclasses import dataclass
from functools import cached_property

import torch

from cicbench.features.store import Features
from cicbench.models.batches import Batcher, Example, of_some_images
from cicbench.models.checkpoint import Checkpoint, Header, LearnedTask
from cicbench.models.decoder import Architecture, Decoder
from cicbench.models.decoders import decoder_class
from cicbench.models.decoders.lstm import Gates
from cicbench.models.settings import derived_seed
from cicbench.splits.benchmark import Benchmark, Task
from cicbench.training.settings import Settings


@dataclass(frozen=True)
class Setup:
    bench: Benchmark
    features: Features
    settings: Settings
    seed: int
    device: torch.device
    precision: str
    overfit: int | None = None
    """Train and validate on this many of the first task's training images."""
    run_id: str = ""

    @property
    def tasks(self) -> list[Task]:
        return list(self.bench)[: 1 if self.overfit else None]

    @cached_property
    def batcher(self) -> Batcher:
        kind = decoder_class(self.settings.decoder)
        return Batcher(self.bench, self.features, kind.reads, kind.predicts_start, self.device)

    @cached_property
    def _imported_sample(self) -> str | None:
        return self.features.imported_sample(self.bench)

    def training_examples(self, task: Task) -> list[Example]:
        if self.overfit:
            examples = self.batcher.examples(task, "train")
            return of_some_images(examples, self.overfit, derived_seed(self.seed, "overfit"))
        return self.batcher.examples(task, "train", self.settings.augment)

    def words_after(self, task: Task) -> list[str]:
        """Every word of this task and the earlier ones, by id."""
        learned = self.tasks[: task.index + 1]
        ids = {word: number for each in learned for word, number in each.vocabulary.items()}
        return sorted(ids, key=ids.__getitem__)

    def new_model(self, words: int) -> Decoder:
        settings = self.settings
        architecture = Architecture(
            decoder=settings.decoder,
            feature_size=self.features.manifest.size,
            embedding_size=settings.embedding_size,
            hidden_size=settings.hidden_size,
            cell_size=settings.cell_size,
            attention_size=settings.attention_size,
        )
        return decoder_class(settings.decoder)(architecture, words).to(self.device)

    def checkpoint(self, model: Decoder, task: Task, gates: dict[str, Gates]) -> Checkpoint:
        header = Header(
            benchmark=self.bench.name,
            fingerprint=self.bench.fingerprint,
            text=self.bench.recipe.text,
            tasks=[
                LearnedTask(each.name, list(each.vocabulary.values()), each.name in gates)
                for each in self.tasks[: task.index + 1]
            ],
            words=self.words_after(task),
            architecture=model.architecture,
            max_words=self.settings.max_words,
            features=self.features.provenance,
            imported_sample=self._imported_sample,
            run=self.run_id,
        )
        return Checkpoint(header, model, gates)
