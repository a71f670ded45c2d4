"""The benchmark and the features of one task order, as the plan would make them now."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cicbench import hub
from cicbench.captions.columns import Keys
from cicbench.errors import CicbenchError, counted, some
from cicbench.features.encoders import declared_name
from cicbench.features.image_folders import ImageFolder
from cicbench.features.importing import is_published
from cicbench.features.origins import encoding_digests, image_digests
from cicbench.features.store import Features, Kind, load_features
from cicbench.notices import notice
from cicbench.scoring.declaration import features_digest
from cicbench.splits.benchmark import KIND, Benchmark, load_benchmark, write_benchmark
from cicbench.splits.build import build_from
from cicbench.splits.membership import SPLITS
from cicbench.splits.recipe import Recipe
from cicbench.storage.outputs import output_folder
from cicbench.storage.run_spec import RunSpec, short_digest
from cicbench.storage.upgrades import as_stored_order
from cicbench.sweep.jobs import Job, Step
from cicbench.sweep.plan import Plan

_YET_TO_BE_MADE = "yet to be made"
"""A placeholder for the digest of what will replace stale work. It equals no recorded one."""


@dataclass
class OrderBench:
    """A BENCH that the user gave, or one that the sweep splits."""

    plan: Plan
    recipe: Recipe
    folder: Path
    file_digest: Callable[[Path], str]
    """A cached hash function, so that each image is read once, however many orders have it."""

    @cached_property
    def current(self) -> Benchmark | None:
        """The benchmark that the plan asks for, if it is stored or its sources are there."""
        return self._stored if self._stored and not self.differences else self._rebuilt

    @cached_property
    def differences(self) -> list[str]:
        """Name what has changed since the stored benchmark was split."""
        if self._stored is None or self.plan.bench:
            return []
        if self._rebuilt is None:
            notice(f"The plan's sources are not there, so {self.folder} stands in for them.")
        wanted = self._rebuilt.spec if self._rebuilt else self.recipe.spec
        return self._stored.spec.differences(wanted)

    @property
    def spec(self) -> RunSpec:
        """What all work on this benchmark must match."""
        facts: dict[str, object] = {"tasks": self.recipe.task_names}
        if self.current or self.differences:
            facts["benchmark"] = self.current.fingerprint if self.current else _YET_TO_BE_MADE
        return RunSpec(facts=facts)

    @cached_property
    def image_contents(self) -> dict[str, str]:
        """The digest of each image's file, by id, for those that are there."""
        folders = [folder for folder in self.plan.images if Path(folder).exists()]
        names = self.current.file_names if self.current and folders else {}
        paths = zip(names, ImageFolder(folders).find_each(names.values()), strict=True)
        return {image_id: self.file_digest(path) for image_id, path in paths if path}

    @cached_property
    def images_spec(self) -> RunSpec:
        """What all work that has seen the image files must match."""
        splits = {split: self.current.image_ids(split) for split in SPLITS if self.current}
        return RunSpec(digests=image_digests(splits, self.image_contents))

    def write(self) -> None:
        """Store it, once no other is in its place."""
        if not self.current:
            raise CicbenchError(
                f"Cannot find the plan's `sources` ({some(self.plan.sources) or 'it has none'}). "
                "Give the annotations with --source."
            )
        with output_folder(self.folder, KIND) as partial:
            write_benchmark(self.current, partial)
        self.differences = []

    @cached_property
    def _stored(self) -> Benchmark | None:
        return load_benchmark(self.folder) if self.folder.exists() else None

    @cached_property
    def _rebuilt(self) -> Benchmark | None:
        """Splitting again shows every edit that matters, whichever file it is in, and no other."""
        if not any(Path(source).exists() for source in self.plan.sources):
            return None
        recipe = as_stored_order(self.recipe, self._stored.recipe) if self._stored else self.recipe
        return build_from(recipe, self.plan.recipe, self.plan.sources, Keys())


