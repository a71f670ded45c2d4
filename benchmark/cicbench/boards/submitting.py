"""The steps by which a board's reader adds an entry, with all that they need to follow them."""

import shlex
from typing import NamedTuple

from cicbench.metrics.registry import ALWAYS_EVALUATED
from cicbench.scoring.stages import stage_stem
from cicbench.splits.recipe import built_in_recipes
from cicbench.statistics.scores import Scores
from cicbench.storage.formats import toml_bytes


class Instruction(NamedTuple):
    text: str
    code: str = ""


def steps(scores: Scores) -> list[Instruction]:
    name = scores.common.benchmark
    recipe = name if name in built_in_recipes() else "RECIPE.toml"
    metrics = [
        each.code or key for key, each in scores.metrics.items() if key not in ALWAYS_EVALUATED
    ]
    options = [f"--metric {shlex.quote(metric)}" for metric in metrics]
    options += [f"--split {scores.common.split}"] * (scores.common.split != "test")
    rivals = [entry.declaration for entry in scores.entries if entry.placing.track == "reference"]
    declared = {
        "name": "mine",
        "seed": 0,
        "encoder": getattr(next(iter(rivals), None), "encoder", "resnet152.tv_in1k"),
        "images": getattr(next(iter(rivals), None), "images", "original"),
        "from_scratch": True,
        "decoding": "greedy",
        "task_identity": True,
        "old_data": False,
        "parameters": 2_000_000,
        "parameters_per_task": 0,
    }
    return [
        Instruction(
            "With cicbench installed and the dataset's annotations in the folder DATA, build the "
            "benchmark. It must print the fingerprint below.",
            f"cicbench split {recipe} --source DATA --out bench",
        ),
        Instruction(
            f"Train on one task after another. After each, caption the {scores.split} images of "
            "all the tasks so far, which bench/images.parquet lists. Save them in a folder “mine”, "
            f"in a file that is named for that task, such as {stage_stem(scores.tasks[0])}.json:",
            '[{"image_id": "42", "caption": "a dog runs"}]',
        ),
        Instruction(
            "Say what is true of your entry in mine/submission.toml. These values are those of the "
            "reference track. A run of “cicbench train” declares itself, and needs no captions: "
            "give it in the next step, with its --features.",
            toml_bytes(declared).decode().strip(),
        ),
        Instruction(
            "Score it, once for each seed. Three seeds are best.",
            " ".join(["cicbench evaluate bench mine", *options, "--compact --out mine-seed0"]),
        ),
        Instruction(
            "Send the result folders to whoever keeps this board. For cicbench's own boards, add "
            f"them under leaderboard/results/{name} in a clone, rebuild the board, and open a pull "
            "request.",
            f"make boards BOARDS={name}" if name in built_in_recipes() else "",
        ),
    ]
