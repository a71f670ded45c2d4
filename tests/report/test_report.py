"""A paper's tables, figures and citation, against the numbers in the results' own files."""

import errno
import importlib.metadata
import json
import re
import shutil
import statistics
import subprocess
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from PIL import Image

import cicbench
from cicbench.scoring.declaration import Costs
from helpers import ODD_NAMES, ROOT, cli, first_references, refused, write

PUBLISHED = ROOT / "leaderboard/results/flickr8k"
NAMES = ("ft", "ratt", "joint")


def stored(name):
    files = (PUBLISHED / f"{name}-seed{seed}/result.json" for seed in range(3))
    return [json.loads(file.read_text("utf-8")) for file in files]


def matrices(name, metric):
    return np.array([each["scores"][metric] for each in stored(name)])


@pytest.fixture(scope="module")
def published():
    return [cicbench.load_result(PUBLISHED / f"{n}-seed{seed}") for n in NAMES for seed in range(3)]


def cells(path):
    lines = [line for line in path.read_text("utf-8").splitlines() if line.startswith("|")]
    return {row[0]: row[1:] for row in (line[2:-2].split(" | ") for line in lines)}


def texts(figure):
    return " ".join(text.get_text() for text in figure.axes[0].texts)


def test_a_tables_means_and_spreads(published, tmp_path):
    columns = "cider,cider_forgetting,cider@animals,cider_learning_score,cider_zero_shot"
    frame = cicbench.report_table(published, tmp_path / "t.csv", columns=columns)
    pd.testing.assert_frame_equal(frame, pd.read_csv(tmp_path / "t.csv"), check_dtype=False)
    for name, line in frame.set_index("name").iterrows():
        r = matrices(name, "cider")
        by_seed = [
            r[:, 2].mean(axis=1),
            100 - 100 * (r[:, 2, 0] + r[:, 2, 1]) / (r[:, 0, 0] + r[:, 1, 1]),
            r[:, 2, 1],
            np.trace(r, axis1=1, axis2=2) / 3,
            (r[:, 0, 1] + r[:, 1, 2]) / 2,
        ]
        for key, values in zip(columns.split(","), by_seed, strict=True):
            expected = [statistics.mean(values), statistics.stdev(values)]
            assert [line[key], line[f"{key}_sd"]] == pytest.approx(expected, abs=1e-9)
    assert frame["name"].tolist() == [*NAMES]


def test_bold_marks_labels_and_notes(published, tmp_path):
    keys, labels = ["cider", "forgetting", "bleu4@vehicles"], {"ratt": "RATT", "vehicles": "cars"}
    options = {"columns": [*keys, "zero_shot"], "baseline": "ft", "labels": labels}
    frame = cicbench.report_table(published, out := tmp_path / "t.md", **options)
    table = cells(out)
    assert table["method"] == ["CIDEr ↑", "forgetting % ↓", "BLEU-4 on cars ↑", "next-task score ↑"]
    # joint has the better figures, but it is a bound.
    assert [name for name in table if "**" in table[name][0]] == ["RATT"]
    assert [name for name in table if "**" in table[name][1]] == ["RATT"]
    finals = matrices("ft", "cider")[:, 2].mean(axis=1)
    assert table["ft"][0] == f"{finals.mean():.3f} ± {statistics.stdev(finals):.3f}"
    tests = cicbench.compare(published, "ft", keys)
    assert set(tests["p"] < 0.05) == {True, False}
    for line in tests.itertuples():
        name = labels.get(line.name, line.name)
        assert table[name][keys.index(line.metric)].endswith(r"\*") == (line.p < 0.05)
        assert frame.set_index("name").loc[name, f"{line.metric}_p"] == line.p
    notes = out.read_text("utf-8")
    for phrase in ("over 3 seeds", "6 comparisons by Holm", "bound: joint", "no test of next-task"):
        assert phrase in notes


def test_costs(entered, tmp_path):
    def with_costs(seed, seconds):
        result = entered("kept", seed=seed, old_data=True, memory=20, parameters_per_task=1500)
        costs = Costs(device="a CPU", seconds=seconds, learner_bytes=2_500_000)
        declaration = msgspec.structs.replace(result.declaration, costs=costs)
        return msgspec.structs.replace(result, declaration=declaration)

    results = [with_costs(0, 60), with_costs(1, 180), entered("plain")]
    columns = "training_minutes,parameters_per_task,memory,memory_mb"
    cicbench.report_table(results, out := tmp_path / "t.md", columns=columns)
    assert cells(out)["kept"] == ["2", "2.0 ± 1.4", "1,500", "20", "2.5"]
    assert cells(out)["plain"] == ["1", "–", "0", "0", "–"]


