import gc
import itertools
import os
import random
import shutil
from collections import Counter
from pathlib import Path

import huggingface_hub.constants
import pytest
import torch

import cicbench
from cicbench.demo import shapes
from cicbench.scoring import tracks
from cicbench.training.context import prepare
from helpers import (
    LITTLE_REPLAY,
    REFERENCE_TRACK,
    TINY,
    first_references,
    run_jobs_in_this_process,
    skip_board_plots,
)

# A test is slow if it is marked so, needs one of these fixtures, or is in one of these places.
SLOW_FIXTURES = {"data", "java", "page", "run", "train"}
SLOW_PLACES = {
    *("demo", "pretrained", "boards", "report", "statistics", "study", "sweep"),
    *("test_caption", "test_evidence", "test_limit", "test_open_track", "test_routes"),
    *("test_docs", "test_faults", "test_fuzzing", "test_limits"),
    *("test_embeddings", "test_extract", "test_own_metrics", "test_significance"),
    "test_vision_models",
}


def pytest_configure():
    """Only the tests with real data may download a model."""
    if not os.environ.get("CICBENCH_TEST_DATA"):
        os.environ["HF_HUB_OFFLINE"], huggingface_hub.constants.HF_HUB_OFFLINE = "1", True


def pytest_collection_finish():
    """Keep the garbage collector from scanning torch's and transformers' objects over and over."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports its objects as leaked


def is_in_a_slow_place(path):
    return bool(SLOW_PLACES.intersection([path.stem, path.parent.name]))


def pytest_ignore_collect(collection_path, config):
    """Even importing the slow tests takes seconds."""
    return (config.option.markexpr == "not slow" and is_in_a_slow_place(collection_path)) or None


def pytest_itemcollected(item):
    if "data" in item.fixturenames:
        item.add_marker("real_data")
    if SLOW_FIXTURES.intersection(item.fixturenames) or is_in_a_slow_place(item.path):
        item.add_marker("slow")


def pytest_collection_modifyitems(items):
    """Start the longest files first, so that the quick ones keep every worker busy to the end."""
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))

    def turn(item):
        is_quick = not is_in_a_slow_place(item.path) and slow[item.path] < 10
        return is_quick, slow[item.path] < 50

    items.sort(key=turn)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI has all that the tests need, so there a skip hides a fault."""
    report = yield
    if (
        report.skipped
        and os.environ.get("CICBENCH_NO_SKIPS")
        and not item.get_closest_marker("cuda")
    ):
        report.outcome, report.longrepr = "failed", f"No test may skip here. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    torch.set_num_threads(1)  # the models here are too small to gain from more


