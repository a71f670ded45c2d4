"""A submission to a RESULT."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from cicbench.errors import CicbenchError
from cicbench.hub import HF_PREFIX
from cicbench.io.files import StrPath
from cicbench.io.outputs import output_folder
from cicbench.metrics.calls import started
from cicbench.metrics.meteor import with_meteor
from cicbench.metrics.metric import GivenMetric, GivenMetrics
from cicbench.metrics.registry import ALWAYS_EVALUATED, find_metrics
from cicbench.scoring.captioner import Factory
from cicbench.scoring.image_files import image_paths
from cicbench.scoring.measuring import Entry, measure_entry
from cicbench.scoring.options import Options
from cicbench.scoring.plausibility import report_swapped_stages
from cicbench.scoring.rescoring import check_kept, stored_entry
from cicbench.scoring.result import RECORD_FILE, Result, load_result, write_result
from cicbench.scoring.scoring import result_of
from cicbench.scoring.stages import SplitImages, stage_files, stage_name
from cicbench.scoring.submissions import open_submission
from cicbench.splits.benchmark import Benchmark, as_benchmark


def evaluate(
    bench: Benchmark | StrPath,
    submission: StrPath | None = None,
    out: StrPath | None = None,
    *,
    features: StrPath | None = None,
    model: str | Factory | None = None,
    images: StrPath | Sequence[StrPath] | None = None,
    name: str | None = None,
    split: str = "test",
    metrics: GivenMetrics = (),
    meteor: bool = False,
    task_identity: bool = True,
    beam: int = 1,
    trust_code: bool = False,
    id_key: str | None = None,
    caption_key: str | None = None,
    prompt: str | None = None,
    images_are: str = "original",
    limit: int | None = None,
    device: str = "auto",
    force: bool = False,
) -> Result:
    """Score a submission, and write the RESULT folder `out` if it is given.

    `submission` is a folder of caption files; or a RUN or one checkpoint, with `features`; or a
    folder of your own checkpoints, with the factory `model` and the folder of `images`. With
    `task_identity=False`, the model is not told the images' task. `beam` is the width of the
    search with cicbench's checkpoints, and `trust_code` lets them import the outside decoder or
    learner that they name. `id_key` and `caption_key` name unusual keys of caption files.

    With no `submission`, `model="hf:MODEL"` scores a pretrained model untrained, on `images`. It
    is asked `prompt`, and `images_are` declares what was done to the files. `limit` scores only
    that many images of each task, for a quick look that cannot go on a board.

    BLEU, ROUGE-L, CIDEr, image use and the share of distinct captions are always scored.
    `metrics` and `meteor` add others, as for `score`. `submission` may also be a RESULT, whose
    captions are then scored again, on its own split. It keeps its other metrics.
    """
    bench, request = as_benchmark(bench), _Request(with_meteor(metrics, meteor), images, out, force)
    options = Options(
        features=features,
        model=model,
        images=images,
        device=device,
        task_identity=task_identity,
        beam=beam,
        trust_code=trust_code,
        id_key=id_key,
        caption_key=caption_key,
        prompt=prompt,
        images_are=images_are,
    )
    is_untrained = isinstance(model, str) and model.startswith(HF_PREFIX)
    if submission is None:
        if not is_untrained:
            raise CicbenchError("Give a submission, or a pretrained model as --model hf:MODEL.")
        from cicbench.scoring.zero_shot import zero_shot_entry  # it imports torch

        wanted = SplitImages(bench, split, limit)
        return request.score(bench, split, lambda: zero_shot_entry(wanted, options, name))
    if is_untrained:
        raise CicbenchError(
            f"--model {model} scores that model untrained, so leave {submission} out. To score a "
            "run of it, give --features in place of --model."
        )
    if prompt is not None or images_are != "original":
        raise CicbenchError(
            "--prompt and --images-are are for --model hf:MODEL alone. A submission declares its "
            "own, and a run is given its prompt with `train --set prompt=TEXT`."
        )
    if _is_result(submission):
        stored = _open_result(submission, split, limit, options)
        entry = stored_entry(bench, stored, submission, name)
        return request.score(bench, stored.split, lambda: entry, stored, submission)
    opened = open_submission(submission, SplitImages(bench, split, limit), options)
    result = request.score(bench, split, lambda: opened.entry(name))
    if not opened.has_checked_order:
        report_swapped_stages(result)
    return result


def evaluate_floor(
    bench: Benchmark | StrPath,
    out: StrPath | None = None,
    *,
    split: str = "test",
    metrics: GivenMetrics = (),
    images: StrPath | Sequence[StrPath] | None = None,
    meteor: bool = False,
    force: bool = False,
) -> Result:
    """Score the image-blind floor as an entry. It needs no features, and no model."""
    wanted = SplitImages(as_benchmark(bench), split)
    return _Request(with_meteor(metrics, meteor), images, out, force).score(
        wanted.bench, split, lambda: None
    )


def check_submission(
    bench: Benchmark | StrPath,
    submission: StrPath,
    *,
    features: StrPath | None = None,
    model: str | Factory | None = None,
    images: StrPath | Sequence[StrPath] | None = None,
    split: str = "test",
    task_identity: bool = True,
    beam: int = 1,
    trust_code: bool = False,
    id_key: str | None = None,
    caption_key: str | None = None,
) -> list[str]:
    """Raise one error that lists every problem, or give the stages found. No model is run."""
    wanted = SplitImages(as_benchmark(bench), split)
    options = Options(
        features=features,
        model=model,
        images=images,
        device="cpu",
        task_identity=task_identity,
        beam=beam,
        trust_code=trust_code,
        id_key=id_key,
        caption_key=caption_key,
    )
    if _is_result(submission):
        raise CicbenchError(
            f"{submission} is a result, not a submission. Check it with `leaderboard --verify`."
        )
    opened = open_submission(submission, wanted, options)
    return [stage_name(wanted.bench, stage) for stage in opened.stages]


def _is_result(path: StrPath) -> bool:
    """A user's folder of captions may hold a result.json of their own."""
    return (Path(path) / RECORD_FILE).is_file() and not stage_files(Path(path))


