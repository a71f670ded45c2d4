"""The boards in leaderboard/, against their results."""

import base64
import gzip
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import cicbench
from cicbench.boards.paper import reported
from cicbench.cli.leaderboard import command
from helpers import ROOT, cli, first_references, write

BOARDS = ROOT / "leaderboard"
OPEN = ["flickr30k", "flickr8k", "flickr8k-topics", "mixed", "rsicd"]
PACKED = re.compile('<script id="packed" type="application/json">(.*?)</script>')


def beside(name):
    return "".join(path.read_text("utf-8") for path in BOARDS.glob(name))


def without_copies(path):
    """Plots and compressed files differ in their bytes between releases of the libraries."""
    return re.sub('<a id="home".*?>', "", PACKED.sub("", path.read_text("utf-8")))


@pytest.mark.parametrize("results", sorted(BOARDS.glob("results/*")), ids=lambda path: path.name)
def test_each_board_verifies_and_is_up_to_date(results, real, java, tmp_path):
    committed, fresh = BOARDS / results.name, tmp_path / "board"
    # The data for the tests has the whole of COCO only with spliced captions.
    bench = (
        real(results.name) if results.name == "coco-part" or "coco" not in results.name else None
    )
    note, options = (beside(f"notes/{results.name}.{ending}") for ending in ("txt", "options"))
    given = command.make_context(None, [str(results), "--out", str(fresh), *options.split()]).params
    board = cicbench.build_leaderboard(**given | {"verify": bench, "note": note})
    assert all("split:test" in signature for signature in board["signature"])
    assert board["image_use"].notna().all()
    assert board["similarity"].notna().all() or "--closed" in options
    assert not bench or "not verified" not in (fresh / "README.md").read_text("utf-8")
    assert {p.name for p in committed.iterdir()} == {p.name for p in fresh.iterdir()}
    for path in fresh.iterdir():
        if path.suffix == ".csv":
            pd.testing.assert_frame_equal(
                pd.read_csv(committed / path.name), pd.read_csv(path), rtol=1e-8
            )
        elif path.suffix in ((".md", ".tex", ".html", ".json") if bench else (".tex",)):
            assert without_copies(committed / path.name) == without_copies(path)


@pytest.mark.parametrize("path", sorted(BOARDS.glob("*/table.tex")), ids=lambda p: p.parent.name)
def test_each_page_holds_its_boards_files_and_nothing_of_the_dataset(path):
    source = path.with_name("index.html").read_text("utf-8")
    for name, copy in json.loads(PACKED.search(source)[1]).items():
        assert gzip.decompress(base64.b64decode(copy)) == (path.parent / name).read_bytes(), name
    assert not re.search('"(photograph|reference)":"[^"]', source)


@pytest.mark.parametrize("name", [*OPEN, "coco"])
def test_each_boards_steps_give_a_ranked_row_with_no_java_and_no_extras(
    name, data, tmp_path, monkeypatch
):
    steps = re.split("## How to (?:submit|add a row)", beside(f"{name}/README.md"))[1]
    blocks = [t.content for t in MarkdownIt().parse(steps) if t.type in ("fence", "code_block")]
    split, evaluate, check = (shlex.split(each)[1:] for each in blocks if "cicbench " in each)
    (tmp_path / "data").symlink_to(data)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    for extra in ("pycocoevalcap", "transformers"):
        monkeypatch.setitem(sys.modules, extra, None)

    built = cli(*" ".join(split).replace("--download", "--source data/coco-fullsize").split())
    assert all(each in built.stdout for each in re.findall(r"\b1:\w+", steps))
    bench, captions = cicbench.load_benchmark("bench"), {}
    right = first_references(bench)
    for task in bench:
        captions = {key: f"{text} here" for key, text in captions.items()}
        captions |= {key: right[key] for key in task.image_ids("test")}
        write(tmp_path / f"mine/after-{task.name}.json", captions)
    declared = next((each for each in blocks if each.startswith("name")), 'name = "mine"')
    write(tmp_path / "mine/submission.toml", declared)
    assert cli(*evaluate).exit_code == 0
    checked = cli(*check)
    assert (checked.exit_code, "not verified" in checked.output) == (0, False)
    if name in OPEN:
        ours = pd.read_csv("my-board/leaderboard.csv").iloc[0]
        first = pd.read_csv(BOARDS / name / "leaderboard.csv").iloc[0]
        assert ours["rank"] == 1
        assert ours["track"] == first["track"] or pd.isna(first["rank"])


