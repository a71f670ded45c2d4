"""For a user's own training loop: scoring on the way, and writing a submission."""

from pathlib import Path
from typing import Any

from cicbench.errors import CicbenchError
from cicbench.features.image_folders import Folders
from cicbench.io.files import StrPath
from cicbench.io.formats import json_bytes, toml_bytes
from cicbench.io.ids import exported_id
from cicbench.io.outputs import add_file, output_folder
from cicbench.io.parsing import convert
from cicbench.metrics.calls import started
from cicbench.metrics.description import describe
from cicbench.metrics.meteor import with_meteor
from cicbench.metrics.metric import GivenMetrics
from cicbench.metrics.pooling import pool
from cicbench.metrics.registry import ALWAYS_SCORED, find_metrics
from cicbench.scoring.caption_input import GivenCaptions, read_stage, refuse
from cicbench.scoring.declaration import DECLARATION_FILE, Declaration, read_declaration
from cicbench.scoring.image_files import image_paths
from cicbench.scoring.scorer import scorer_of
from cicbench.scoring.signature import benchmark_signature, metric_fields
from cicbench.scoring.stages import SplitImages, stage_of, stage_stem
from cicbench.splits.benchmark import Benchmark, Task, as_benchmark


def score_task(
    task: Task,
    predictions: GivenCaptions,
    split: str = "val",
    *,
    metrics: GivenMetrics = (),
    images: Folders | None = None,
    meteor: bool = False,
) -> dict[str, Any]:
    """Score `{image id: caption}` for all of a task's images: each metric, and `signature`.

    `metrics`, `images` and `meteor` are as for `score`.
    """
    origin = f"The predictions for {task.name}"
    wanted = SplitImages(task.benchmark, split)
    captions, problems = wanted.check(read_stage(predictions, wanted.wanted, origin), [task.index])
    refuse(problems)
    scorer = scorer_of(task, split)
    chosen = find_metrics(with_meteor(metrics, meteor), ALWAYS_SCORED)
    paths = image_paths([task], split, chosen, images)
    with started(chosen):
        statistics = scorer.statistics([captions[key] for key in scorer.image_ids], chosen, paths)
        scores = pool(statistics, chosen)
    signature = benchmark_signature(task.benchmark, split, task=task.name)
    return {**scores, "signature": signature + metric_fields({m.key: describe(m) for m in chosen})}


class SubmissionWriter:
    """Writes a folder of caption files. The other keywords are those of submission.toml.

    `resume` keeps the stages of an earlier writer with the same declaration; `force` drops them.
    """

    def __init__(
        self,
        bench: Benchmark | StrPath,
        out: StrPath,
        *,
        split: str = "test",
        force: bool = False,
        resume: bool = False,
        **declared: Any,
    ):
        self.path = Path(out)
        self._bench = as_benchmark(bench)
        self._images = SplitImages(self._bench, split)
        fields = {"name": self.path.name, **declared, "fingerprint": self._bench.fingerprint}
        text = toml_bytes(convert(fields, Declaration, "SubmissionWriter"))
        earlier = read_declaration(self.path) if resume else None
        if earlier is None:
            with output_folder(out, "a submission", force=force) as folder:
                (folder / DECLARATION_FILE).write_bytes(text)
        elif toml_bytes(earlier) != text:
            raise CicbenchError(
                f"Cannot resume {out}: its {DECLARATION_FILE} declares something else. Repeat "
                "that, or start anew with force=True."
            )

    def add(self, task: Task | str, predictions: GivenCaptions) -> None:
        """Check and store the captions written after learning `task`.

        They cover every image of this task and the earlier ones; later tasks are optional. With
        "before" in place of a task, they are the untrained model's, and cover every task.
        """
        stage, stem = self._stage(task)
        origin = f"The predictions {stem.replace('-', ' ', 1)}"
        captions, problems = self._images.check(
            read_stage(predictions, self._images.wanted, origin), self._images.required_at(stage)
        )
        refuse(problems)
        records = [
            {"image_id": exported_id(key), "caption": text} for key, text in captions.items()
        ]
        add_file(self.path, f"{stem}.json", json_bytes(records))

    def checkpoint_path(self, task: Task | str) -> Path:
        """Where to save that stage's model, as a file or a folder, for `evaluate --model`."""
        return self.path / self._stage(task)[1]

    def _stage(self, task: Task | str) -> tuple[int, str]:
        name = task if isinstance(task, str) else task.name
        return stage_of(self._bench, name), stage_stem(name)
