"""A submission to a RESULT, in four steps: open it, caption, score, write."""

import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from cicbench.errors import CicbenchError, some
from cicbench.features.image_folders import Folders
from cicbench.files import StrPath
from cicbench.hub import HF_PREFIX
from cicbench.metrics.metric import GivenMetrics, Metric
from cicbench.metrics.pooling import started
from cicbench.metrics.registry import ALWAYS_EVALUATED, find_metrics
from cicbench.notices import notice
from cicbench.scoring.caption_matching import refuse
from cicbench.scoring.declaration import DECLARATION_FILE, NO_TASK_SUFFIX
from cicbench.scoring.published import one_result
from cicbench.scoring.result import Result
from cicbench.scoring.result_files import RECORD_FILE, load_result, write_result
from cicbench.scoring.score_submission import result_of, statistics_table
from cicbench.scoring.stage_checks import check_not_one_model, check_not_swapped
from cicbench.scoring.stages import ScoredImages, has_task_stages, stage_files, stage_name
from cicbench.scoring.submission import (
    Factory,
    Options,
    Submission,
    add_caption_files,
    from_floor,
    from_folder,
    from_result,
)
from cicbench.splits.benchmark import Benchmark, as_benchmark
from cicbench.storage.outputs import output_folder


def evaluate(
    bench: Benchmark | StrPath,
    submission: StrPath | None = None,
    out: StrPath | None = None,
    *,
    features: StrPath | None = None,
    model: str | Factory | None = None,
    images: Folders | None = None,
    name: str | None = None,
    split: str | None = None,
    metrics: GivenMetrics = (),
    task_identity: bool = True,
    beam: int = 1,
    batch_size: int | None = None,
    trust_code: bool = False,
    allow_changed_code: bool = False,
    id_key: str | None = None,
    caption_key: str | None = None,
    prompt: str | None = None,
    images_are: str = "original",
    files: Sequence[StrPath] = (),
    limit: int | None = None,
    device: str = "auto",
    compact: bool = False,
    force: bool = False,
) -> Result:
    """Score a submission on the test split, or on `split`, and write the RESULT `out` if given.

    `submission` is a folder of caption files; or a RUN or one checkpoint, with the `features` or
    the `images` that it was trained on; or a folder of your own checkpoints, with the factory
    `model` and the folder of `images`. With `task_identity=False`, the model is not told the
    images' task. A pretrained model writes `batch_size` captions at once. `beam` is the width of
    the search with cicbench's checkpoints, and `trust_code` lets them import the outside decoder or
    learner that they name. If that has been edited since training, it needs `allow_changed_code`,
    and the result records both versions. `id_key` and `caption_key` name unusual keys of caption
    files.

    With no `submission`, `model="hf:MODEL"` scores a pretrained model untrained, on `images`. It
    is asked `prompt`, and `images_are` declares what was done to the image files. `files` lists any
    others that its scores depend on. `limit` scores only that many images of each task, for a quick
    look that cannot go on a board.

    BLEU, ROUGE-L, CIDEr, image use and the share of distinct captions are always scored.
    `metrics` adds others, as for `score`. `submission` may also be a RESULT, whose captions are
    then scored again, on its own split. It keeps its other metrics. A `compact` result has the same
    scores in far less room, since it keeps only the statistics that they need.
    """
    options, chosen = Options.among(locals()), find_metrics(metrics, ALWAYS_EVALUATED)
    opened = _open(as_benchmark(bench), submission, options)
    if name:
        opened.declare(name=name)
    if compact and len(opened.images.bench) - 1 not in opened.stages:
        raise CicbenchError(f"{submission} lacks the last stage, so leave out --compact.")
    opened.compact |= compact
    return _score(opened, chosen, images, out, force)


def evaluate_floor(
    bench: Benchmark | StrPath,
    out: StrPath | None = None,
    *,
    split: str | None = None,
    metrics: GivenMetrics = (),
    images: Folders | None = None,
    force: bool = False,
) -> Result:
    """Score the image-blind floor as an entry. It needs no features, and no model."""
    chosen = find_metrics(metrics, ALWAYS_EVALUATED)
    floor = from_floor(ScoredImages(as_benchmark(bench), split))
    return _score(floor, chosen, images, out, force)


def check_submission(bench: Benchmark | StrPath, submission: StrPath, **options: Any) -> list[str]:
    """Raise one error that lists every problem, or return the stages found. No model is run.

    The options are those of `evaluate` that say how to open a submission, such as `split`.
    """
    inspect.signature(evaluate).bind(bench, **options)  # a misspelt option is a TypeError
    if _is_result(one_result(submission)):
        raise CicbenchError(
            f"{submission} is a result, not a submission. Check it with `leaderboard --verify`."
        )
    opened = _open(as_benchmark(bench), submission, Options.among(options))
    return [stage_name(opened.images.bench, stage) for stage in opened.stages]