def test_a_table_has_no_star_for_one_run_unless_it_asks_for_the_images_only(entered, tmp_path):
    results = [entered("low", 0.25), entered("high", 1)]
    frame = cicbench.report_table(results, out := tmp_path / "t.md", baseline="low")
    assert frame["bleu4_p"].isna().all()
    assert "\\*" not in out.read_text("utf-8")
    assert "second seed" in out.read_text("utf-8")
    frame = cicbench.report_table(results, out, baseline="low", images_only=True, force=True)
    assert cells(out)["high"][0].endswith(r"\*")
    assert "images only" in out.read_text("utf-8")
    assert set(frame["covers"]) == {"images only"}


def test_only_an_entry_that_a_board_would_rank_is_bold(entered, tmp_path):
    undeclared = msgspec.structs.replace(entered("best", 1), declaration=None, track="unranked")
    results = [undeclared, entered("a", 0.75), entered("b", 0.25)]
    cicbench.report_table(results, out := tmp_path / "t.md", columns="bleu4")
    assert [name for name, row in cells(out).items() if "**" in row[0]] == ["a"]


def test_settings_as_columns(entered, tmp_path):
    results = [
        entered("ewc", trials=8, settings={"rate": 1e-5, "ewc": {"strength": 300.0, "rate": 2}}),
        entered("lwf", settings={"rate": 0.001, "lwf": {"strength": 1}, "image_at": "every_word"}),
    ]
    columns = "settings.rate,settings.strength,settings.ewc.strength,settings.image_at,trials"
    frame = cicbench.report_table(results, out := tmp_path / "t.md", columns=columns)
    assert cells(out)["ewc"] == ["1e-05", "300", "300", "–", "8"]
    assert cells(out)["lwf"] == ["0.001", "1", "–", r"every\_word", "–"]
    assert frame["settings.rate"].tolist() == [1e-5, 0.001]
    cicbench.report_table(results, out := tmp_path / "t.tex", columns=columns)
    assert r"& every{\_}word &" in out.read_text("utf-8")
    with refused("Did you mean 'rate'"):
        cicbench.report_table(results, columns="settings.rat")
    with refused("Give a.size or b.size"):
        both = entered("c", settings={"a": {"size": 1}, "b": {"size": 2}})
        cicbench.report_table(both, columns="settings.size")


def test_the_score_against_the_memory_held():
    folders = [PUBLISHED / name for name in ("ft-seed3", "replay-seed0", "lookup-4-seed0")]
    records = [json.loads((each / "result.json").read_text("utf-8")) for each in folders[:2]]
    (axes,) = cicbench.report_plot("storage", folders).axes
    expected = [
        [each["declaration"]["costs"]["learner_bytes"] / 1e6, each["summary"]["final"]["bleu4"]]
        for each in records
    ]
    assert np.vstack([each.get_xydata() for each in axes.lines[:-1]]) == pytest.approx(
        np.array(expected)
    )
    assert axes.get_xlim()[0] < expected[0][0] == 0
    with refused("memory_mb"):
        cicbench.report_plot("storage", folders[2])


def test_a_wide_table_of_odd_names_compiles_and_fits(entered, tmp_path):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and pdftotext")
    results = [entered(name, 1 - place / 8) for place, name in enumerate(ODD_NAMES)]
    options = {"columns": "bleu4,cider@tasks,rouge_l@tasks,parameters", "width": 4.75}
    cicbench.report_table(results, tmp_path / "t.tex", baseline=ODD_NAMES[-1], **options)
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    write(tmp_path / "a.tex", start + r"\noindent\input{t}\end{document}")
    for command in ("pdflatex -halt-on-error a.tex", "pdftotext -layout a.pdf"):
        subprocess.run(command.split(), cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    assert "Overfull" not in (tmp_path / "a.log").read_text()
    text = (tmp_path / "a.txt").read_text("utf-8").translate(str.maketrans("ˆ˜", "^~", " "))
    # TeX draws an underscore as a rule, which is no text to extract.
    assert [name for name in ODD_NAMES if re.sub("[_ ]", "", name) not in text] == []
    assert "=SUM(A1)1.000" in text


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"out": "t.xlsx"}, ".tex"),
        ({"columns": "cider_forgeting"}, "Did you mean 'cider_forgetting'"),
        ({"columns": "parameters@scene"}, "by task"),
        ({"entries": "rat"}, "Did you mean 'ratt'"),
        ({"labels": {"rat": "RATT"}}, "Did you mean 'ratt'"),
        ({"labels": {"ratt": "ft"}}, "both be shown as 'ft'"),
    ],
)
def test_mistakes_in_a_table(published, options, phrase):
    with refused(phrase):
        cicbench.report_table(published[2:4], **options)


