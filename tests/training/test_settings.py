from importlib import resources
from typing import get_args

import pytest

from cicbench.splits.recipe import Preset
from cicbench.training.config import configure
from cicbench.training.context import prepare
from cicbench.training.settings import preset
from helpers import SAVED_FORMS, refused, write


def resolve(name, learner, **changes):
    config = configure(learner, [preset(name), ("--set", changes)])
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
    sizes = configure("ft", [preset(name)]).decoder_settings
    assert (sizes.embedding_size, sizes.hidden_size) == (256, 512)
    assert (own.s_max, own.strength) == ratt
    assert resolve(name, "lwf")[1].strength == lwf


def test_a_recipe_can_name_each_preset_and_no_other():
    files = (resources.files("cicbench.training") / "presets").iterdir()
    assert {file.name.removesuffix(".toml") for file in files} == set(get_args(Preset))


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
        ("ft", {"epochs": "0"}, ["--set", "epochs", "at least 1"]),
        ("ft", {"learning_rate": "nan"}, ["learning_rate"]),
        ("ewc", {"strength": "much"}, ["--set, strength", "a number, not text"]),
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
