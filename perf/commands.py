"""Every command's CPU time on a small and a large input, with and without Python's start-up."""

import contextlib
import io
import json
import time
from pathlib import Path

import torch

import cicbench
from cicbench.cli.main import main
from cicbench.demo import shapes
from measure import program_cost

COMMANDS = {
    "split": "split {recipe} --source {data} --out {out}/bench",
    "describe": "describe {out}/bench --out {out}/card",
    "export": "export {out}/bench --format coco --out {out}/coco",
    "features": "features {out}/bench --images {data} --encoder fixed-filters --out {out}/features",
    "train": "train {out}/bench --features {out}/features --set epochs=1 --out {out}/run",
    "evaluate": "evaluate {out}/bench {out}/run --features {out}/features --out {out}/result",
    "caption": "caption {checkpoint} {image}",
    "score": "score --references {references} --hypothesis {hypotheses}",
    "compare": "compare {results} --baseline ft",
    "report table": "report table {results} --out {out}/table.tex",
    "report plot": "report plot summary {results} --out {out}/summary.pdf",
    "report examples": "report examples {pair} --bench {out}/bench --images {data} --out {out}.pdf",
    "report cite": "report cite {results} --out {out}/setup.tex",
    "leaderboard": "leaderboard {results} --out {out}/board",
    "site": "site {out}/board --out {out}/index.html",
    "study create": "study create {pair} --bench {out}/bench --images {data} --out {out}/study",
    "sweep": "sweep {plan} --out {out}/sweep --dry-run",
}


def run(data: Path, scratch: Path) -> None:
    torch.set_num_threads(1)
    for inputs in (small(scratch / "small"), large(data, scratch / "large")):
        for name, command in COMMANDS.items():
            arguments = command.format_map(inputs).split()
            if "--out" in arguments and name != "sweep":
                arguments.append("--force")
            whole = program_cost(["-m", "cicbench", *arguments], True, OMP_NUM_THREADS="1")
            print(f"{name}, {inputs['size']}: {whole.seconds:.2f} s, {in_python(arguments):.2f} s")


def in_python(arguments: list[str]) -> float:
    """A command only calls its public function. The first use of a module still imports it."""
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        main(arguments, standalone_mode=False)
    return time.process_time() - start


def small(out: Path) -> dict[str, object]:
    """The demo's synthetic shapes, with two entries."""
    shapes.draw_dataset(out / "data", 2)
    (recipe := out / "recipe.toml").write_text(shapes.RECIPE)
    plan = out / "plan.toml"
    lines = ['bench = "bench"', 'features = "features"', 'entries = [{ learner = "ft" }]']
    plan.write_text("\n".join(lines))
    bench = cicbench.build_benchmark(recipe, out / "data")
    cicbench.extract_features(bench, out / "data", out / "f", encoder="fixed-filters")
    for name in ("ft", "ewc"):
        trained = cicbench.train(bench, out / "f", out / name, learner=name, settings={"epochs": 8})
        cicbench.evaluate(bench, trained, out / "results" / name, features=out / "f")
    (captions := out / "captions.json").write_text(json.dumps({"1": "a red circle"}))
    return {
        **{"size": "small", "out": out, "recipe": recipe, "data": out / "data", "plan": plan},
        **{"references": captions, "hypotheses": captions, "results": out / "results"},
        "pair": f"{out}/results/ft {out}/results/ewc",
        "checkpoint": out / "run/after-pointed.safetensors",
        "image": next((out / "data").rglob("*.png")),
    }


def large(data: Path, out: Path) -> dict[str, object]:
    """RSICD with its published board, and 5,000 captions of COCO."""
    plan = Path(__file__).parents[1] / "baselines/rsicd.toml"
    last = cicbench.build_benchmark("rsicd", data / "rsicd").task_names[-1]
    return {
        **{"size": "large", "out": out, "recipe": "rsicd", "data": data / "rsicd", "plan": plan},
        "references": data / "scoring/captions_val2017.json",
        "hypotheses": data / "scoring/Vinyals-et-al-2017.json",
        "results": "published:rsicd",
        "pair": "published:rsicd/ft-seed0 published:rsicd/ratt-seed0",
        "checkpoint": out / f"run/after-{last}.safetensors",
        "image": " ".join(map(str, sorted((data / "rsicd/RSICD_images").iterdir())[:200])),
    }
