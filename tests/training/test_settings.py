import sys
from dataclasses import dataclass
from importlib import resources
from typing import get_args

import numpy as np
import pytest

import cicbench
from cicbench.learners.registry import LEARNERS
from cicbench.splits.recipe import Preset
from cicbench.storage.formats import toml_bytes
from cicbench.training.config import Config
from cicbench.training.context import prepare
from cicbench.training.settings import preset_file
from helpers import SAVED_FORMS, TINY, refused, same_weights, write


def resolve(name, learner, **changes):
    config = Config(preset_file(name), learner, [("--set", changes)])
    return config.settings, config.learner.settings


@pytest.mark.parametrize(
    ("name", "shared", "lwf", "ratt"),
    [
        ("coco", (128, 4e-4, 20, 30, 24), 1, (400, 5000)),
        ("flickr30k", (32, 1e-4, 50, 70, 38), 2, (2000, 5)),
    ],
)
def test_the_papers_presets(name, shared, lwf, ratt):
    s, own = resolve(name, "ratt")
    assert (s.batch_size, s.learning_rate, s.epochs, s.first_task_epochs, s.max_words) == shared
    sizes = Config(preset_file(name), "ft", []).decoder_settings
    assert (sizes.embedding_size, sizes.hidden_size) == (256, 512)
    assert (own.s_max, own.strength) == ratt
    assert resolve(name, "lwf")[1].strength == lwf


def test_a_recipe_can_name_each_preset_and_no_other():
    files = (resources.files("cicbench.training") / "presets").iterdir()
    names = {file.name.removesuffix(".toml") for file in files}
    assert names == {*get_args(Preset), "flickr8k-topics-0.2"}


def test_the_headline_preset_has_the_settings_of_the_published_rows():
    for name in LEARNERS.keys() - {"olora"}:
        published = cicbench.load_result(f"published:flickr8k-topics/{name}-seed0").declaration
        ours = Config(preset_file("flickr8k-topics"), name, []).spec("float32", [], 0, None)
        assert ours.differences(published.spec) == [], name


def test_a_misspelt_learner_under_with_is_refused():
    with refused("rat", "ratt"):
        resolve("coco", "ft", **{"with": {"rat": {"learning_rate": 1}}})