def test_idle_options_change_nothing(tmp_path):
    given = ["report", "table", PUBLISHED / "ft-seed0", "--out"]
    cli(*given, tmp_path / "plain.csv")
    idle = "--width 4 --digits 2 --no-notes --label scene=S --label ft=A --label ft=ft"
    cli(*given, tmp_path / "idle.csv", *idle.split())
    assert (tmp_path / "idle.csv").read_bytes() == (tmp_path / "plain.csv").read_bytes()


@pytest.mark.parametrize(
    "arguments", ["table --out a.csv", "table --out a.tex", "plot summary --out a.svg"]
)
def test_a_full_disk_leaves_the_old_file(arguments, tmp_path, monkeypatch):
    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[:5])
        raise OSError(errno.ENOSPC, "No space left")

    old = write(tmp_path / arguments.split()[-1], "old")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Path, "write_bytes", write_half)
    done = cli("report", *arguments.split(), PUBLISHED / "ft-seed0", "--force")
    assert "No space left" in done.stderr
    assert (old.read_text(), list(tmp_path.iterdir())) == ("old", [old])


def test_a_citation_replaces_only_its_own_bibtex(published, tmp_path):
    out, bibliography = tmp_path / "refs.tex", tmp_path / "refs.bib"
    for _ in range(2):
        ours = cicbench.cite(published[0], out, force=True).bibtex
        assert bibliography.read_text() == ours
    out.unlink()
    for mine in ("@book{mine}", ours + "@book{mine}"):
        write(bibliography, mine)
        with refused(bibliography, "did not write"):
            cicbench.cite(published[0], out, force=True)
        assert (bibliography.read_text(), out.exists()) == (mine, False)


def test_only_force_replaces_a_file(published, tmp_path):
    out = write(tmp_path / "t.md", "mine")
    with refused("--force"):
        cicbench.report_table(published[0], out)
    assert out.read_text() == "mine"
    cicbench.report_table(published[0], out, force=True)
    assert "ft" in cells(out)


def test_the_curves_are_means_over_the_seeds(published):
    options = {"metric": "cider", "entries": "ratt,ft", "labels": {"ft": "fine-tuning"}}
    figure = cicbench.report_plot("stages", published, tasks="animals", **options)
    (axes,) = figure.axes
    ratt, ft, floor = (line.get_ydata() for line in axes.lines)
    assert ft == pytest.approx(matrices("ft", "cider")[:, 1:, 1].mean(axis=0))
    assert ratt == pytest.approx(matrices("ratt", "cider")[:, 1:, 1].mean(axis=0))
    assert floor[0] == stored("ft")[0]["floor"]["scores"]["cider"][1]
    legend = [text.get_text() for text in figure.legends[0].texts]
    assert legend == ["ratt", "fine-tuning", "image-blind floor"]
    r = matrices("ft", "cider").mean(axis=0)
    summary = cicbench.report_plot("summary", published, **options).axes[0].lines[1]
    assert summary.get_ydata() == pytest.approx([r[0, 0], r[1, :2].mean(), r[2].mean()])
    point = cicbench.report_plot("forgetting", published, **options).axes[0].lines[1]
    lost = np.mean(
        [100 - 100 * r[2, :2].sum() / r[:2, :2].trace() for r in matrices("ft", "cider")]
    )
    assert point.get_xydata()[0] == pytest.approx([r.trace() / 3, lost])


@pytest.mark.parametrize("kind", ["summary", "stages", "forgetting", "matrices", "epochs", "units"])
def test_a_plot_has_a_columns_width_and_its_own_fonts(published, kind, tmp_path):
    figure = cicbench.report_plot(kind, published[2:4], tmp_path / "a.pdf")
    pdf = (tmp_path / "a.pdf").read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 234 ", pdf)  # 3.25 inches
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    drawn = figure.get_tightbbox()
    assert -0.01 < drawn.x0 < drawn.x1 < 3.26


def test_the_command_draws_each_format(tmp_path):
    for name in ("a.png", "a.svg"):
        given = [PUBLISHED / "ft-seed0", "--width", 4, "--out", tmp_path / name]
        assert "test BLEU-4" in cli("report", "plot", "summary", *given).stderr
    assert Image.open(tmp_path / "a.png").width == 4 * 300
    assert "<text" not in (tmp_path / "a.svg").read_text("utf-8")


