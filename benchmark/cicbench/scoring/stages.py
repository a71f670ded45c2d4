"""A submission's stages: which files hold them, and which images they must caption."""

import hashlib
from collections.abc import Container, Iterable
from pathlib import Path
from weakref import WeakKeyDictionary

from cicbench.captions.columns import Keys
from cicbench.captions.ids import IdMatcher
from cicbench.captions.reader import SUFFIXES, CaptionRow, read_captions
from cicbench.errors import CicbenchError, nearest, some
from cicbench.features.image_folders import Folders, paths_of
from cicbench.metrics.metric import Metric
from cicbench.metrics.registry import needs_images
from cicbench.notices import notice
from cicbench.scoring.caption_matching import (
    GivenCaptions,
    MatchedCaptions,
    WantedImages,
    check_scorable,
    match_captions,
)
from cicbench.scoring.reference_set import ReferenceSet
from cicbench.scoring.signature import RETOKENIZED, signature
from cicbench.splits.benchmark import Benchmark, Task
from cicbench.splits.digests import short
from cicbench.splits.recipe import BEFORE_NAME
from cicbench.text.protocols import TextProtocol

STAGE_PREFIX = "after-"
BEFORE = -1
"""The stage before any task. Any other stage is the index of the task that was learned last."""

_prepared: WeakKeyDictionary[Task, dict[object, ReferenceSet]] = WeakKeyDictionary()


class ScoredImages:
    """The images that a submission has to caption: all of a split, or `limit` of each task."""

    def __init__(
        self,
        bench: Benchmark,
        split: str | None,
        limit: int | None = None,
        protocol: TextProtocol | None = None,
    ):
        """The default split is test. `protocol` takes the place of the benchmark's own."""
        if (split := split or "test") not in ("val", "test"):
            raise CicbenchError(f"Only the splits val and test are scored, not '{split}'.")
        if limit is not None and limit < 1:
            raise CicbenchError(f"The limit must be 1 or more images of each task, not {limit}.")
        self.bench, self.split, self.limit = bench, split, limit and int(limit)
        self.protocol = protocol or bench.protocol
        whole = [task.image_ids(split) for task in bench]
        if not any(whole):
            raise CicbenchError(f"{bench.name} has no {split} images, so nothing to score.")
        self.by_task = [_first_mixed(ids, limit) if limit else ids for ids in whole]
        self.ids = [image_id for ids in self.by_task for image_id in ids]
        matcher = IdMatcher(bench.file_names, only=set().union(*whole))
        self._wanted = WantedImages(matcher, f"the {split} images of {bench.name}", bench.protocol)

    def references(self, index: int) -> ReferenceSet:
        """Return a task's references, which are cached for the lifetime of the benchmark."""
        task, key = self.bench[index], (self.split, self.limit, type(self.protocol))
        known = _prepared.setdefault(task, {})
        if key not in known:
            only = set(self.by_task[index])
            known[key] = ReferenceSet.of_task(task, self.split, only, self.protocol)
        return known[key]

    def signature(self, cleaned: bool, **fields: object) -> str:
        return signature(
            cleaned,
            benchmark=self.bench.name,
            fingerprint=short(self.bench.fingerprint),
            text=self.bench.recipe.text,
            language=self.bench.recipe.language or None,
            split=self.split,
            references=RETOKENIZED if self.bench.retokenized else None,
            **fields,
        )

    def check_scorable(self, matched: MatchedCaptions, if_empty: str | None = "") -> None:
        by_task = (task.reference_texts(self.split).values() for task in self.bench)
        references = (texts[0] for each in by_task for texts in each)  # read only if needed
        check_scorable(matched, references, self.bench.recipe.language, if_empty)

    def paths(self, folders: Folders | None, task: int | None = None) -> dict[str, Path]:
        """Find the files of every task's images, or of one task's."""
        if not folders:
            raise CicbenchError("--model needs the image files. Give --images.")
        image_ids = self.ids if task is None else self.by_task[task]
        return dict(zip(image_ids, paths_of(self.bench, image_ids, folders), strict=True))

    def paths_for(
        self, metrics: Iterable[Metric], folders: Folders | None, task: int | None = None
    ) -> dict[str, Path]:
        """Find the files only if one of these metrics needs them."""
        return self.paths(folders, task) if needs_images(metrics, folders) else {}

    def required_at(self, stage: int) -> range:
        """Return the tasks that a stage must cover: those learned so far, or all for BEFORE."""
        return range(len(self.bench) if stage == BEFORE else stage + 1)

    def read(
        self,
        given: GivenCaptions,
        origin: object,
        required: Container[int],
        keys: Keys | None = None,
    ) -> MatchedCaptions:
        """Read a user's captions, which must cover the `required` tasks."""
        table = read_captions(given, keys := keys or Keys(), name=origin, from_model=True)
        keys.check_found(table.header)
        if table.rows and table.ids_from == "order":
            raise CicbenchError(
                f"{origin} has no image ids. It should hold {{image id: caption}}, or records such "
                'as [{"image_id": 42, "caption": "a dog"}].'
            )
        return self._whole_tasks(match_captions(table.rows, self._wanted, origin, True), required)

    def match(
        self, pairs: Iterable[tuple[str, str]], origin: object, stage: int, clean: bool = True
    ) -> MatchedCaptions:
        """Match a stage's pairs of image id and caption, from a model or a stored result."""
        origin = f"{origin}, stage {stage_name(self.bench, stage)}"
        rows = (CaptionRow(0, image_id, (text,)) for image_id, text in pairs)
        matched = match_captions(rows, self._wanted, origin, clean)
        return self._whole_tasks(matched, self.required_at(stage))

    def _whole_tasks(self, matched: MatchedCaptions, required: Container[int]) -> MatchedCaptions:
        """Keep the captions of each fully captioned task, and report a required one that is not."""
        given, kept = matched.by_image, dict[str, str]()
        for task, image_ids in zip(self.bench, self.by_task, strict=True):
            images = f"{self.split} images of {task.name}"
            if not (missing := matched.missing(image_ids, images)):
                kept |= {image_id: given[image_id] for image_id in image_ids}
            elif task.index in required:
                matched.problems += missing if given else []
            elif not given.keys().isdisjoint(image_ids):
                notice(f"{matched.origin} has only some of the {images}, so those are not scored.")
        matched.by_image = kept
        matched.cleaned |= any(map(self.protocol.drops_full_stop, kept.values()))
        return matched