@dataclass(frozen=True)
class OrderFeatures:
    """FEATURES that the user gave, or that a job of the sweep encodes or imports."""

    plan: Plan
    reads: Collection[Kind | None]
    """What each entry reads."""
    bench: OrderBench

    @property
    def _are_given(self) -> bool:
        return bool(self.plan.features) and not is_published(self.plan.features)

    @property
    def folder(self) -> Path | None:
        if self._are_given:
            return Path(self.plan.features)
        return Path(self.job.steps[0].out) if self.job else None

    @cached_property
    def job(self) -> Job | None:
        """The job that makes them, which orders with the same images share."""
        plan, are_read = self.plan, not {"pooled", "grid"}.isdisjoint(self.reads)
        if self._are_given or not are_read or not (bench := self.bench.current):
            return None
        images = [sorted(bench.image_ids(split)) for split in (None, "train")]
        how: dict[str, object] = {"encoder": plan.encoder, "images_are": plan.images_are}
        how |= {"views": plan.views, "grid": "grid" in self.reads}
        how |= {"precision": plan.features_precision} if plan.features_precision != "auto" else {}
        how |= {"image_size": plan.image_size} if plan.image_size else {}
        if is_published(plan.features):
            digest = short_digest(plan.features, images[0])
            function, how = "cicbench:import_features", {"file": plan.features}
        else:
            digest = short_digest(how, images if plan.views else images[0])
            function = "cicbench:extract_features"
            how |= {"images": plan.images, "device": plan.device}
        out = plan.out / f"features-{digest}"
        step = Step(function, str(out), how | {"bench": self.bench.folder})
        return Job(out.name, f"features ({plan.features or plan.encoder})", plan.threads, [step])

    @cached_property
    def stored(self) -> Features | None:
        return Features(self.folder) if self.folder and self.folder.exists() else None

    @cached_property
    def differences(self) -> list[str]:
        """Name what has changed since the sweep encoded them. They stand in for absent images."""
        if not (self.job and self.stored and self.bench.current):
            return []
        contents, origins = self.bench.image_contents, self.stored.origins.items()
        changed = [o.file_name for key, o in origins if contents.get(key, o.content) != o.content]
        if changed:
            return [f"{counted(len(changed), 'image file')} ({some(changed, 3)})"]
        if self.plan.encoder.startswith(hub.HF_PREFIX):
            model = hub.pinned(self.plan.encoder.removeprefix(hub.HF_PREFIX))
            if not hub.has_revision(model, self.stored.manifest.transform):
                return ["the files of its encoder"]
        try:
            self.stored.check_dataset(self.bench.current)
        except CicbenchError:
            return ["the images that its ids stand for"]
        return []

    @cached_property
    def description(self) -> tuple[str, str, int] | None:
        """Their encoder, what was done to their images, and their views, if that is known."""
        if self.stored and not self.differences:
            return self.stored.encoder, self.stored.images, self.stored.manifest.views
        if (plan := self.plan).features:
            return None
        return declared_name(plan.encoder, plan.image_size), plan.images_are, plan.views

    @cached_property
    def spec(self) -> RunSpec:
        """What all work on these features must match."""
        if self.differences:
            return RunSpec(facts={"features_digest": _YET_TO_BE_MADE, "features": _YET_TO_BE_MADE})
        view_seed = self.stored.manifest.view_seed if self.stored else 0
        how = RunSpec(digests=encoding_digests(self.plan.features_precision, view_seed))
        if not (self.stored and (bench := self.bench.current)):
            return RunSpec() if self.plan.features else how | self.bench.images_spec
        self.stored.check_dataset(bench)
        digest = features_digest(self.stored.split_digests(bench))
        facts = {"features": self.stored.digest()} | ({"features_digest": digest} if digest else {})
        return how | RunSpec(facts=facts)

    def check_description(self) -> None:
        """Refuse given features that are not encoded as the plan asks."""
        if not (self.plan.features and self.stored):
            return
        for key, unset, found in (
            ("views", 0, self.stored.manifest.views),
            ("image_size", None, self.stored.image_size),
            ("features_precision", "auto", self.stored.manifest.precision),
        ):
            if (wanted := getattr(self.plan, key)) not in (unset, found):
                raise CicbenchError(
                    f"The plan has {key} = {wanted}, and {self.plan.features} has {found}. Take "
                    f"`{key}` out, or give the images in place of the features."
                )

    def check(self) -> None:
        """Refuse now what would make every job fail."""
        if "pixels" in self.reads and not self.plan.images:
            raise CicbenchError("An entry trains from pixels, so give the plan `images`.")
        if self._are_given and self.bench.current:
            load_features(self.plan.features, self.bench.current)
        elif self.job and not (self.plan.images or self.plan.features or self.job.is_done):
            raise CicbenchError(
                "The plan has no `images` or `features`. Give --images or --features."
            )