def test_the_epochs_plot_names_the_metric_that_training_recorded(published):
    figure = cicbench.report_plot("epochs", published[0], metric="cider")
    assert figure.get_supylabel() == "validation BLEU-4"


def test_plots_that_cannot_be_drawn(published):
    with refused("Did you mean 'stages'"):
        cicbench.report_plot("stage", published[0])
    with refused("reserves units"):
        cicbench.report_plot("units", published[0])


@pytest.fixture
def forgetful(bench, tmp_path):
    """An entry that copies a reference, and at the end has lost one image. Gives that one too."""
    references = bench.captions("test").groupby("image_id")["text"].last().to_dict()
    lost = bench["round"].images("test")["image_id"].iloc[3]
    entry = cicbench.SubmissionWriter(bench, tmp_path / "entry", name="mine")
    for task in bench:
        entry.add(task, references | ({lost: "all gone $5$"} if task.name == "pointed" else {}))
    return cicbench.evaluate(bench, entry.path), lost, references[lost]


def test_the_most_forgotten_image_with_its_own_photograph_and_captions(forgetful, bench, world):
    result, lost, learned = forgetful
    figure = cicbench.report_examples(result, bench, world / "data", most_forgotten=True, width=12)
    human = bench.captions("test").query("image_id == @lost")["text"].iloc[0]
    assert f"round: {lost} human {human} mine {learned} all gone $5$ " in texts(figure)
    assert "whose CIDEr fell most" in texts(figure)
    name = bench.images("test").set_index("image_id")["file_name"][lost]
    (axes,), (file,) = figure.axes, (world / "data").rglob(name)
    assert np.array_equal(axes.images[0].get_array(), Image.open(file).convert("RGB"))


def test_named_and_drawn_examples_say_so(forgetful, bench, world):
    result, lost, _ = forgetful

    def shown(**options):
        return texts(cicbench.report_examples(result, bench, world / "data", **options))

    assert re.search(f"round: {lost} .* named by the authors", shown(image_ids=[lost]))
    drawn = shown(seed=1, count=4)
    assert "at random, with seed 1" in drawn
    assert len(set(re.findall(r"(?:round|blocky): \S+", drawn))) == 4
    assert drawn == shown(seed=1, count=4) != shown(seed=2, count=4).replace("seed 2", "seed 1")
    with refused("no test image", "nowhere"):
        shown(image_ids="nowhere")
    with refused("flickr8k", "synthetic-shapes"):
        cicbench.report_examples(PUBLISHED / "ft-seed0", bench, world / "data")


def test_the_frame_has_every_score_of_every_seed(published):
    frame = cicbench.results_frame([PUBLISHED / "ft-seed1", published[0], published[5]])
    assert list(frame) == ["name", "seed", "stage", "task", "metric", "value"]
    expected = {
        (name, seed, stage, task, metric): value
        for name, seed in (("ft", 0), ("ft", 1), ("ratt", 2))
        for record in [stored(name)[seed]]
        for metric, matrix in record["scores"].items()
        for stage, row in zip(record["tasks"], matrix, strict=True)
        for task, value in zip(record["tasks"], row, strict=True)
        if value is not None
    }
    assert len(frame) == len(expected)
    assert frame.set_index(list(frame)[:-1])["value"].to_dict() == expected


def test_the_frame_has_the_stage_before_any_task(entered):
    frame = cicbench.results_frame(entered("a", share=0, before=1)).query("metric == 'rouge_l'")
    assert frame.query("stage == 'before'")["value"].tolist() == pytest.approx([1, 1, 1])


def test_the_citation_states_what_was_scored():
    record = stored("ft")[0]
    printed = cli("report", "cite", PUBLISHED / "ft-seed0").stdout
    for phrase in ("flickr8k", record["fingerprint"][:14], record["signature"], "@inproceedings"):
        assert phrase in printed


def test_the_repositorys_address_is_given_only_once_it_is_known(
    published, board_of, tmp_path, monkeypatch
):
    def shown():
        board_of(published[0])
        pages = [(tmp_path / "board" / n).read_text("utf-8") for n in ("README.md", "index.html")]
        steps = [page.rpartition("whoever keeps this board")[2][:200] for page in pages]
        return [cicbench.cite(published[0], tmp_path / "a.tex", force=True).bibtex, *steps]

    monkeypatch.setattr("cicbench.report.citation.distributions", lambda name: [])
    assert not any("http" in text or "url" in text for text in shown())
    write(tmp_path / "a.dist-info/METADATA", "Project-URL: Repository, https://example.org/c\n")
    installed = importlib.metadata.Distribution.at(tmp_path / "a.dist-info")
    monkeypatch.setattr("cicbench.report.citation.distributions", lambda name: [installed])
    assert all("https://example.org/c" in text for text in shown())


