"""A submission to a RESULT, in four steps: open it, caption, score, write."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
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
from cicbench.scoring.declaration import read_declaration
from cicbench.scoring.published import one_result
from cicbench.scoring.result import RECORD_FILE, Result, load_result, write_result
from cicbench.scoring.score_submission import result_of, statistics_table
from cicbench.scoring.stage_checks import check_not_one_model, check_not_swapped
from cicbench.scoring.stages import ScoredImages, stage_files, stage_name
from cicbench.scoring.submission import (
    Factory,
    Submission,
    captions_and_models,
    from_caption_files,
    from_floor,
    from_result,
    has_task_stages,
    report_unranked,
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
    chosen = find_metrics(metrics, ALWAYS_EVALUATED)
    options = {
        "features": features,
        "model": model,
        "images": images,
        "task_identity": task_identity,
        "beam": beam,
        "batch_size": batch_size,
        "trust_code": trust_code,
        "allow_changed_code": allow_changed_code,
        "id_key": id_key,
        "caption_key": caption_key,
        "prompt": prompt,
        "images_are": images_are,
        "files": files,
        "device": device,
    }
    source = _source_of(as_benchmark(bench), submission, split, limit, options)
    opened = _open(source, options)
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
    floor = from_floor(ScoredImages(as_benchmark(bench), split or "test"))
    return _score(floor, chosen, images, out, force)


def check_submission(
    bench: Benchmark | StrPath,
    submission: StrPath,
    *,
    split: str | None = None,
    limit: int | None = None,
    **options: Any,
) -> list[str]:
    """Raise one error that lists every problem, or return the stages found. No model is run.

    The options are those of `evaluate` that say how to open a submission, such as `features`.
    """
    inspect.signature(evaluate).bind(bench, **options)  # a misspelt option is a TypeError
    if _is_result(one_result(submission)):
        raise CicbenchError(
            f"{submission} is a result, not a submission. Check it with `leaderboard --verify`."
        )
    bench = as_benchmark(bench)
    opened = _open(_source_of(bench, submission, split, limit, options), options)
    return [stage_name(bench, stage) for stage in opened.stages]


_Source = Callable[..., Submission]
"""Opens one kind of submission. Its keywords are the options of `evaluate` that apply to it."""


def _source_of(
    bench: Benchmark,
    submission: StrPath | None,
    split: str | None,
    limit: int | None,
    options: dict[str, Any],
) -> _Source:
    submission = submission and one_result(submission)
    if submission is not None and _is_result(Path(submission)):
        stored = load_result(submission)
        if split not in (None, stored.split):
            raise CicbenchError(
                f"{submission} has only {stored.split} captions. Leave out --split."
            )
        scored = ScoredImages(bench, stored.split, stored.limit)
        return partial(from_result, stored, submission, scored)

    scored, model = ScoredImages(bench, split or "test", limit), options.get("model")
    is_pretrained = isinstance(model, str) and model.startswith(HF_PREFIX)
    if submission is None and not is_pretrained:
        raise CicbenchError("Give a submission, or a pretrained model as --model hf:MODEL.")
    if submission is not None and is_pretrained:
        raise CicbenchError(
            f"--model {model} scores that model untrained, so leave {submission} out. To score a "
            "run of it, give --features in place of --model."
        )
    if submission and not model and _means_captions(Path(submission), options.get("features")):
        return partial(from_caption_files, Path(submission), scored)

    from cicbench.scoring import model_submissions as models  # it imports torch

    if submission is None:
        return partial(models.from_pretrained, scored)
    if model:
        return partial(models.from_factory, Path(submission), scored)
    return partial(models.from_checkpoints, Path(submission), scored)


def _means_captions(path: Path, features: StrPath | None) -> bool:
    """Whether to score a folder's caption files, and not its checkpoints."""
    captions, models = captions_and_models(path)
    checkpoints = [each for each in models if each.suffix == ".safetensors"]
    if has_task_stages(captions) and checkpoints and not features and _is_run(path):
        raise CicbenchError(
            f"{path} is a RUN, but also holds caption files such as {captions[-1].name}. Give "
            "--features to score its checkpoints, or move those files to a folder of their own."
        )
    is_captions = not has_task_stages(models) or (has_task_stages(captions) and not features)
    if passed_over := models if is_captions else captions:
        taken = "caption files" if is_captions else "checkpoints"
        notice(f"{path}: taking the {taken}, and passing over {some(p.name for p in passed_over)}.")
    return is_captions


def _is_run(path: Path) -> bool:
    declared = read_declaration(path)
    return declared is not None and declared.trained_by_cicbench


def _is_result(path: Path) -> bool:
    """A user's folder of captions may hold a result.json of their own."""
    return (path / RECORD_FILE).is_file() and not stage_files(path)


def _open(source: _Source, options: dict[str, Any]) -> Submission:
    applicable = inspect.signature(source).parameters
    # Ignoring one of these would score other captions than the user asked for.
    for key, default in {"beam": 1, "prompt": None}.items():
        if key not in applicable and options.get(key, default) != default:
            raise CicbenchError(f"--{key} cannot change this submission's captions. Leave it out.")
    submission = source(**{key: value for key, value in options.items() if key in applicable})
    if options.get("task_identity") is False and submission.declaration.task_identity is not False:
        raise CicbenchError("--no-task-identity cannot change a result. Evaluate its run instead.")
    if not submission.earlier:
        check_not_one_model(submission)
        report_unranked(submission)
    return submission


def _score(
    submission: Submission,
    metrics: list[Metric],
    images: Folders | None,
    out: StrPath | None,
    force: bool,
) -> Result:
    """Check the images, the output folder and the metrics first, since captioning is slow."""
    image_paths = submission.images.paths_for(metrics, images)
    with ExitStack() as stack:
        folder = stack.enter_context(output_folder(out, "a result", force=force)) if out else None
        stack.enter_context(started(metrics))
        submission.caption()
        statistics = statistics_table(submission, metrics, image_paths)
        result = result_of(submission, metrics, statistics, image_paths)
        if not submission.stages_are_certain:
            check_not_swapped(submission, result, statistics)
        if folder:
            write_result(result, folder)
    return result
