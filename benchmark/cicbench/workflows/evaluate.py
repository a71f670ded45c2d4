"""A submission to a RESULT."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from cicbench.evaluation.captioner import Factory
from cicbench.evaluation.plausibility import report_swapped_stages
from cicbench.evaluation.result import Result, write_result
from cicbench.evaluation.scoring import Entry, score_entry
from cicbench.evaluation.stages import SplitImages, stage_name
from cicbench.io.files import StrPath
from cicbench.io.outputs import output_folder
from cicbench.metrics.meteor import meteor_if
from cicbench.splits.benchmark import Benchmark
from cicbench.splits.storage import as_benchmark
from cicbench.workflows.options import Options
from cicbench.workflows.submissions import open_submission


def evaluate(
    bench: Benchmark | StrPath,
    submission: StrPath,
    out: StrPath | None = None,
    *,
    features: StrPath | None = None,
    model: str | Factory | None = None,
    images: StrPath | Sequence[StrPath] | None = None,
    name: str | None = None,
    split: str = "test",
    meteor: bool = False,
    task_identity: bool = True,
    beam: int = 1,
    trust_code: bool = False,
    id_key: str | None = None,
    caption_key: str | None = None,
    device: str = "auto",
    force: bool = False,
) -> Result:
    """Score a submission, and write the RESULT folder `out` if it is given.

    `submission` is a folder of caption files; or a RUN or one checkpoint, with `features`; or a
    folder of your own checkpoints, with the factory `model` and the folder of `images`. With
    `task_identity=False`, the model is not told the images' task. `beam` is the width of the
    search with cicbench's checkpoints, and `trust_code` lets them import the outside decoder or
    learner that they name. `id_key` and `caption_key` name unusual keys of caption files.
    """
    wanted = SplitImages(as_benchmark(bench), split)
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
    )
    opened = open_submission(submission, wanted, options)
    result = _score(wanted, lambda: opened.entry(name), out, meteor, force)
    if not opened.has_checked_order:
        report_swapped_stages(result)
    return result


def evaluate_floor(
    bench: Benchmark | StrPath,
    out: StrPath | None = None,
    *,
    split: str = "test",
    meteor: bool = False,
    force: bool = False,
) -> Result:
    """Score the image-blind floor as an entry. It needs no images or features."""
    return _score(SplitImages(as_benchmark(bench), split), lambda: None, out, meteor, force)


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
    opened = open_submission(submission, wanted, options)
    return [stage_name(wanted.bench, stage) for stage in opened.stages]


def _score(
    images: SplitImages,
    entry: Callable[[], Entry | None],
    out: StrPath | None,
    meteor: bool,
    force: bool,
) -> Result:
    with ExitStack() as stack:  # a taken folder or a missing Java shows before the slow work
        folder = (
            None
            if out is None
            else stack.enter_context(output_folder(out, "a result", force=force))
        )
        java = stack.enter_context(meteor_if(meteor))
        result = score_entry(images.bench, images.split, entry(), java)
        if folder:
            write_result(result, folder)
    return result
