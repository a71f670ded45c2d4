"""The whole job on synthetic data, with no download."""

import gc

from cicbench.boards.board import publish_board
from cicbench.demo import shapes
from cicbench.features.encoders import WEIGHTLESS_ENCODER
from cicbench.features.extract import extract_features
from cicbench.files import StrPath
from cicbench.notices import notice, quiet
from cicbench.scoring.evaluate import evaluate
from cicbench.splits.build import build_benchmark
from cicbench.statistics.scores import Scores
from cicbench.storage.outputs import output_folder
from cicbench.training.run import train

LEARNERS = ("ft", "ewc", "lwf", "ratt")
SETTINGS = {
    "embedding_size": 48,
    "hidden_size": 96,
    "batch_size": 32,
    "learning_rate": 5e-3,
    "epochs": 10,
    "max_words": 14,
}
_COPIES = 10


def run_demo(out: StrPath, force: bool = False) -> Scores:
    with output_folder(out, "a demo", force=force) as folder:
        (folder / "README.txt").write_text(
            f"All in this folder is made from {shapes.DESCRIPTION}.\n"
        )
        data, recipe, features = folder / "data", folder / "recipe.toml", folder / "features"
        notice("Drawing synthetic images, and splitting them into tasks.")
        shapes.draw_dataset(data, _COPIES)
        recipe.write_text(shapes.RECIPE)
        bench = build_benchmark(recipe, data, out=folder / "bench")
        extract_features(
            bench,
            data,
            features,
            encoder=WEIGHTLESS_ENCODER,
            grid=True,
            images_are="synthetic",
            precision="float32",
        )
        results = []
        for learner in LEARNERS:
            notice(f"Training and evaluating {learner}.")
            with quiet():
                run = train(
                    bench, features, folder / "runs" / learner, learner=learner, settings=SETTINGS
                )
            results.append(evaluate(bench, run, folder / "results" / learner, features=features))
        gc.collect()  # this unmaps the features, without which Windows cannot rename the folder
        return publish_board(results, folder / "leaderboard", verify=bench)
