"""Writing a submission of caption files from a user's own training loop."""

from pathlib import Path
from typing import Any

from cicbench.captions.ids import exported_id
from cicbench.errors import CicbenchError
from cicbench.files import StrPath
from cicbench.parsing import convert
from cicbench.scoring.caption_matching import GivenCaptions, refuse
from cicbench.scoring.declaration import (
    DECLARATION_FILE,
    Declaration,
    check_placement,
    read_declaration,
)
from cicbench.scoring.stages import BEFORE, ScoredImages, stage_stem
from cicbench.splits.benchmark import Benchmark, Task, as_benchmark
from cicbench.splits.recipe import BEFORE_NAME
from cicbench.storage.formats import json_bytes, plain_values, toml_bytes
from cicbench.storage.outputs import add_file, output_folder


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
        self._images = ScoredImages(self._bench, split)
        fields = {"name": self.path.name, **declared, "fingerprint": self._bench.fingerprint}
        declaration = convert(plain_values(fields), Declaration, "SubmissionWriter")
        check_placement(declaration, "SubmissionWriter")
        text = toml_bytes(declaration)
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
        matched = self._images.read(predictions, origin, self._images.required_at(stage))
        refuse(matched.problems)
        records = [{"image_id": exported_id(k), "caption": v} for k, v in matched.by_image.items()]
        add_file(self.path, f"{stem}.json", json_bytes(records))

    def checkpoint_path(self, task: Task | str) -> Path:
        """Where to save that stage's model, as a file or a folder, for `evaluate --model`."""
        return self.path / self._stage(task)[1]

    def _stage(self, task: Task | str) -> tuple[int, str]:
        name = task if isinstance(task, str) else task.name
        return BEFORE if name == BEFORE_NAME else self._bench[name].index, stage_stem(name)
