"""An image-text-to-text model of transformers, scored as it is."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cicbench import hub
from cicbench.checkpoints.trained import decoding_name
from cicbench.devices import choose_device, choose_precision, report_device
from cicbench.errors import CicbenchError
from cicbench.features.encoders import CPU_BATCH
from cicbench.features.image_folders import paths_of
from cicbench.features.prompts import (
    VISION_LANGUAGE_MODEL,
    Prompter,
    as_captions,
    search_options,
)
from cicbench.io.images import open_image
from cicbench.io.parsing import convert
from cicbench.scoring.caption_input import match_captions, refuse
from cicbench.scoring.declaration import UNKNOWN, Declaration
from cicbench.scoring.measuring import Entry
from cicbench.scoring.options import Options
from cicbench.scoring.stages import BEFORE, SplitImages
from cicbench.ui.progress import progress_bar


def zero_shot_name(model: str) -> str:
    return f"{hub.short_name(model)}-zero-shot"


def zero_shot_entry(images: SplitImages, options: Options, name: str | None) -> Entry:
    """Caption each image once. The model learns nothing, so those captions are every stage's."""
    if not options.images:
        raise CicbenchError("--model needs the image files. Give --images.")
    paths = paths_of(images.bench, images.file_names, options.images)
    base = hub.pinned(str(options.model).removeprefix(hub.HF_PREFIX))
    device = choose_device(options.device)
    precision = choose_precision("auto", device)
    model = hub.load_weights(VISION_LANGUAGE_MODEL, base, precision).to(device)
    prompter = Prompter(base, options.prompt)
    fields = {
        "name": name or zero_shot_name(base),
        "encoder": hub.HF_PREFIX + hub.split_revision(base)[0],
        "images": options.images_are,
        "pretraining": UNKNOWN,
        "from_scratch": False,
        "decoding": decoding_name(options.beam),
        "parameters": model.num_parameters(),
        "parameters_per_task": 0,
        "task_identity": False,
        "old_data": False,
        "settings": {"base": base, "prompt": prompter.prompt, "precision": precision},
    }
    declaration = convert(fields, Declaration, "--name")

    report_device(f"Captioning with {hub.short_name(base)}", device, precision)
    texts: list[str] = []
    with progress_bar("Captioning", len(paths)) as bar:
        for start in range(0, len(paths), CPU_BATCH):
            texts += _captions(model, prompter, paths[start : start + CPU_BATCH], options.beam)
            bar.advance(len(texts) - start)
    written = zip(images.file_names, texts, strict=True)
    matched = match_captions(written, images.wanted, options.model)
    captions, problems = images.check(matched, images.required_at(BEFORE))
    refuse(problems)
    return Entry(
        name=declaration.name,
        source="checkpoints",
        stages=dict.fromkeys(range(BEFORE, len(images.bench)), captions),
        decoding=declaration.decoding,
        declaration=declaration,
        task_identity=False,
        limit=images.limit,
    )


def _captions(model: Any, prompter: Prompter, paths: Sequence[Path], beam: int) -> list[str]:
    images = list(map(open_image, paths))
    try:
        inputs = prompter.inputs(images).to(model.device, model.dtype)
        if model.config.model_type == "git" and prompter.text:  # it would take [SEP] as the end
            inputs = {"pixel_values": inputs.pixel_values, "input_ids": inputs.input_ids[:, :-1]}
        tokens = model.generate(**inputs, **search_options(beam))
    except ValueError as error:
        raise CicbenchError(
            f"{hub.short_name(model.name_or_path)} cannot take the prompt {prompter.prompt!r} "
            f"({error}). If it has no chat template, give --prompt as its model card writes it, "
            "such as 'USER: <image> Describe the image. ASSISTANT:'."
        ) from error
    # Most models repeat the prompt, and some change its special tokens as they do.
    (asked,) = as_captions(prompter.tokenizer, inputs.get("input_ids", tokens[:, :0])[:1])
    return [text.removeprefix(asked).strip() for text in as_captions(prompter.tokenizer, tokens)]
