"""A board's index.html in Chromium, as a visitor uses it."""

import json
import re
import shutil

import msgspec
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import cicbench
from cicbench.boards.notes import TEXTS
from cicbench.learners.registry import LEARNERS
from cicbench.scoring.result import FLOOR_NAME
from helpers import REFERENCE_TRACK, ROOT, cli, first_references, write

FLICKR8K = ROOT / "leaderboard/flickr8k"
PUBLISHED = sorted(path.parent for path in ROOT.glob("leaderboard/*/leaderboard.csv"))


def visit(page, board, width=1280):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((board / "index.html").as_uri())


@pytest.fixture
def show(page, board_of, tmp_path):
    """Builds a board, and opens its page."""

    def build(results, **options):
        board_of(results, **options)
        visit(page, tmp_path / "board")

    return build


def texts(within, selector):
    return [" ".join(text.split()) for text in within.locator(selector).all_inner_texts()]


def first_track(board):
    lines = pd.read_csv(board / "leaderboard.csv").set_index("name")
    return lines[(lines["track"] == lines["track"].iloc[0]) | (lines.index == FLOOR_NAME)]


def test_it_opens_with_the_leader_and_how_far_to_trust_its_lead(entered, show, page):
    sure, half, less = entered("sure", 1), entered("half"), entered("less", 0.42)
    seconds = [entered("half", seed=1), entered("less", 0.42, seed=1), entered("sure", 1, seed=1)]
    checks = [entered(name, share, role="check") for name, share in (("top", 1), ("low", 0.1))]
    for results, pattern in [
        ([less, half], "half leads .* but a second seed is needed to test its lead.$"),
        ([less, half, *seconds[:2]], "half leads .* not significantly different .* from less.$"),
        ([sure, half, *seconds[::2]], r"sure leads .* with BLEU-4 1.000 and CIDEr [\d.]+$"),
        ([sure], "sure is alone"),
    ]:
        show(results)
        assert re.search(pattern, page.inner_text("#headline"))
    show([half, less, *seconds[:2], *checks])
    assert re.search("“top” has a better .* half is significant", texts(page, ".key")[-1])
    assert re.search("captioning.* 3 tasks: round, blocky, pointed", page.inner_text("#methods"))


def test_every_column_mark_track_and_learner_is_explained_beside_its_table(page):
    visit(page, FLICKR8K)
    explained, keys = {}, texts(page, ".key")
    assert texts(page, ".track h2") == [each["title"] for each in TEXTS["tracks"].values()]
    assert "resnet50" in texts(page, ".shared")[0]
    for track, key, rules in zip(
        page.locator(".track").all(), keys, TEXTS["tracks"].values(), strict=True
    ):
        assert rules["rules"] in key
        marks = set("≈?†").intersection("".join(texts(track, "td.rank")))
        assert {mark for mark in "≈?†" if f"{mark} marks" in key} == marks
        track.get_by_text("What the columns mean").click()
        terms = dict(zip(texts(track, "dt"), texts(track, "dd"), strict=True))
        assert set(texts(track, "th")) - {"name"} <= terms.keys()
        explained |= terms
    for heading in ("BLEU-4", "CIDEr", "image use", "learning score"):
        assert explained[heading].endswith("Higher is better.")
    assert explained["forgetting %"].endswith("Lower is better.")
    assert all(texts(page, ".track td.name small"))
    assert "task_identity = true" in keys[2]
    assert "Joint training: not ranked because it is a bound" in keys[3]


def test_every_built_in_learner_is_explained(entered, show, page):
    names = sorted({*LEARNERS, "olora"})
    show([entered(name, settings={"learner": name}) for name in names])
    terms = dict(zip(texts(page, "#methods dt"), texts(page, "#methods dd"), strict=True))
    shown = texts(page, ".track td.name b")
    assert {"Fine-tuning", "EWC", "DER++"} <= set(shown)
    assert len({terms[name] for name in shown}) == len(names) + 1
    assert len(set(texts(page, ".track td.name small"))) == len(names) + 1


