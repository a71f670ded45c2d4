"""A pretrained image-text-to-text model of transformers as a submission, with no training."""

from collections.abc import Iterator
from typing import Any

from cicbench import hub
from cicbench.checkpoints.trained import decoding_name
from cicbench.code_digests import listed_digests
from cicbench.devices import choose_device, choose_precision, report_device, without_tf32
from cicbench.errors import if_memory_runs_out
from cicbench.features.encoders import CPU_BATCH
from cicbench.features.image_folders import file_digest, repeated_files
from cicbench.features.origins import image_digests
from cicbench.features.prompts import VISION_LANGUAGE_MODEL, Prompter, search_options
from cicbench.images import open_image
from cicbench.parsing import convert
from cicbench.scoring.declaration import UNKNOWN, Declaration
from cicbench.scoring.run_source import FEWER_AT_ONCE
from cicbench.scoring.stages import BEFORE, ScoredImages
from cicbench.scoring.submission import Options, Submission


def from_pretrained(scored: ScoredImages, options: Options) -> Submission:
    """The model has no task identity and learns nothing, so all stages share its captions."""
    model, paths = str(options.model), scored.paths(options.images)
    base, device = hub.pinned(model.removeprefix(hub.HF_PREFIX)), choose_device(options.device)
    precision = choose_precision("auto", device)
    loaded = hub.load_weights(VISION_LANGUAGE_MODEL, base, precision).to(device)
    prompter = Prompter(base, options.prompt)
    contents = {image_id: file_digest(path) for image_id, path in paths.items()}
    fields: dict[str, Any] = {
        "name": zero_shot_name(base),
        "encoder": hub.encoder_name(base),
        "images": options.images_are,
        "pretraining": UNKNOWN,
        "from_scratch": False,
        "decoding": decoding_name(options.beam),
        "parameters": loaded.num_parameters(),
        "parameters_per_task": 0,
        "task_identity": False,
        "old_data": False,
        "settings": {"base": base, "prompt": prompter.prompt, "precision": precision},
        "digests": {"base": hub.file_digests(base)}
        | image_digests({scored.split: scored.ids}, contents),
    }
    if files := listed_digests(options.files):
        fields["digests"]["files"], fields["settings"]["files"] = files, list(files)

    def captions() -> Iterator[tuple[str, str]]:
        report_device(f"Captioning with {hub.short_name(base)}", device, precision)
        for start in range(0, len(paths), size := options.batch_size or CPU_BATCH):
            image_ids = scored.ids[start : start + size]
            with without_tf32(), if_memory_runs_out("Captioning", FEWER_AT_ONCE):
                images = [open_image(paths[image_id]) for image_id in image_ids]
                texts = prompter.captions(loaded, images, **search_options(options.beam))
            yield from zip(image_ids, texts, strict=True)

    repeated = repeated_files(scored.bench, scored.split, options.images or ())
    return Submission(
        origin=model,
        images=scored,
        source="checkpoints",
        declaration=convert(fields, Declaration, model),
        repeated_images=len(paths.keys() & repeated),
        models=dict.fromkeys(range(BEFORE, len(scored.bench)), captions),
    )


def zero_shot_name(model: str) -> str:
    return f"{hub.short_name(model)}-zero-shot"
