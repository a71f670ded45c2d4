"""A checkpoint to an adapter that peft loads."""

from pathlib import Path

from cicbench.checkpoints.trained import open_checkpoint
from cicbench.errors import CicbenchError, some
from cicbench.files import StrPath
from cicbench.models.pretrained import PretrainedModel
from cicbench.storage.outputs import output_folder


def export_adapter(
    checkpoint: StrPath,
    out: StrPath,
    *,
    task: str | None = None,
    trust_code: bool = False,
    force: bool = False,
) -> Path:
    """Write what a pretrained model has learned, for `peft.PeftModel.from_pretrained` to load.

    If the learner keeps an adapter for each task, `task` names the one to write.
    """
    trained = open_checkpoint(checkpoint, "cpu", trust_code)
    names = trained.header.task_names
    if task is None and trained.needs_task and len(names) > 1:
        raise CicbenchError(
            f"{checkpoint} has an adapter for each task. Choose one with --task: {some(names, 25)}."
        )
    model = trained.model_for(trained.task_index(task or names[-1]))
    if not isinstance(model, PretrainedModel) or model.has_extra_parts:
        raise CicbenchError(
            f"{checkpoint} is not a pretrained model with LoRA alone, so peft could not load it. "
            "Caption with it through `cicbench caption` or cicbench.load_captioner."
        )
    with output_folder(out, "an adapter", force=force) as folder:
        model.export(folder)
    return Path(out)