def _open(bench: Benchmark, given: StrPath | None, options: Options) -> Submission:
    """Open any kind of submission, and run every check that needs no captioning."""
    path, model = one_result(given) if given else None, options.model
    is_pretrained = isinstance(model, str) and model.startswith(HF_PREFIX)
    if path and is_pretrained:
        raise CicbenchError(
            f"--model {model} scores that model untrained, so leave {path} out. To score a "
            "run of it, give --features in place of --model."
        )
    if path and options.prompt:
        raise CicbenchError("--prompt cannot change this submission's captions. Leave it out.")
    if path and _is_result(path):
        stored = load_result(path)
        if options.split not in (None, stored.split):
            raise CicbenchError(f"{path} has only {stored.split} captions. Leave out --split.")
        submission = from_result(stored, path, ScoredImages(bench, stored.split, stored.limit))
    elif path:
        submission = _open_stages(path, ScoredImages(bench, options.split, options.limit), options)
    elif is_pretrained:
        from cicbench.scoring.pretrained_source import from_pretrained  # it imports torch

        submission = from_pretrained(ScoredImages(bench, options.split, options.limit), options)
    else:
        raise CicbenchError("Give a submission, or a pretrained model as --model hf:MODEL.")

    # Ignoring one of these would score other captions than the user asked for.
    if options.beam != 1 and not submission.models:
        raise CicbenchError("--beam cannot change this submission's captions. Leave it out.")
    if submission.has_task_identity and not options.task_identity:
        raise CicbenchError(
            f"--no-task-identity cannot change the caption files in {path}. Evaluate their model "
            f"or, if it was not told the task, put task_identity = false in {DECLARATION_FILE}."
        )
    return submission


def _open_stages(path: Path, scored: ScoredImages, options: Options) -> Submission:
    """Open a folder's caption files or its checkpoints, and report all their problems at once."""
    captions, models = stage_files(path)
    if not (captions or models):
        raise CicbenchError(
            f"{path} {'holds no stage' if path.exists() else 'does not exist'}. Give a folder with "
            f"a file for each task, such as after-{scored.bench[0].name}.json or .safetensors."
        )
    wants_captions = has_task_stages(captions) and not options.features
    is_captions = not options.model and (wants_captions or not has_task_stages(models))
    submission = from_folder(path, scored, "captions" if is_captions else "checkpoints")
    has_weights = has_task_stages([each for each in models if each.suffix == ".safetensors"])
    if is_captions and has_weights and submission.declaration.trained_by_cicbench:
        raise CicbenchError(
            f"{path} is a RUN, but also holds caption files such as {captions[-1].name}. Give "
            "--features to score its checkpoints, or move those files to a folder of their own."
        )
    if not options.model and (skipped := models if is_captions else captions):
        names = some(each.name for each in skipped)
        notice(f"{path}: taking the {submission.source}, and passing over {names}.")
    with submission.problems.collecting():
        if is_captions:
            add_caption_files(submission, captions, options)
        else:
            from cicbench.scoring import factory_source, run_source  # they import torch

            source = factory_source if options.model else run_source
            _name_after_decoding(submission, options)
            source.add_checkpoints(submission, path, options)
    refuse(dict.fromkeys(submission.problems.found))
    check_not_one_model(submission)
    if absent := [task.name for task in scored.bench if task.index not in submission.stages]:
        notice(f"{path} has no stage after {some(absent)}, so it cannot be ranked.")
    elif not submission.is_declared:
        notice(f"{path} has no {DECLARATION_FILE}, so it cannot be ranked.")
    return submission


def _name_after_decoding(submission: Submission, options: Options) -> None:
    if submission.has_task_identity and not options.task_identity:
        submission.declare(name=submission.declaration.name + NO_TASK_SUFFIX, task_identity=False)
    if options.beam > 1:
        submission.declare(name=f"{submission.declaration.name}-beam{options.beam}")


def _is_result(path: Path) -> bool:
    """A user's folder of captions may hold a result.json of their own."""
    return (path / RECORD_FILE).is_file() and not any(stage_files(path))


def _score(
    submission: Submission,
    metrics: list[Metric],
    images: Folders | None,
    out: StrPath | None,
    force: bool,
) -> Result:
    """Check the images, the output folder and the metrics first, since captioning is slow."""
    image_paths = submission.images.paths_for(metrics, images)
    output = output_folder(out, "a result", force=force) if out else nullcontext()
    with output as folder, started(metrics):
        if submission.models:
            submission.caption()
        statistics = statistics_table(submission, metrics, image_paths)
        result = result_of(submission, metrics, statistics, image_paths)
        if not submission.stages_are_certain:
            check_not_swapped(submission, result, statistics)
        if folder:
            write_result(result, folder)
    return result