def test_no_note_states_a_result():
    claims = r"beat|apart|better|worse|above|below|significan|weak|\b0\.\d"
    assert re.findall(claims, beside("notes/*.txt")) == []


@pytest.mark.parametrize("path", sorted(BOARDS.glob("*/table.tex")), ids=lambda p: p.parent.name)
def test_each_boards_latex_fits_an_article(path, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    shutil.copy(path, tmp_path)
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    write(tmp_path / "a.tex", start + r"\input{table}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "a"], cwd=tmp_path, check=True, input=b"")
    assert "Overfull" not in (tmp_path / "a.log").read_text()


def test_the_command_in_flickr8ks_note_plans_the_boards_learners(tmp_path, monkeypatch):
    note = (BOARDS / "notes/flickr8k.txt").read_text("utf-8")
    program, *arguments = shlex.split(note.splitlines()[-1])
    shutil.copytree(ROOT / "baselines", tmp_path / "baselines")
    monkeypatch.chdir(tmp_path)
    listed = cli(*arguments, "--dry-run")
    assert (program, listed.exit_code) == ("cicbench", 0)
    assert all(
        f" {name}, seed 2, on test" in listed.stdout for name in ("ft", "ewc", "lwf", "ratt")
    )


def test_make_builds_a_board_for_a_new_folder_of_results(world, result, tmp_path):
    if not shutil.which("make"):
        pytest.skip("needs make")
    shutil.copytree(world / "result", tmp_path / "leaderboard/results/bench/ft")
    write(tmp_path / "leaderboard/notes/bench.txt", 'It costs "$HOME".')
    write(tmp_path / "leaderboard/notes/bench.options", "--title ours\n")
    make = ["make", "-f", ROOT / "Makefile", "boards", f"BENCHES={world}"]
    subprocess.run([*make, f"PYTHON={sys.executable}"], cwd=tmp_path, check=True)
    page = (tmp_path / "leaderboard/bench/README.md").read_text("utf-8")
    assert r'> It costs "\$HOME".' in page
    assert "scored again" in page
    assert page.startswith("# ours leaderboard")
    assert 'href="bench/index.html"' in (tmp_path / "leaderboard/index.html").read_text("utf-8")


def test_of_the_entries_only_the_three_strings_are_unranked_and_none_is_marked():
    board = pd.read_csv(BOARDS / "flickr8k/leaderboard.csv").query("role == 'entry'")
    assert board["name"][board["rank"].isna()].tolist() == ["three-strings"]
    assert not board["little_image_use"].any()


def test_the_headline_board_is_not_won_by_a_lookup_table():
    board = pd.read_csv(BOARDS / "flickr8k-topics/leaderboard.csv").set_index("name")["bleu4"]
    lookup = board[["lookup-4", "lookup-12"]].max()
    assert board["joint"] > max(lookup + 0.03, board["neighbours"])
    assert board["replay"] > lookup
    for name in ("ft", "ratt", "lookup-12"):
        pair = [f"published:flickr8k-topics/{each}" for each in (name, "gfr")]
        assert (cicbench.compare(pair, name, metrics=["bleu4", "cider"])["p"] < 0.05).all()


def test_the_readme_repeats_the_board():
    board = pd.read_csv(BOARDS / "flickr8k-topics/leaderboard.csv").set_index("name")
    readme = (ROOT / "README.md").read_text("utf-8")
    rows = re.findall(r"^\| `([^`]+)` \| \w+ \| ([-\w. |]+) \|$", readme, re.MULTILINE)
    assert len(rows) >= 4
    for name, cells in rows:
        line = board.loc[name]
        scores = [f"{line[key]:.3f}" for key in ("bleu4", "cider")]
        forgetting = "undefined" if pd.isna(line["forgetting"]) else f"{line['forgetting']:z.0f}"
        assert cells.split(" | ") == [f"{line['seeds']:.0f}", *scores, forgetting]


def write_pages(site):
    runpy.run_path(str(BOARDS / "pages.py"))["write_pages"](site)


def test_the_pages_of_the_paper_and_of_coco_are_up_to_date(tmp_path):
    for path in BOARDS.glob("coco-part"):
        shutil.copytree(path, tmp_path / path.name)
    (tmp_path / "results").symlink_to(BOARDS / "results")
    write_pages(tmp_path)
    for path in (*tmp_path.glob("paper/*"), *tmp_path.glob("coco/*")):
        assert path.read_bytes() == (BOARDS / path.relative_to(tmp_path)).read_bytes(), path


def test_the_papers_page_has_its_scores_and_ours_in_the_same_cells(tmp_path):
    coco, flickr = reported("coco-paper"), reported("flickr30k-paper")
    ours = [
        {"name": name, "stage": stage, "task": task} | {k: v + shift for k, v in scores.items()}
        for name, by_task in coco.items()
        for stage, shift in (("interior", 1), ("food", 2))
        for task, scores in by_task.items()
    ]
    write(tmp_path / "coco-part/per_task.csv", pd.DataFrame(ours).to_csv())
    write(tmp_path / "coco-part/leaderboard.csv", "name,seeds\nft,3\newc,3\nlwf,3\nratt,3\nx,1")
    write_pages(tmp_path)
    sections = (tmp_path / "paper/README.md").read_text("utf-8").split("\n## ")[1:4]
    for text, table, shift in zip(sections, (coco, coco, flickr), (0, 1, 0), strict=True):
        expected = [
            table[name][task][key] + shift
            for task, keys in table["ft"].items()
            for key in keys
            for name in ("ft", "ewc", "lwf", "ratt")
        ]
        assert list(map(float, re.findall(r"\| (-?[\d.]+) ", text))) == pytest.approx(expected)
        assert ("Not measured by cicbench" in text) == (shift == 0)
    assert "mean of 3 seeds" in sections[1]
    assert 'href="../coco-part/index.html"' in (tmp_path / "paper/index.html").read_text("utf-8")


def test_a_board_names_the_pretrained_model_that_an_entry_trains(board_of, tmp_path):
    board_of([BOARDS / "results/mixed/ft-seed0"])
    assert "Base: SmolVLM-256M-Instruct." in (tmp_path / "board/README.md").read_text("utf-8")


def test_an_entry_that_forgets_nothing_has_no_interval_around_that():
    """Both have a task that has no 4-gram match in some resamples."""
    for board, name in (("rsicd", "ratt"), ("mixed", "zero-shot")):
        row = pd.read_csv(BOARDS / board / "leaderboard.csv").set_index("name").loc[name]
        assert row["forgetting"] == 0
        assert [row["forgetting_low"], row["forgetting_high"]] == pytest.approx([0, 0], abs=0.05)


def test_the_headline_board_counts_the_runs_in_which_gfr_was_developed():
    trials = pd.read_csv(BOARDS / "flickr8k-topics/leaderboard.csv").set_index("name")["trials"]
    planned = pd.read_csv(ROOT / "baselines/flickr8k-topics-tuning.csv")["name"].value_counts()
    listed = re.findall(
        r"^\| .* \| (?:yes|no) \|", (ROOT / "baselines/README.md").read_text("utf-8"), re.M
    )
    further = trials[planned.index] - planned
    assert further[further != 0].to_dict() == {"gfr": len(listed)}
    plan = tomllib.loads((ROOT / "baselines/flickr8k-topics.toml").read_text("utf-8"))
    tuned = [entry for entry in plan["entries"] if "tune" in entry]
    repeated = {each["learner"]: plan["trials"] + each.get("earlier_trials", 0) for each in tuned}
    assert repeated == trials[planned.index].to_dict()