def _open_result(path: StrPath, split: str, limit: int | None, options: Options) -> Result:
    stored = load_result(path)
    asked = {
        "--features": options.features,
        "--model": options.model,
        "--beam": options.beam != 1,
        "--limit": limit not in (None, stored.limit),
        "--no-task-identity": not options.task_identity,
        f"--split {split}": split not in ("test", stored.split),
    }
    if flags := [flag for flag, is_given in asked.items() if is_given]:
        raise CicbenchError(
            f"{path} is a result, and {flags[0]} cannot change its stored captions. Leave that "
            "out, or evaluate the submission that the result was made from."
        )
    return stored


class _Request:
    """The metrics that the user asked for, and where the result is to go."""

    def __init__(
        self,
        metrics: list[GivenMetric],
        images: StrPath | Sequence[StrPath] | None,
        out: StrPath | None,
        force: bool,
    ):
        self._metrics = find_metrics(metrics, ALWAYS_EVALUATED)
        self._images, self._out, self._force = images, out, force

    def score(
        self,
        bench: Benchmark,
        split: str,
        entry: Callable[[], Entry | None],
        stored: Result | None = None,
        origin: object = None,
    ) -> Result:
        """A taken folder, a missing image or a missing model shows before `entry` is called."""
        paths = image_paths(bench, split, self._metrics, self._images)
        with ExitStack() as stack:
            folder = None
            if self._out is not None:
                writing = output_folder(self._out, "a result", force=self._force)
                folder = stack.enter_context(writing)
            stack.enter_context(started(self._metrics))
            measured = measure_entry(bench, split, entry(), self._metrics, paths)
            if stored:
                check_kept(measured, stored, origin)
            result = result_of(measured, stored, origin)
            if folder:
                write_result(result, folder)
        return result