def test_what_a_pretrained_model_saw_is_unknown_unless_declared(entered, show, page):
    declared = {"silent": None, "clean": False, "leaky": True}
    pretrained = [
        entered(name, from_scratch=False, pretraining_saw_images=saw)
        for name, saw in declared.items()
    ]
    show([*pretrained, entered("scratch", decoding="beam 3")])
    saw = "dt:text-is('pretraining saw images') + dd"
    cards = {texts(card, "h3")[0]: texts(card, saw) for card in page.locator(".cards > div").all()}
    assert cards == {
        "silent": ["unknown"],
        "clean": ["no"],
        "leaky (saw the images)": ["yes"],
        "scratch": [],
    }


def test_a_routed_entry_is_explained_and_so_is_its_track(entered, show, page):
    routed = entered("routed", task_identity=False)
    routed = msgspec.structs.replace(routed, router_accuracy_by_task=[0.8, 0.8, 0.92])
    show([routed, entered("a"), entered("b")])
    expect(page.locator("dt:text-is('router accuracy') + dd")).to_have_text("84%")
    expect(page.locator(".key li", has_text="routed")).to_contain_text("task_identity")


def test_alone_it_still_gives_its_files_and_says_how_to_cite_and_submit(page, tmp_path):
    shutil.copy(FLICKR8K / "index.html", tmp_path)
    visit(page, tmp_path)
    names = ["leaderboard.csv", "per_metric.csv", "per_task.csv", "table.tex"]
    assert texts(page, "#files a") == names
    for name in names:
        link = page.get_by_role("link", name=name)
        expect(link).to_have_attribute("href", name)
        with page.expect_download() as pending:
            link.click()
        assert pending.value.suggested_filename == name
        assert pending.value.path().read_bytes() == (FLICKR8K / name).read_bytes()
    page.wait_for_function("[...document.images].every(image => image.naturalWidth > 0)")
    for link, phrase in [("How to cite", "@misc{cicbench"), ("How to submit", "cicbench evaluate")]:
        page.get_by_role("link", name=link).click()
        expect(page.locator(":target")).to_contain_text(phrase)


def plotted(figure, name):
    """Read a curve's scores off its chart, by the heights of its marks and of the grid's lines."""
    ticks = [float(text) for text in figure.locator("text[text-anchor=end]").all_text_contents()]
    grid = figure.locator("svg > path").evaluate_all("all => all.map(line => line.getBBox().y)")
    marks = figure.locator(f"g[data-name='{name}'] [transform]")
    marks = marks.evaluate_all("all => all.map(mark => mark.getCTM().f)")
    return np.interp(marks, grid[::-1], ticks[::-1])


def test_curves_and_the_table_of_tasks_follow_the_picked_entries_and_metric(page):
    visit(page, FLICKR8K)
    page.get_by_role("button", name="None").click()
    for name in ("EWC", "Joint training"):
        page.get_by_role("checkbox", name=name, exact=True).check()
    page.get_by_label("Metric").select_option("CIDEr")
    shown = ["EWC", "Joint training", FLOOR_NAME]
    assert texts(page, "#legend span") == texts(page, "#tasks thead th")[1:] == shown
    assert texts(page, ".captions b") == shown
    assert page.locator("#curves figure g").count() == 3 * 4

    scores = pd.read_csv(FLICKR8K / "per_task.csv")
    for place, (name, key) in enumerate(zip(shown, ["ewc", "joint"], strict=False), start=2):
        matrix = scores.query(f"name == '{key}'")["cider"].to_numpy().reshape(3, 3)
        so_far = [matrix[stage, : stage + 1].mean() for stage in range(3)]
        assert plotted(page.locator("#mean"), name) == pytest.approx(so_far, abs=2e-4)
        for task, panel in enumerate(page.locator("#panels figure").all()):
            assert plotted(panel, name) == pytest.approx(matrix[task:, task], abs=2e-4)
        assert texts(page, f"#tasks td:nth-child({place})") == [
            f"{matrix[2, task]:.4f} {matrix[task, task]:.4f}" for task in range(3)
        ]