def test_a_table_under_with_applies_to_a_users_learner_and_to_no_other(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    write(tmp_path / "tabled.py", "import cicbench\nclass Mine(cicbench.Learner): pass\n")
    tables = {"with": {"tabled:Mine": {"epochs": 3}}}
    assert resolve("coco", "tabled:Mine", **tables)[0].epochs == 3
    assert resolve("coco", "ft", **tables)[0].epochs == 20
    with refused("tabled:Mine", "module:Class"):  # a class could have come from any module
        resolve("coco", sys.modules["tabled"].Mine, **tables)
    with refused("--set, with", "Mien", "Mine"):
        resolve("coco", "tabled:Mine", **{"with": {"tabled:Mien": {"epochs": 3}}})


def test_text_from_the_command_line_is_converted():
    shared, own = resolve(
        "coco", "lwf", epochs="1", learning_rate="1e-2", freeze_embeddings="false"
    )
    assert (shared.epochs, shared.first_task_epochs, shared.learning_rate) == (1, 1, 0.01)
    assert own.freeze_embeddings is False


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_config_lies_between_the_preset_and_set(bench, world, tmp_path, form):
    text = "# Für das Café\nepochs = 3\nbatch_size = 5\n[ewc]\nstrength = 9\n[lwf]\nstrength = 4\n"
    config = write(tmp_path / "c.toml", SAVED_FORMS[form](text))
    chosen = prepare(
        bench, world / "features", "ewc", settings={"batch_size": 7}, config=config
    ).config
    assert (chosen.settings.epochs, chosen.settings.batch_size) == (3, 7)
    assert chosen.learner.settings.strength == 9


@pytest.mark.parametrize(
    ("learner", "settings", "phrases"),
    [
        ("ft", {"epoch": 1}, ["--set", "Did you mean 'epochs'"]),
        ("ft", {"strength": 1}, ["no setting 'strength'"]),
        ("ft", {"ewc": {"strenght": 1}}, ["Did you mean 'strength'"]),
        ("ft", {"EWC": {"strength": 1}}, ["Did you mean 'ewc'"]),
        ("ft", {"epochs": "-1"}, ["--set", "epochs", ">= 0"]),
        ("ft", {"learning_rate": "nan"}, ["learning_rate"]),
        ("ewc", {"strength": "much"}, ["--set", "strength", "float"]),
        ("ft", {"decoder": "atention"}, ["Did you mean 'attention'"]),
        ("rat", {}, ["Did you mean 'ratt'"]),
        ("nowhere:Mine", {}, ["Cannot import nowhere"]),
        ("json:JSONDecoder", {}, ["not a subclass of cicbench.Learner"]),
        ("models/mine.py:Mine", {}, ["module:name"]),
    ],
)
def test_mistakes(bench, world, learner, settings, phrases):
    with refused(*phrases):
        prepare(bench, world / "features", learner, settings=settings)


def test_a_device_that_is_not_there(bench, world):
    with refused("cuda:99", "--device cpu"):
        prepare(bench, world / "features", device="cuda:99")


class Tall(cicbench.Decoder):
    @dataclass(frozen=True)
    class Settings(cicbench.DecoderSettings):
        rank: int = 1
        attention: bool = False


@pytest.fixture
def chosen(bench, world):
    return lambda *given, **rest: prepare(bench, world / "features", *given, **rest).config


def test_a_name_that_the_decoder_and_the_learner_share_needs_a_prefix(chosen, tmp_path):
    def ranks(**options):
        config = chosen("adapters", decoder=Tall, **options)
        return config.decoder_settings.rank, config.learner.settings.rank

    for options in [{"settings": {"rank": 5}}, {"config": write(tmp_path / "c", "rank = 5")}]:
        with refused("both the decoder and the learner", "Tall.rank or adapters.rank"):
            ranks(**options)
    assert ranks(settings={"Tall.rank": 5, "attention": True}) == (5, 2)
    assert ranks(settings={"decoder.rank": 5, "adapters.rank": 7}) == (5, 7)
    assert ranks(config=write(tmp_path / "c", "[Tall]\nrank = 5")) == (5, 2)
    for learner in ("adapters", "ft"):
        listing = toml_bytes(chosen(learner, decoder=Tall, settings={"Tall.rank": 5}).table())
        assert ranks(config=write(tmp_path / "settings.toml", listing)) == (5, 2)


@pytest.mark.parametrize(
    "idle", [{"lwf.strength": 1}, {"attention.hidden_size": 2}, {"strength": 1}, {"augment": True}]
)
def test_an_idle_setting_changes_nothing(chosen, idle):
    plain = {"ewc.strength": 2}
    assert chosen("ewc", settings=idle | plain).table() == chosen("ewc", settings=plain).table()


def test_a_presets_size_is_never_a_learners_setting():
    class Probe(cicbench.Learner):
        @dataclass
        class Settings:
            hidden_size: int = 7

    config = Config(preset_file("flickr8k-topics"), Probe, [])
    assert (config.learner.settings.hidden_size, config.decoder_settings.hidden_size) == (7, 256)


def test_numpy_numbers_are_seeds_and_settings(train):
    plain = train("ewc", "plain", seed=3, epochs=1, strength=0.5)
    settings = {key: np.asarray(value)[()] for key, value in TINY.items()}
    settings |= {"epochs": np.int32(1), "ewc": {"strength": np.float32(0.5)}}
    assert same_weights(plain, train("ewc", seed=np.int64(3), **settings))
    assert cicbench.derived_seed(np.int64(3), "a") == cicbench.derived_seed(3, "a")
    with refused("--seed", "int"):
        train(out="half", seed=np.float64(0.5))
