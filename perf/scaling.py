"""Time and memory at Flickr8k's size, and at ten times that, on synthetic captions."""

import csv
import random
import re
import shutil
import threading
import time
from pathlib import Path

from measure import Cost, isolated, whole_command
from splitting import RECIPE

IMAGES, RESULTS, GRID_IMAGES = 8000, 20, 1000


def run(data: Path, scratch: Path) -> None:
    costs: dict[str, list[Cost]] = {"split": [], "evaluate": [], "leaderboard": []}
    for scale in (1, 10):
        folder = scratch / str(scale)
        write_table(folder, IMAGES * scale, 5)
        bench, entry = folder / "bench", folder / "entry"
        arguments = [folder / "recipe.toml", "--source", folder / "a.csv", "--out", bench]
        costs["split"].append(whole_command(f"split, {scale}x", "split", *arguments))
        isolated(write_entry, bench, entry)
        arguments = [bench, entry, "--out", folder / "result"]
        costs["evaluate"].append(whole_command(f"evaluate, {scale}x", "evaluate", *arguments))
        results = copies(scratch / "1/result", folder, RESULTS * scale)
        name = f"leaderboard of {len(results)} results"
        board = whole_command(name, "leaderboard", *results, "--out", folder / "board")
        costs["leaderboard"].append(board)
    for name, (usual, large) in costs.items():
        ratios = large.seconds / usual.seconds, large.gigabytes / usual.gigabytes
        print(f"{name} at 10x: {ratios[0]:.1f}x the time, {ratios[1]:.1f}x the memory")
    isolated(write_long_results, scratch / "long", 50, 10)
    results = sorted(scratch.glob("long/result*"))
    whole_command(
        "leaderboard of 50 tasks", "leaderboard", *results, "--out", scratch / "long/board"
    )
    for scale in (1, 10):
        folder = scratch / f"grid{scale}"
        write_table(folder, GRID_IMAGES * scale, 1)
        own = isolated(memory_in_training, folder)
        grid = (folder / "features/grid.npy").stat().st_size / 1e9
        print(f"training on {grid:.1f} GB of grid features: {own:.2f} GB of its own memory")


def sentence(draw: random.Random) -> str:
    return " ".join(f"w{int(draw.paretovariate(0.4)) % 20_000}" for _ in range(draw.randint(6, 16)))


def write_table(folder: Path, images: int, captions: int) -> None:
    folder.mkdir()
    draw = random.Random(0)
    (folder / "recipe.toml").write_text(RECIPE)
    with (folder / "a.csv").open("w") as file:
        csv.writer(file).writerows(
            [("image", "caption", "label")]
            + [
                (str(i), sentence(draw), "abc"[i % 3])
                for i in range(images)
                for _ in range(captions)
            ]
        )


def write_entry(bench_folder: Path, out: Path) -> None:
    import cicbench

    bench, draw = cicbench.load_benchmark(bench_folder), random.Random(1)
    entry = cicbench.SubmissionWriter(bench, out, name="copied", seed=0)
    for task in bench:
        entry.add(task, {key: sentence(draw) for key in bench.images("test")["image_id"]})


def write_long_results(folder: Path, tasks: int, entries: int) -> None:
    """Each task has 100 test images. An entry forgets more of a task with every later one."""
    import cicbench

    folder.mkdir()
    draw, names = random.Random(0), [f"category-{number}" for number in range(tasks)]
    listed = ", ".join(f'{{ name = "{name}" }}' for name in names)
    (folder / "long.toml").write_text(f'dataset = "table"\ntasks = [{listed}]\n')
    splits = ["train"] * 10 + ["test"] * 100
    rows = [(f"{n}-{i}", sentence(draw), n, split) for n in names for i, split in enumerate(splits)]
    with (folder / "a.csv").open("w") as file:
        csv.writer(file).writerows([("image", "caption", "label", "split"), *rows])
    bench = cicbench.build_benchmark(folder / "long.toml", folder / "a.csv", out=folder / "bench")
    for number in range(entries):
        entry = cicbench.SubmissionWriter(bench, folder / f"entry{number}", name=f"entry {number}")
        for stage in bench:
            kept = {t.name: 0.8 * (1 - number / 40) ** (stage.index - t.index) for t in bench}
            captions = {
                key: text if draw.random() < kept[task] else "w1 w2 w1"
                for key, text, task, split in rows
                if split == "test" and bench[task].index <= stage.index
            }
            entry.add(stage, captions)
        cicbench.evaluate(bench, entry.path, folder / f"result{number}")


def copies(result: Path, folder: Path, count: int) -> list[Path]:
    """Each is an entry of its own, which makes the most rows."""
    paths = [shutil.copytree(result, folder / f"copy{number}") for number in range(count)]
    for path in paths:
        record = path / "result.json"
        record.write_text(record.read_text().replace('"copied"', f'"{path.name}"'))
    return paths


def memory_in_training(folder: Path) -> float:
    """The peak that is not a file's pages, which the system can drop, in GB."""
    import numpy as np

    import cicbench
    from cicbench.features.store import MANIFEST, FeaturesManifest, dtype_of
    from cicbench.storage.formats import json_bytes

    bench = cicbench.build_benchmark(folder / "recipe.toml", folder / "a.csv")
    manifest = FeaturesManifest(
        dataset=bench.recipe.image_collection,
        encoder="zeros",
        transform=None,
        precision="float32",
        size=2048,
        grid=(7, 7),
        image_ids=bench.images()["image_id"].tolist(),
    )
    (features := folder / "features").mkdir()
    (features / MANIFEST).write_bytes(json_bytes(manifest))
    for name, shape in manifest.shapes().items():
        np.lib.format.open_memmap(features / f"{name}.npy", "w+", dtype_of(name), shape)
    kibibytes: list[int] = []

    def watch() -> None:
        while True:
            status = Path("/proc/self/status").read_text()
            kibibytes.append(int(re.findall(r"RssAnon:\s*(\d+)", status)[0]))
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    sizes = dict.fromkeys(["embedding_size", "hidden_size", "cell_size", "attention_size"], 8)
    settings = {"decoder": "attention", "epochs": 1, **sizes}
    cicbench.train(bench, features, folder / "run", settings=settings, device="cpu")
    return max(kibibytes) * 1024 / 1e9
