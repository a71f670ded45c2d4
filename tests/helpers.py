"""Small inputs that the tests share."""

import csv
import json
import re
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch
from click.testing import CliRunner

import cicbench
from cicbench.cli.main import main
from cicbench.learners.registry import LEARNERS
from cicbench.metrics.metric import Hypotheses, References
from cicbench.metrics.pooling import statistics_of
from cicbench.metrics.registry import ALWAYS_SCORED, find_metrics
from cicbench.scoring.tracks import declared_placing
from cicbench.storage.formats import toml_bytes

ROOT = Path(__file__).parents[1]
LEARNERS_FROM_SCRATCH = [name for name, kind in LEARNERS.items() if not kind.needs_pretrained]
LITTLE_REPLAY = {"per_task": 24, "replay_batch_size": 8}  # for gfr, whose defaults suit real tasks
TINY = {
    "embedding_size": 16,
    "hidden_size": 32,
    "cell_size": 8,
    "attention_size": 8,
    "batch_size": 16,
    "learning_rate": 0.02,
    "epochs": 2,
    "max_words": 12,
}
REFERENCE_TRACK = {
    "encoder": "eyes",
    "from_scratch": True,
    "decoding": "greedy",
    "parameters": 100,
    "parameters_per_task": 0,
    "task_identity": True,
    "old_data": False,
    "isolates_parameters": True,
}
USUAL_METRICS = find_metrics(ALWAYS_SCORED)
TRANSFORMER = "baselines.transformer:Transformer"
ODD_NAMES = ["=SUM(A1)", "-x--y", "<script>", "a|b", "$x^$", "../x", "[b]", r'_5% & \n{#~"']
SAVED_FORMS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "Windows-1252": lambda text: text.encode("cp1252"),
}
PETS_RECIPE = """\
name = "pets"
dataset = "table"
min_count = 1

[[tasks]]
name = "cats"

[[tasks]]
name = "dogs"
"""
PETS = [
    ["image", "caption", "label", "split"],
    ["1.jpg", "A cat sits on a red mat.", "cats", "train"],
    ["1.jpg", "A cat, asleep by the piñata.", "cats", "train"],
    ["2.jpg", 'The cat says "hello" to a bird', "cats", "val"],
    ["3.jpg", "A cat sits on a blue chair", "cats", "test"],
    ["4.jpg", "A small cat plays with a ball", "cats", "test"],
    ["5.jpg", "A dog runs on the grass", "dogs", "train"],
    ["6.jpg", "A wet dog shakes at the café", "dogs", "val"],
    ["7.jpg", "A dog runs on the beach", "dogs", "test"],
    ["8.jpg", "Two dogs play in the snow", "dogs", "test"],
]


def refused(*phrases):
    """Expects our own error, with all of these in its message."""
    pattern = "".join(f"(?=.*{re.escape(str(phrase))})" for phrase in phrases)
    return pytest.raises(cicbench.CicbenchError, match=re.compile(pattern, re.DOTALL))


def cli(*arguments):
    """Runs a command. An error that would have been a traceback is raised."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_rows(path, rows, **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n", **dialect).writerows(rows)
    return path


def zipped(folder, path, inside=""):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, inside + file.relative_to(folder).as_posix())
    return path


def pets(folder, rows=PETS, recipe=PETS_RECIPE, **options):
    table = write_rows(folder / "pets.csv", rows)
    return cicbench.build_benchmark(write(folder / "pets.toml", recipe), table, **options)


def plan(folder, world, entries, **keys):
    data = {"bench": str(world / "bench"), "features": str(world / "features")}
    table = {"settings": TINY, "entries": entries} | ({} if "recipe" in keys else data) | keys
    return write(folder / "plan.toml", toml_bytes(table))


def skip_board_plots(monkeypatch):
    monkeypatch.setattr("cicbench.boards.board.draw_board_plots", lambda *_: {})


def run_jobs_in_this_process(monkeypatch):
    """Spare a sweep its slowest parts: each job's imports, and its boards' plots."""
    from cicbench.sweep import jobs

    def run_here(files, **_):
        for file in files:
            jobs.work(file)
            yield file, file.with_suffix(".log")

    monkeypatch.setattr("cicbench.sweep.run.run_locally", run_here)
    skip_board_plots(monkeypatch)


def first_references(bench, split="test"):
    captions = bench.captions(split).drop_duplicates("image_id")
    return dict(zip(captions["image_id"], captions["text"], strict=True))


def of_learned_tasks(captions, latest):
    """An entry that captions every task alike at every stage would not be ranked."""
    learned = list(latest.benchmark)[: latest.index + 1]
    return {key: captions[key] for task in learned for key in task.image_ids("test")}


def as_records(captions):
    return [{"image_id": image_id, "caption": text} for image_id, text in captions.items()]


def after_tasks(result):
    """Its captions without the stage before any task."""
    return result.captions.query("stage != 'before'").reset_index(drop=True)


def captions_of(result, stage, task):
    return result.captions.query(f"stage == '{stage}' and task == '{task}'")["text"].tolist()


def declared_track(result):
    """The track and its reason, but for the rule on image use, which barely trained models fail."""
    return declared_placing(result.declaration)


def weights(run, task="pointed"):
    return safetensors.torch.load_file(run / f"after-{task}.safetensors")


def same_weights(one, other, task="pointed"):
    first, second = weights(one, task), weights(other, task)
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def coco_oracle(references, hypotheses):
    """pycocoevalcap's scores, for lists of tokens."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    pair = as_coco_pair(references, hypotheses)
    bleu = Bleu(4).compute_score(*pair, verbose=0)[0]
    return {f"bleu{n}": score for n, score in enumerate(bleu, 1)} | {
        "rouge_l": Rouge().compute_score(*pair)[0],
        "cider": Cider().compute_score(*pair)[0],
    }


def statistics(references, hypotheses, *metrics):
    """Our statistics of each image, for lists of tokens."""
    given = Hypotheses(map(str, range(len(hypotheses))), map(" ".join, hypotheses), hypotheses)
    if not isinstance(references, References):
        references = References([map(" ".join, options) for options in references], references)
    return statistics_of(given, references, metrics or USUAL_METRICS)


def as_coco_pair(references, hypotheses):
    return (
        {i: [" ".join(tokens) for tokens in options] for i, options in enumerate(references)},
        {i: [" ".join(tokens)] for i, tokens in enumerate(hypotheses)},
    )