def test_sorting_puts_the_best_first_shows_its_direction_and_survives_a_reload(page):
    visit(page, FLICKR8K)
    table, lines = page.locator("table").first, first_track(FLICKR8K)
    leading = set(lines.index[lines["like_leader"].eq(True) | lines["rank"].eq(1)])
    for heading, key, ascends in [
        ("CIDEr", "cider", False),
        ("CIDEr", "cider", True),
        ("forgetting %", "forgetting", True),
        ("rank", "rank", True),
    ]:
        table.get_by_role("button", name=heading).click()
        page.reload()
        names = [*texts(table, "td code")]
        expected = lines[key].drop(FLOOR_NAME).sort_values(ascending=ascends)
        pd.testing.assert_series_equal(lines[key][names], expected, check_index=False)
        assert set(texts(table, ".leading code")) == leading
        button = table.locator("th[aria-sort] button")
        assert button.inner_text() == heading
        arrow = button.evaluate("button => getComputedStyle(button, '::after').content")
        assert ("▲" if ascends else "▼") in arrow


@pytest.mark.parametrize("width", [360, 1280])
def test_a_reload_keeps_the_place(page, width):
    visit(page, FLICKR8K, width)
    page.get_by_text("What the columns mean").first.click()
    page.get_by_role("link", name="Curves").click()
    page.click("#all")
    for section in ("#captions", "#cite"):
        page.wait_for_function("[...document.images].every(image => image.naturalWidth)")
        page.locator(section).evaluate("section => section.scrollIntoView()")
        top = page.locator(section).bounding_box()["y"]
        page.reload()
        page.wait_for_function("[...document.images].every(image => image.naturalWidth)")
        assert page.locator(section).bounding_box()["y"] == pytest.approx(top, abs=3)


def test_picked_entries_never_share_a_colour(page):
    visit(page, FLICKR8K)
    lines = page.locator("#mean g > path:first-child")
    for control in (page.get_by_label("LwF", exact=True), page.locator("#all")):
        control.click()
        colours = lines.evaluate_all("all => all.map(line => getComputedStyle(line).stroke)")
        assert len(set(colours)) == len(colours) > 5


def test_the_choice_of_entries_outlasts_back_and_can_be_shared(page):
    def shown():
        picked = page.locator("#picker label:has(:checked)").all_inner_texts()
        assert [*picked, FLOOR_NAME] == texts(page, "#legend span")
        assert page.input_value("#metric") in page.inner_text("#mean h3")
        return picked, page.input_value("#metric"), page.input_value("#image")

    visit(page, FLICKR8K)
    page.click("#none")
    page.get_by_label("Joint training", exact=True).check()
    page.select_option("#metric", "CIDEr")
    page.click("#another")
    chosen, address = shown(), page.url
    assert chosen[:2] == (["Joint training"], "CIDEr")
    page.click("#home")
    page.go_back()
    assert shown() == chosen
    visit(page, FLICKR8K)
    assert len(shown()[0]) == 6
    page.goto(address)
    assert shown() == chosen


@pytest.mark.parametrize("track", ["reference", "open"])
def test_the_steps_to_submit_can_be_followed_from_the_page_alone(
    entered, show, page, bench, world, tmp_path, monkeypatch, track
):
    show([entered("rival", from_scratch=track == "reference")])
    split, example, declaration, evaluate, check = page.locator("#submit pre").all_inner_texts()
    monkeypatch.chdir(tmp_path)
    given = {"RECIPE.toml": world / "recipe.toml", "data": world / "data"}
    fingerprint = re.search(r"1:\w+", page.inner_text("#submit"))[0]
    assert fingerprint in cli(*(given.get(word, word) for word in split.split()[1:])).stdout
    (id_key, text_key), right, records = json.loads(example)[0], first_references(bench), []
    for task in bench:
        records = [each | {text_key: f"{each[text_key]} here"} for each in records]
        records += [{id_key: key, text_key: right[key]} for key in task.image_ids("test")]
        write(tmp_path / f"mine/after-{task.name}.json", records)
    write(tmp_path / "mine/submission.toml", declaration)
    assert f"Track: {track}" in cli(*evaluate.split()[1:]).stdout
    assert "scored again" in cli(*check.split()[1:]).stdout


