"""SmolVLM on `mixed`: both of our routes, against a plain loop of transformers and peft."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from measure import isolated, seconds, whole_command

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
IMAGES = 4
RECIPE = f"""
name = "some-animals"
min_count = 1
caps = {{ train = {IMAGES}, val = 4, test = 1 }}
tasks = [{{ name = "animals", from = "flickr8k" }}]
"""


def run(data: Path, scratch: Path) -> None:
    import torch

    import cicbench
    from cicbench.devices import choose_precision

    precision, images = choose_precision("auto", torch.device("cpu")), data / "flickr8k"
    bench, features, recipe = scratch / "bench", scratch / "features", scratch / "recipe.toml"
    recipe.write_text(RECIPE)
    cicbench.build_benchmark(recipe, [images, data / "flickr30k"], out=bench)
    whole_command(
        "features",
        "features",
        bench,
        f"--images={images}",
        f"--out={features}",
        f"--encoder=hf:{MODEL}",
    )
    encoding, epoch, pixels, usual = (
        isolated(_timed, side, bench, features, images, precision)
        for side in (encode, train_from_tokens, train_from_pixels, train_plainly)
    )
    print(
        f"In {precision}, an image takes {encoding:.2f} s to encode and {epoch:.2f} s to train on. "
        f"The usual way takes {usual:.2f} s.\nOne epoch with the encoding: "
        f"{usual / (encoding + epoch):.1f}x\nEach further epoch: {usual / epoch:.1f}x\n"
        f"From pixels, an image takes {pixels:.2f} s: {usual / pixels:.1f}x"
    )
    chosen = [
        f"--decoder=hf:{MODEL}",
        f"--set=base_precision={precision}",
        f"--precision={precision}",
    ]
    whole_command(
        "train", "train", bench, f"--features={features}", f"--out={scratch}/run", *chosen
    )


def _timed(side: Callable[..., Callable[[], object]], *arguments: Any) -> float:
    import torch

    torch.set_num_threads(1)
    return seconds(side(*arguments)) / IMAGES


def _captions(bench: Path, images: Path) -> list[tuple[Path, str]]:
    import cicbench

    task = cicbench.load_benchmark(bench)[0]
    rows = task.captions("train")[["image_id", "text"]].merge(task.images("train"), on="image_id")
    return list(zip(cicbench.find_images(rows["file_name"], images), rows["text"], strict=True))


def encode(bench: Path, features: Path, images: Path, precision: str) -> Callable[[], object]:
    import cicbench

    encoder = cicbench.load_encoder(cicbench.Features(features).method, "cpu")
    paths = list(dict(_captions(bench, images)))
    return lambda: encoder.encode(paths, grid=True)


def train_from_tokens(
    bench: Path, features: Path, images: Path, precision: str
) -> Callable[[], object]:
    return _our_epoch(bench, features, None, precision)


def train_from_pixels(
    bench: Path, features: Path, images: Path, precision: str
) -> Callable[[], object]:
    return _our_epoch(bench, None, images, precision)


def _our_epoch(
    bench: Path, features: Path | None, images: Path | None, precision: str
) -> Callable[[], object]:
    import numpy as np

    from cicbench.models.pretrained import PretrainedModel
    from cicbench.training.context import prepare
    from cicbench.training.step import TrainingStep

    settings = {"decoder": f"hf:{MODEL}", "base_precision": precision}
    context = prepare(bench, features, images=images, settings=settings, device="cpu")
    model, learner = context.new_model(0).train(), context.config.learner
    step = TrainingStep(model, learner, context.config.settings, precision)
    examples = context.data.training_examples(0)
    assert isinstance(model, PretrainedModel)
    model.labels_of("A run makes its trial passes only once.")
    batches = context.data.batches(model, examples, np.random.default_rng(0))
    return lambda: [step(batch).detach() for batch in batches]


def train_plainly(
    bench: Path, features: Path, images: Path, precision: str
) -> Callable[[], object]:
    """The same LoRA and the same captions for each step, with the vision side frozen."""
    import peft
    import torch

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import plain_transformers

    base, processor = plain_transformers.load(MODEL)
    lora = peft.LoraConfig(r=8, lora_alpha=16, target_modules=r".*text_model.*_proj")
    model = peft.get_peft_model(base.to(getattr(torch, precision)), lora).train()
    optimizer = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], 1e-3)
    captions = _captions(bench, images)

    def epoch() -> None:
        for number, (path, text) in enumerate(captions, start=1):
            with torch.autocast("cpu", enabled=precision == "bfloat16"):
                loss, _ = plain_transformers.summed_loss(model, processor, path, text)
            loss.backward()
            if number % 20 == 0:
                optimizer.step()
                optimizer.zero_grad()

    return epoch
