from types import SimpleNamespace

import pytest

import cicbench
import tiny_models
from cicbench.demo import shapes

SHORT = {"max_new_tokens": 6, "batch_size": 40, "learning_rate": 0.02}


@pytest.fixture(autouse=True)
def no_plots(without_plots):
    """A sweep ends with a board, whose plots take seconds and have their own tests."""


@pytest.fixture(scope="session")
def small(world):
    """The shapes, with few images."""
    recipe = world / "small.toml"
    recipe.write_text(shapes.RECIPE + "\n[caps]\ntrain = 24\nval = 4\ntest = 4\n")
    return cicbench.build_benchmark(recipe, world / "data", out=world / "small")


@pytest.fixture(scope="session")
def tiny(small, world):
    """Returns a family's tiny model, its features, and a function that trains it."""
    made = {}

    def make(family):
        folder = getattr(tiny_models, f"tiny_{family}")(small, world / family)
        features, name = world / f"{family}-features", f"hf:{folder}"
        chosen = {"decoder": name}
        if family == "gpt2":
            features, chosen = world / "features", {"decoder": "gpt2", "base": str(folder)}
        else:
            options = {"encoder": name, "precision": "float32"}
            cicbench.extract_features(small, world / "data", features, **options)

        def train(out, learner="ft", **settings):
            settings = SHORT | chosen | settings
            return cicbench.train(small, features, out, learner=learner, settings=settings)

        return SimpleNamespace(
            folder=folder, name=name, features=features, settings=SHORT | chosen, train=train
        )

    return lambda family: made.get(family) or made.setdefault(family, make(family))