@pytest.fixture(scope="session", autouse=True)
def empty_cache(tmp_path_factory):
    os.environ["CICBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def references_may_be_entered():
    """Tests make entries of a known quality out of references, which a real entry must not do."""
    limit, tracks._MOST_EQUAL_TO_A_REFERENCE = tracks._MOST_EQUAL_TO_A_REFERENCE, 1.0
    return limit


@pytest.fixture
def real_ranking(references_may_be_entered, monkeypatch):
    monkeypatch.setattr(tracks, "_MOST_EQUAL_TO_A_REFERENCE", references_may_be_entered)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("CICBENCH_TEST_DATA"):
        pytest.skip("needs real data: set CICBENCH_TEST_DATA (see docs/development.md)")
    return Path(os.environ["CICBENCH_TEST_DATA"])


@pytest.fixture(scope="session")
def java():
    if not shutil.which("java"):
        pytest.skip("needs Java")


@pytest.fixture
def jobs_in_this_process(monkeypatch):
    run_jobs_in_this_process(monkeypatch)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A tab with no stored state, in which a script's error or any request fails the test."""
    faults = []
    with browser.new_context(offline=True) as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("request", lambda sent: sent.url.startswith("http") and faults.append(sent.url))
        yield tab
    assert faults == []


@pytest.fixture(scope="session")
def real(data):
    """Builds a built-in recipe from the real data, once."""
    built = {}

    def build(recipe):
        folders = {
            "coco-part": ["coco-part"],
            "coco-karpathy": ["coco-fullsize", "coco-karpathy"],
            "coco-long": ["coco-fullsize", "coco-karpathy"],
            "flickr8k": ["flickr30k", "flickr8k"],
            "mixed": ["flickr30k", "flickr8k", "rsicd"],
        }.get(recipe, [recipe.partition("-")[0].replace("coco", "coco-fullsize")])
        if recipe not in built:
            sources = [data / name for name in folders]
            built[recipe] = cicbench.build_benchmark(recipe.replace("-part", "-paper"), sources)
        return built[recipe]

    return build


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """Synthetic shapes: data/, bench/, and features/ with a grid."""
    folder = tmp_path_factory.mktemp("shapes")
    shapes.draw_dataset(folder / "data", copies=2)
    (folder / "recipe.toml").write_text(shapes.RECIPE)
    bench = cicbench.build_benchmark(folder / "recipe.toml", folder / "data", out=folder / "bench")
    cicbench.extract_features(
        bench,
        folder / "data",
        folder / "features",
        encoder="fixed-filters",
        grid=True,
        precision="float32",
    )
    return folder


@pytest.fixture(scope="session")
def bench(world):
    return cicbench.load_benchmark(world / "bench")


@pytest.fixture
def train(bench, world, tmp_path):
    """Trains a tiny model on the shapes."""

    def run(learner="ft", out="run", seed=0, force=False, overfit=None, **settings):
        little_replay = LITTLE_REPLAY if learner == "gfr" else {}
        return cicbench.train(
            bench,
            world / "features",
            tmp_path / out,
            learner=learner,
            seed=seed,
            settings=TINY | little_replay | settings,
            force=force,
            overfit=overfit,
            device="cpu",
        )

    return run


@pytest.fixture(scope="session")
def run(bench, world):
    """A fine-tuning RUN that has learned something. Tests must not change it."""
    settings = TINY | {"epochs": 16}  # with fewer, it would not yet look at the images
    return cicbench.train(bench, world / "features", world / "run", settings=settings, device="cpu")


@pytest.fixture(scope="session")
def result(bench, world, run):
    return cicbench.evaluate(bench, run, world / "result", features=world / "features")


@pytest.fixture
def entered(bench, tmp_path):
    """Scores an entry that is right for a share of each task's images, and silent for the rest."""
    right = first_references(bench)
    folders = (tmp_path / f"entry{number}" for number in itertools.count())

    def enter(name, share=0.5, seed=0, before=None, out=None, **declared):
        draw = random.Random(f"{name} {seed}")

        def captions(share):
            ids = [task.images("test")["image_id"].tolist() for task in bench]
            known = {key for own in ids for key in draw.sample(own, round(share * len(own)))}
            return {key: text if key in known else "nothing at all" for key, text in right.items()}

        entry = cicbench.SubmissionWriter(
            bench, next(folders), name=name, seed=seed, **REFERENCE_TRACK | declared
        )
        if before is not None:
            entry.add("before", captions(before))
        for task in bench:
            # It has not met the last task at first, so even a perfect entry changes.
            unmet = bench[-1].image_ids("test") if task.index == 0 else ()
            entry.add(task, captions(share) | dict.fromkeys(unmet, "not met yet"))
        return cicbench.evaluate(bench, entry.path, out)

    return enter


@pytest.fixture
def without_plots(monkeypatch):
    """Drawing is the slowest part of a board."""
    skip_board_plots(monkeypatch)


@pytest.fixture
def board_of(tmp_path, without_plots):
    """Builds a board without its plots, and gives its table by name."""

    def build(results, out="board", **options):
        frame = cicbench.build_leaderboard(results, tmp_path / out, force=True, **options)
        return frame.set_index("name")

    return build


@pytest.fixture
def context(bench, world):
    """Gives what a run starts from."""

    def make(learner="ft", **settings):
        torch.manual_seed(0)
        return prepare(bench, world / "features", learner, settings=TINY | settings, device="cpu")

    return make


@pytest.fixture
def evaluate(bench, world):
    return lambda run, **rest: cicbench.evaluate(bench, run, features=world / "features", **rest)
