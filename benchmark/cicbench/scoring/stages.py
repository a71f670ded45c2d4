"""A submission's stages: which files hold them, and whether their captions are complete."""

from collections.abc import Container
from functools import cached_property
from pathlib import Path

from cicbench.errors import CicbenchError, nearest, some
from cicbench.io.ids import IdMatcher
from cicbench.notices import notice
from cicbench.scoring.caption_input import MatchedCaptions, WantedImages
from cicbench.scoring.scorer import scorer_of
from cicbench.splits.benchmark import Benchmark
from cicbench.splits.recipe import BEFORE_NAME

STAGE_PREFIX = "after-"
BEFORE = -1
"""The stage before any task."""

Stages = dict[int, dict[str, str]]
"""Captions by image id, for the index of each task after which they were written, and BEFORE."""


def stage_name(bench: Benchmark, stage: int) -> str:
    return BEFORE_NAME if stage == BEFORE else bench.task_names[stage]


def stage_of(bench: Benchmark, name: str) -> int:
    return BEFORE if name == BEFORE_NAME else bench[name].index


def stage_stem(name: str) -> str:
    """What the file of a stage is called, without its ending."""
    return name if name == BEFORE_NAME else STAGE_PREFIX + name


class SplitImages:
    """The images that a submission has to caption: all, or `limit` of each task."""

    def __init__(self, bench: Benchmark, split: str, limit: int | None = None):
        if split not in ("val", "test"):
            raise CicbenchError(f"Only the splits val and test are scored, not '{split}'.")
        images = bench.images(split)
        if images.empty:
            raise CicbenchError(f"{bench.name} has no {split} images, so nothing to score.")
        if limit is not None and limit < 1:
            raise CicbenchError(f"The limit must be 1 or more images of each task, not {limit}.")
        self.bench, self.split, self.limit = bench, split, limit
        matcher = IdMatcher(bench.file_names, only=set(images["image_id"]))
        description = f"the {split} images of {bench.name}"
        self.wanted = WantedImages(matcher, description, self._references, bench.protocol)
        if limit:
            chosen = [key for task in bench for key in scorer_of(task, split, limit).image_ids]
            images = images[images["image_id"].isin(chosen)]
        self.file_names = dict(zip(images["image_id"], images["file_name"], strict=True))
        self.by_task = [images["image_id"][images["task"] == task.name].tolist() for task in bench]

    def required_at(self, stage: int) -> range:
        """The tasks that a stage must cover: those learned or, before any is, all of them."""
        return range(len(self.bench) if stage == BEFORE else stage + 1)

    def check(
        self, matched: MatchedCaptions, required: Container[int]
    ) -> tuple[dict[str, str], list[str]]:
        """Give the captions of each task that has them all, and every problem.

        The `required` tasks must have them all.
        """
        captions, problems, origin = matched.by_image, matched.problems, matched.origin
        complete: dict[str, str] = {}
        for task, image_ids in zip(self.bench, self.by_task, strict=True):
            images_are = f"{self.split} images of {task.name}"
            missing = matched.missing(image_ids, images_are)
            if not missing:
                complete |= {image_id: captions[image_id] for image_id in image_ids}
            elif task.index in required:
                problems += missing if captions else []
            elif not captions.keys().isdisjoint(image_ids):
                notice(f"{origin} has only some of the {images_are}, so those are not scored.")
        return complete, problems

    def _references(self, image_id: str) -> list[str]:
        return self._reference_texts[image_id]

    @cached_property
    def _reference_texts(self) -> dict[str, list[str]]:
        by_task = (task.reference_texts(self.split) for task in self.bench)
        return {key: list(texts) for found in by_task for key, texts in found.items()}


def stage_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.name.lower().startswith("after"))


def before_files(folder: Path) -> list[Path]:
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in paths if _is_before(path)]


def _is_before(path: Path) -> bool:
    return path.name.partition(".")[0].lower() == BEFORE_NAME


def by_stage(paths: list[Path], bench: Benchmark) -> tuple[dict[int, Path], list[str]]:
    """Give each task's after-<task> file, in the tasks' order, and every problem with the names."""
    found: dict[int, list[Path]] = {}
    problems = []
    for path in paths:
        task = path.name[len(STAGE_PREFIX) :].partition(".")[0].lower()
        if _is_before(path):
            found.setdefault(BEFORE, []).append(path)
        elif not path.name.lower().startswith(STAGE_PREFIX):
            problems.append(f"{path}: name it {STAGE_PREFIX}<task>, for the last task learned.")
        elif task in bench.task_names:
            found.setdefault(bench[task].index, []).append(path)
        else:
            hint = nearest(task, bench.task_names)
            problems.append(f"{path}: {bench.name} has no task '{task}'. {hint}")
    problems += [f"{some(same)} are one stage. Keep one." for same in found.values() if same[1:]]
    return {stage: found[stage][0] for stage in sorted(found)}, problems