def test_the_front_page_has_every_board_and_each_links_back(page):
    visit(page, ROOT / "leaderboard", 360)
    assert cut_off(page) == []
    names = page.locator("#overview thead a").all_text_contents()
    assert sorted(names) == [board.name for board in PUBLISHED]
    assert set(texts(page, "#boards h2")) == {*names, "The paper's tables", "coco"}
    rows = page.locator("#overview tr:has(td.name)").evaluate_all(
        "all => all.map(row => [(row.querySelector('code') ?? row.querySelector('b')).textContent,"
        "...[...row.cells].slice(1).map(cell => cell.firstChild?.textContent)])"
    )
    for column, name in enumerate(names, start=1):
        board = pd.read_csv(ROOT / "leaderboard" / name / "leaderboard.csv")
        expected = {row.name: f"{row.bleu4:.3f} / {row.cider:.3f}" for row in board.itertuples()}
        assert {row[0]: row[column] for row in rows if row[column]} == expected
        page.locator("#boards").get_by_role("link", name=name, exact=True).click()
        headline = page.inner_text("#headline")
        page.get_by_role("link", name="All boards").click()
        assert headline in page.inner_text("#boards")


def test_a_reader_of_the_paper_finds_its_numbers_ours_and_the_steps_for_a_row(page):
    visit(page, ROOT / "leaderboard", 360)
    page.locator("#boards").get_by_role("link", name="The paper's tables").click()
    expect(page.locator("blockquote").first).to_contain_text("cicbench did not measure them")
    assert cut_off(page) == []
    page.get_by_role("link", name="The coco-part board").click()
    expect(page.locator("h1")).to_have_text("coco-part leaderboard")
    expect(page.locator("#subtitle")).to_contain_text("not comparable with the paper")
    page.go_back()
    page.get_by_role("link", name="steps for adding a COCO row").click()
    expect(page.locator("ol")).to_contain_text("cicbench split coco")


def test_a_front_page_for_boards_of_ones_own(entered, board_of, page, tmp_path):
    for folder in ("a #1", "b"):
        board_of([entered("<i>mine</i>")], f"site/{folder}")
    visit(page, tmp_path / "site/b")
    expect(page.locator("#home")).to_be_hidden()
    command = ["site", *sorted(tmp_path.glob("site/*")), "--out", tmp_path / "site/index.html"]
    assert cli(*command, "--note", "<b>Ours</b>").exit_code == 0
    assert "already exists" in cli(*command).output
    assert "board.json" in cli(*command, tmp_path, "--force").output
    visit(page, (tmp_path / "site").rename(tmp_path / "moved"))
    assert texts(page, "td.name") == ["<i>mine</i>", FLOOR_NAME]
    assert "<b>Ours</b>" in texts(page, "p")
    page.locator("#boards").get_by_role("link", name="a #1").click()
    page.click("#home")
    expect(page.locator("#overview")).to_be_visible()


def test_the_floor_looks_different_from_an_entry(page):
    visit(page, FLICKR8K)
    for name, is_floor in (("Fine-tuning", False), (FLOOR_NAME, True)):
        cell = page.locator("td", has=page.get_by_text(name, exact=True)).first
        style = cell.evaluate("cell => ({ ...getComputedStyle(cell) })")
        assert (style["fontStyle"] == "italic") == is_floor
        assert (style["backgroundColor"] != "rgb(255, 255, 255)") == is_floor