def in_mixed_order(image_ids: Iterable[str]) -> list[str]:
    """Shuffle ids deterministically, since their order may reveal an image's task or class."""
    return sorted(image_ids, key=lambda image_id: hashlib.sha256(image_id.encode()).digest())


def _first_mixed(image_ids: list[str], count: int) -> list[str]:
    chosen = set(in_mixed_order(image_ids)[:count])
    return [image_id for image_id in image_ids if image_id in chosen]


def stage_name(bench: Benchmark, stage: int) -> str:
    return BEFORE_NAME if stage == BEFORE else bench.task_names[stage]


def stage_stem(name: str) -> str:
    """Return the name of a stage's file, without its ending."""
    return name if name == BEFORE_NAME else STAGE_PREFIX + name


def stage_files(submission: Path) -> tuple[list[Path], list[Path]]:
    """List the caption files and the checkpoints that are named as stages.

    A single file or folder may be the whole submission.
    """
    paths = sorted(submission.iterdir()) if submission.is_dir() else []
    if after := [path for path in paths if path.name.lower().startswith("after")]:
        paths = [*filter(is_before, paths), *after]
    else:
        paths = [submission] if submission.is_file() or submission.match(f"{STAGE_PREFIX}*") else []
    captions = [path for path in paths if path.suffix.lower() in SUFFIXES]
    return captions, [path for path in paths if path not in captions]


def has_task_stages(paths: list[Path]) -> bool:
    return not all(map(is_before, paths))


def is_before(path: Path) -> bool:
    return path.name.partition(".")[0].lower() == BEFORE_NAME


def by_stage(paths: list[Path], bench: Benchmark, problems: list[str]) -> dict[int, Path]:
    """Return each stage's file, in the tasks' order, and add any wrong name to `problems`."""
    found: dict[int, list[Path]] = {}
    for path in paths:
        task = path.name[len(STAGE_PREFIX) :].partition(".")[0].lower()
        if is_before(path):
            found.setdefault(BEFORE, []).append(path)
        elif not path.name.lower().startswith(STAGE_PREFIX):
            problems.append(f"{path}: name it {STAGE_PREFIX}<task>, for the last task learned.")
        elif task in bench.task_names:
            found.setdefault(bench[task].index, []).append(path)
        else:
            hint = nearest(task, bench.task_names)
            problems.append(f"{path}: {bench.name} has no task '{task}'. {hint}")
    problems += [f"{some(same)} are one stage. Keep one." for same in found.values() if same[1:]]
    return {stage: found[stage][0] for stage in sorted(found)}
