"""Where a task order's features come from: a folder that the user gave, or a job of the sweep."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cicbench.errors import CicbenchError, counted, some
from cicbench.features.image_folders import ImageFolder, file_digest
from cicbench.features.store import Features, Kind, load_features
from cicbench.scoring.declaration import Declaration, features_digest
from cicbench.splits.benchmark import Benchmark, load_benchmark
from cicbench.sweep.entries import short_digest
from cicbench.sweep.jobs import Job, Step
from cicbench.sweep.plan import Plan


class Description(NamedTuple):
    encoder: str
    images_are: str
    views: int


@dataclass(frozen=True)
class FeatureSource:
    """Before the benchmark and the features exist, this knows only what the plan says of them."""

    plan: Plan
    reads: Collection[Kind | None]
    """What each entry reads."""
    bench_folder: Path
    sweep_folder: Path

    @property
    def folder(self) -> Path | None:
        if self.plan.features:
            return Path(self.plan.features)
        return Path(self.job.steps[0].out) if self.job else None

    @property
    def job(self) -> Job | None:
        """The job that encodes the images, which orders with the same images share."""
        is_needed = any(self.reads) and not self.plan.features
        return self._job if is_needed and self.bench_folder.exists() else None

    @cached_property
    def description(self) -> Description:
        plan = self.plan
        if plan.features and Path(plan.features).exists():
            stored = Features(plan.features).manifest
            return Description(stored.declared_encoder, stored.images, stored.views)
        return Description(plan.encoder, plan.images_are, plan.views)

    @property
    def digest(self) -> str | None:
        """What a RUN on these features declares as its `features_digest`, if they exist yet."""
        exists = self.bench_folder.exists() and self.folder is not None and self.folder.exists()
        return self._digest if exists else None

    def differences(self, found: Declaration) -> list[str]:
        """Name what shows that a submission was made with other features."""
        digests, described = (found.features_digest, self.digest), self.description
        same = {"features": None in digests or digests[0] == digests[1]}
        if found.is_of_a_run:  # a program may describe the features in its own words
            # timm completes a bare name, such as resnet50, with the tag of its weights.
            same["encoder"] = f"{found.encoder}.".startswith(f"{described.encoder}.")
            same["images_are"] = found.images == described.images_are
        return [key for key, is_same in same.items() if not is_same]

    def check(self) -> None:
        """Refuse once, here, what every job would stumble on."""
        plan = self.plan
        if plan.features:
            stored = load_features(plan.features, self._bench).manifest
            for key, unset, found in (
                ("views", 0, stored.views),
                ("features_precision", "auto", stored.precision),
            ):
                if (wanted := getattr(plan, key)) not in (unset, found):
                    raise CicbenchError(
                        f"The plan has {key} = {wanted}, and {plan.features} has {found}. Take "
                        f"`{key}` out, or give the images in place of the features."
                    )
        elif self.job and not (plan.images or self.job.is_done):
            raise CicbenchError(
                "The plan has no `images` or `features`. Give --images or --features."
            )

    @cached_property
    def _bench(self) -> Benchmark:
        return load_benchmark(self.bench_folder)

    @cached_property
    def _job(self) -> Job:
        plan = self.plan
        how = self.description._asdict() | {"grid": "grid" in self.reads}
        if plan.features_precision != "auto":
            how["precision"] = plan.features_precision
        images = [sorted(self._bench.images(split)["image_id"]) for split in (None, "train")]
        name = f"features-{short_digest(how, images if plan.views else images[0])}"
        given = {"bench": str(self.bench_folder), "images": plan.images, "device": plan.device}
        step = Step("features", str(self.sweep_folder / name), how | given)
        if step.is_done and plan.images:
            self._check_images(Features(step.out))
        return Job(name, f"features by {plan.encoder}", plan.threads, [step])

    @cached_property
    def _digest(self) -> str | None:
        assert self.folder
        features = Features(self.folder)
        features.check_dataset(self._bench)
        return features_digest(features.split_digests(self._bench))

    def _check_images(self, features: Features) -> None:
        """Images that are no longer there are fine, since the features stand in for them."""
        given = [self.plan.images] if isinstance(self.plan.images, str) else self.plan.images
        if not (folders := [folder for folder in given if Path(folder).exists()]):
            return
        origins = list(features.origins.values())
        paths = ImageFolder(folders).find_each([origin.file_name for origin in origins])
        pairs = zip(origins, paths, strict=True)
        if changed := [o.file_name for o, path in pairs if path and file_digest(path) != o.content]:
            raise CicbenchError(
                f"{counted(len(changed), 'image file')} changed after {features.path} was made: "
                f"{some(changed, 3)}. Give the earlier images, or choose another --out."
            )