def test_forward_transfer(entered):
    result = entered("a", before=0.25)
    frame = cicbench.report_table([result, entered("b")], columns="cider_forward_transfer")
    r, before = result.scores["cider"], result.before.scores["cider"]
    expected = (r[0][1] - before[1] + r[1][2] - before[2]) / 2
    assert frame["cider_forward_transfer"].tolist() == pytest.approx(
        [expected, np.nan], nan_ok=True
    )


def test_validation_scores_say_so_everywhere(bench, world, board_of, tmp_path):
    references = first_references(bench, "val")
    for name in "ab":
        declared = {"name": name, "split": "val", "isolates_parameters": True}
        entry = cicbench.SubmissionWriter(bench, tmp_path / name, **declared)
        for task in bench:
            entry.add(task, {key: f"{text} {name}" for key, text in references.items()})
        cicbench.evaluate(bench, entry.path, tmp_path / "results" / name, split="val")
    results = tmp_path / "results"
    board_of(results)
    cicbench.report_table(results, tmp_path / "t.csv")
    for name in ("t.md", "t.tex"):
        cicbench.report_table(results, tmp_path / name, notes=False)
    shown = [
        re.sub("(?m)^%.*", "", path.read_text("utf-8"))
        for path in (*tmp_path.glob("t.*"), *tmp_path.glob("board/[!.]*"))
    ]
    shown += [cli("compare", results, "--baseline", "a", *more).stdout for more in ([], ["--json"])]
    shown += [cicbench.cite(results).paragraph, cicbench.results_frame(results).to_csv()]
    figures = [cicbench.report_examples(results, bench, world / "data", count=1)]
    figures += [cicbench.report_plot(kind, results) for kind in ("summary", "stages", "matrices")]
    figures.append(cicbench.report_plot("forgetting", results))
    shown += [" ".join(each.get_text() for each in figure.findobj(Text)) for figure in figures]
    assert [text[:60] for text in shown if "validation" not in text] == []


def test_a_score_against_a_setting(entered, tmp_path):
    def entry(name, learner, memory, share, seed=0):
        settings = {"learner": learner, learner: {"memory": memory}}
        return entered(name, share, seed, old_data=True, memory=memory, settings=settings)

    replay = [
        [entry("replay", "replay", memory, share + seed / 8, seed) for seed in range(2)]
        for memory, share in ((20, 0.75), (5, 0.25))
    ]
    derpp = [entry(f"derpp-{memory}", "derpp", memory, memory / 16) for memory in (5, 10)]
    results = [*replay[0], *replay[1], *derpp, plain := entered("ft")]
    labels = {"derpp-5": "derpp", "derpp-10": "derpp"}
    figure = cicbench.report_plot("setting", results, over="memory", metric="cider", labels=labels)
    legend = [text.get_text() for text in figure.legends[0].texts]
    assert legend == ["replay", "derpp", "ft", "image-blind floor"]
    (axes,) = figure.axes
    finals = np.array([[each.summary.final["cider"] for each in seeds] for seeds in replay[::-1]])
    mean, sd = finals.mean(axis=1), finals.std(axis=1, ddof=1)
    assert axes.lines[0].get_xydata() == pytest.approx(np.column_stack([[5, 20], mean]))
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert sorted(set(band)) == pytest.approx(sorted([*(mean - sd), *(mean + sd)]))
    assert axes.lines[1].get_xdata().tolist() == [5, 10]
    assert axes.lines[2].get_ydata()[0] == pytest.approx(plain.summary.final["cider"])
    idle = {"learner": "replay", "replay": {"memory": 100, "memory_total": 10}}
    total = entered("total", old_data=True, memory=100, memory_total=10, settings=idle)
    (axes,) = cicbench.report_plot("setting", [*derpp, total], over="memory").axes
    assert axes.get_xticks().tolist() == [5, 10]
    for kind, over, phrase in [
        ("setting", "memroy", "Did you mean 'memory'"),
        ("setting", None, "--over memory"),
        ("summary", "memory", "no other"),
    ]:
        with refused(phrase):
            cicbench.report_plot(kind, results, over=over)


def test_the_version_is_the_same_everywhere():
    version = importlib.metadata.version("cicbench")
    assert cicbench.__version__ == version
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