def test_one_images_stages_stand_side_by_side(entered, result, show, page):
    show([result, entered("pretrained", before=0)])
    captions = result.captions.set_index(["stage", "image_id"])["text"]
    row = page.locator(".captions", has=page.get_by_text("Fine-tuning", exact=True))
    for first in (0, 0, 1, 1, 2, 2):
        task, image_id = page.locator("#image option:checked").inner_text().split(": ")
        stages = result.tasks[first:]
        assert (task, texts(row, "dt")) == (stages[0], [f"after {stage}" for stage in stages])
        assert texts(row, "dd") == [captions[stage, image_id] for stage in stages]
        assert len({each.bounding_box()["y"] for each in row.locator("dd").all()}) == 1
        page.get_by_role("button", name="Next image").click()
    assert texts(page, ".captions small") == ["Before any task: nothing at all"]


def test_photographs_and_references_are_shown_only_with_the_images(
    bench, world, result, page, board_of, tmp_path
):
    command = ["leaderboard", world / "result", "--verify", world / "bench", "--out"]
    cli(*command, tmp_path / "plain")
    visit(page, tmp_path / "plain")
    expect(page.locator("#sample img, #sample .reference")).to_have_count(0)
    expect(page.locator("#finding")).to_contain_text("terms")
    image_id = page.input_value("#image").split(": ")[1]
    assert texts(page, "#finding code") == [f"val2014/synthetic_{image_id:0>6}.png"]

    assert "their terms" in cli(*command, tmp_path / "full", "--images", world / "data").stderr
    visit(page, tmp_path / "full")
    photographs = set()
    for _ in range(6):
        image_id = page.locator("#image option:checked").inner_text().split(": ")[1]
        assert texts(page, ".reference dd") == [first_references(bench)[image_id]]
        photographs.add(page.locator("#sample img").evaluate("i => i.decode().then(() => i.src)"))
        page.get_by_role("button", name="Next image").click()
    assert len(photographs) == 6


def test_captions_and_a_note_stay_text(bench, show, page, tmp_path):
    text = "<b>a</b> </script><script>dog</script> &amp;"
    entry = cicbench.SubmissionWriter(bench, tmp_path / "entry", name="mine", **REFERENCE_TRACK)
    for task in bench:
        entry.add(task, dict.fromkeys(bench.images("test")["image_id"], text))
    show(cicbench.evaluate(bench, entry.path), note=f"{text}\n\n    run <this>\n")
    assert texts(page, ".captions.entry dd") == [text] * 3
    assert (texts(page, "aside p"), texts(page, "aside pre")) == ([text], ["run <this>"])


def test_flickr8k_says_that_it_cannot_be_matched(page):
    visit(page, FLICKR8K)
    expect(page.locator("aside")).to_contain_text("cannot be matched exactly from the original")
    expect(page.locator("aside pre")).to_contain_text("cicbench sweep")


def cut_off(page):
    """List the page itself, and each table, if it has to be scrolled sideways."""
    return page.locator("html, .wide:has(table), #tasks").evaluate_all(
        "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.innerText.slice(0, 80))"
    )


@pytest.mark.parametrize("board", PUBLISHED, ids=lambda path: path.name)
def test_the_table_comes_first_and_fits_a_laptop_and_a_phone(page, board):
    visit(page, board)
    assert page.locator("table").first.bounding_box()["y"] < 300
    page.locator("#all").dispatch_event("click")
    for width in (1280, 1024):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function("drawnWidth === innerWidth")
        expect(page.locator("th:not(:visible)")).to_have_count(0)
        assert cut_off(page) == [], width

    visit(page, board, 360)
    assert cut_off(page) == []
    table = page.locator(".scores").first
    assert table.bounding_box()["y"] < 400
    main = {"name", "BLEU-4", "CIDEr", "forgetting %"}
    if first_track(board)["rank"].any():
        main.add("rank")
    assert main <= set(texts(table, "th:visible")) < set(texts(table, "th"))
    table.get_by_label("Show every column").check()
    expect(table.locator("th:not(:visible)")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    labels = page.locator("#curves figure text")
    assert min(labels.evaluate_all("all => all.map(t => t.getBoundingClientRect().height)")) >= 12
    # A stored plot's text is 10 points at its natural width.
    page.wait_for_function(
        "[...document.images].every(i => i.naturalWidth && i.width >= 0.79 * i.naturalWidth)"
    )
