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
        ([less, half], "half leads, .* but a second seed is needed to test its lead over less.$"),
        (
            [less, half, *seconds[:2]],
            "half leads, .* but is not significantly different from less.$",
        ),
        ([sure, half, *seconds[::2]], "sure leads, with 1.000 in BLEU-4.$"),
        ([half, less, *checks], "No ranked entry scores as well as top.$"),
        ([sure], "sure is alone"),
    ]:
        show(results)
        opening, result = texts(page, "body > p")[:2]
        assert re.search("continual image captioning.* 3 tasks: round, blocky, pointed", opening)
        assert re.search(pattern, result)


def test_every_column_track_and_learner_is_explained_beside_its_table(page):
    visit(page, FLICKR8K)
    explained = {}
    for track in page.locator(".track").all():
        kind = track.locator("h2").inner_text().split()[1]
        expect(track.locator("p").first).to_have_text(TEXTS["tracks"][kind])
        track.get_by_text("What the columns mean").click()
        terms = dict(zip(texts(track, "dt"), texts(track, "dd"), strict=True))
        assert set(texts(track, "th")) - {"name"} <= terms.keys()
        explained |= terms
    for heading in ("BLEU-4", "CIDEr", "image use", "learning score"):
        assert explained[heading].endswith("Higher is better.")
    assert explained["forgetting %"].endswith("Lower is better.")
    assert page.inner_text("body").count("trains on each task in turn") == 1
    assert "task_identity = true" in explained["ft-no-task"]
    assert "not ranked because it is a bound" in explained["joint"]


def test_every_built_in_learner_is_explained(entered, show, page):
    names = sorted({*LEARNERS, "olora"})
    show([entered(name, settings={"learner": name}) for name in names])
    terms = dict(zip(texts(page, "#methods dt"), texts(page, "#methods dd"), strict=True))
    assert len({terms[name] for name in names}) == len(names)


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
    expect(page.locator(".entries dt:text-is('routed') + dd")).to_contain_text("task_identity")


def test_alone_it_still_gives_its_files_and_says_how_to_cite_and_submit(page, tmp_path):
    shutil.copy(FLICKR8K / "index.html", tmp_path)
    visit(page, tmp_path)
    names = ["leaderboard.csv", "per_metric.csv", "per_task.csv", "table.tex"]
    assert texts(page, "#files a") == names
    for name in names:
        link = page.get_by_role("link", name=name)
        expect(link).to_have_attribute("href", re.compile("^blob:"))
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
    for name in ("ewc", "joint"):
        page.get_by_role("checkbox", name=name, exact=True).check()
    page.get_by_label("Metric").select_option("CIDEr")
    shown = ["ewc", "joint", FLOOR_NAME]
    assert texts(page, "#legend span") == texts(page, "#tasks thead th")[1:] == shown
    assert texts(page, ".captions b") == shown
    assert page.locator("#curves figure g").count() == 3 * 4

    scores = pd.read_csv(FLICKR8K / "per_task.csv")
    for place, name in enumerate(shown[:2], start=2):
        matrix = scores.query(f"name == '{name}'")["cider"].to_numpy().reshape(3, 3)
        so_far = [matrix[stage, : stage + 1].mean() for stage in range(3)]
        assert plotted(page.locator("#mean"), name) == pytest.approx(so_far, abs=2e-4)
        for task, panel in enumerate(page.locator("#panels figure").all()):
            assert plotted(panel, name) == pytest.approx(matrix[task:, task], abs=2e-4)
        assert texts(page, f"#tasks td:nth-child({place})") == [
            f"{matrix[2, task]:.4f} {matrix[task, task]:.4f}" for task in range(3)
        ]


def test_the_first_click_puts_the_best_first_and_a_tie_keeps_its_partner(page):
    visit(page, FLICKR8K)
    table, lines = page.locator("table").first, first_track(FLICKR8K)
    partners = {
        name: [f"≈ {above} in BLEU-4"] if lines["like_above"].eq(True)[name] else []
        for above, name in zip([None, *lines.index], lines.index, strict=False)
    }
    assert any(partners.values())
    for heading, key, ascends in [
        ("CIDEr", "cider", False),
        ("CIDEr", "cider", True),
        ("forgetting %", "forgetting", True),
        ("rank", "rank", True),
    ]:
        table.get_by_role("button", name=heading).click()
        names = texts(table, "td b")
        pd.testing.assert_series_equal(
            lines[key][names], lines[key].sort_values(ascending=ascends), check_index=False
        )
        ties = [re.findall(r"≈ \S+ in \S+|≈", row) for row in texts(table, "tbody tr")]
        assert dict(zip(names, ties, strict=True)) == partners


def test_the_choice_of_entries_outlasts_back_and_can_be_shared(page):
    def shown():
        picked = page.locator("#picker label:has(:checked)").all_inner_texts()
        assert [*picked, FLOOR_NAME] == texts(page, "#legend span")
        assert page.input_value("#metric") in page.inner_text("#mean h3")
        return picked, page.input_value("#metric"), page.input_value("#image")

    visit(page, FLICKR8K)
    page.click("#none")
    page.get_by_label("joint", exact=True).check()
    page.select_option("#metric", "CIDEr")
    page.click("#another")
    chosen, address = shown(), page.url
    assert chosen[:2] == (["joint"], "CIDEr")
    page.click("#home")
    page.go_back()
    assert shown() == chosen
    visit(page, FLICKR8K)
    assert len(shown()[0]) == 6
    page.goto(address)
    assert shown() == chosen


def test_the_steps_to_submit_can_be_followed_from_the_page_alone(
    entered, show, page, bench, world, tmp_path, monkeypatch
):
    show([entered("rival")])
    split, example, declaration, evaluate = page.locator("#submit pre").all_inner_texts()
    monkeypatch.chdir(tmp_path)
    given = {"RECIPE.toml": world / "recipe.toml", "DATA": world / "data"}
    fingerprint = re.search(r"1:\w+", page.inner_text("#submit"))[0]
    assert fingerprint in cli(*(given.get(word, word) for word in split.split()[1:])).stdout
    (id_key, text_key), right, records = json.loads(example)[0], first_references(bench), []
    for task in bench:
        records = [each | {text_key: f"{each[text_key]} here"} for each in records]
        records += [{id_key: key, text_key: right[key]} for key in task.image_ids("test")]
        write(tmp_path / f"mine/after-{task.name}.json", records)
    write(tmp_path / "mine/submission.toml", declaration)
    assert "Track: reference" in cli(*evaluate.split()[1:]).stdout


def test_the_front_page_has_every_board_and_each_links_back(page):
    visit(page, ROOT / "leaderboard", 390)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    names = texts(page, "#methods thead a")
    assert sorted(names) == [board.name for board in PUBLISHED]
    assert set(texts(page, "#boards h2")) == {*names, "The paper's tables", "coco"}
    rows = [texts(row, "td") for row in page.locator("#methods tr:has(td.name)").all()]
    for column, name in enumerate(names, start=1):
        board = pd.read_csv(ROOT / "leaderboard" / name / "leaderboard.csv")
        expected = {row.name: f"{row.bleu4:.3f}" for row in board.itertuples()}
        assert {row[0]: row[column].split()[0] for row in rows if row[column]} == expected
        page.locator("#boards").get_by_role("link", name=name, exact=True).click()
        headline = page.inner_text("#headline")
        page.get_by_role("link", name="All boards").click()
        assert headline in page.inner_text("#boards")


def test_a_reader_of_the_paper_finds_its_numbers_ours_and_the_steps_for_a_row(page):
    visit(page, ROOT / "leaderboard", 390)
    page.locator("#boards").get_by_role("link", name="The paper's tables").click()
    expect(page.locator("blockquote").first).to_contain_text("cicbench did not measure them")
    assert cut_off(page) == []
    page.get_by_role("link", name="The coco-part board").click()
    expect(page.locator("h1")).to_have_text("coco-part leaderboard")
    expect(page.locator("aside")).to_contain_text("not comparable with the paper")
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
    expect(page.locator("#methods")).to_be_visible()


def test_the_floor_looks_different_from_an_entry(page):
    visit(page, FLICKR8K)
    for name, is_floor in (("ratt", False), (FLOOR_NAME, True)):
        cell = page.locator("td", has=page.get_by_text(name, exact=True)).first
        style = cell.evaluate("cell => ({ ...getComputedStyle(cell) })")
        assert (style["fontStyle"] == "italic") == is_floor
        assert (style["backgroundColor"] != "rgb(255, 255, 255)") == is_floor


def test_one_images_stages_stand_side_by_side(entered, result, show, page):
    show([result, entered("pretrained", before=0)])
    captions = result.captions.set_index(["stage", "image_id"])["text"]
    row = page.locator(".captions", has=page.get_by_text("ft", exact=True))
    for first in (0, 0, 1, 1, 2, 2):
        task, image_id = page.locator("#image option:checked").inner_text().split(": ")
        stages = result.tasks[first:]
        assert (task, texts(row, "dt")) == (stages[0], [f"after {stage}" for stage in stages])
        assert texts(row, "dd") == [captions[stage, image_id] for stage in stages]
        assert len({each.bounding_box()["y"] for each in row.locator("dd").all()}) == 1
        page.get_by_role("button", name="Next image").click()
    assert texts(page, ".captions small") == ["Before any task: nothing at all"]


def test_photographs_and_references_are_shown_only_with_the_images(
    bench, world, result, page, tmp_path
):
    command = ["leaderboard", world / "result", "--verify", world / "bench", "--out"]
    cli(*command, tmp_path / "plain")
    visit(page, tmp_path / "plain")
    expect(page.locator("#sample img, #sample .reference")).to_have_count(0)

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
    """Give the page itself, and each table, if it has to be scrolled sideways."""
    return page.locator("html, .wide:has(table), #tasks").evaluate_all(
        "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.innerText.slice(0, 80))"
    )


@pytest.mark.parametrize("board", PUBLISHED, ids=lambda path: path.name)
def test_a_phone_shows_the_main_scores_and_text_that_can_be_read(page, board):
    visit(page, board, 390)
    assert cut_off(page) == []
    table = page.locator(".scores").first
    main = {"name", "BLEU-4", "CIDEr", "forgetting %"}
    if first_track(board)["rank"].any():
        main.add("rank")
    assert main <= set(texts(table, "th:visible")) < set(texts(table, "th"))
    table.get_by_label("Show every column").check()
    expect(table.locator("th:not(:visible)")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    labels = page.locator("#curves figure text")
    assert min(labels.evaluate_all("all => all.map(t => t.getBoundingClientRect().height)")) >= 12
    # A stored plot's text is 10 points at its natural width.
    page.wait_for_function(
        "[...document.images].every(i => i.naturalWidth && i.width >= 0.79 * i.naturalWidth)"
    )


@pytest.mark.parametrize("board", PUBLISHED, ids=lambda path: path.name)
def test_no_table_is_cut_off_on_a_desktop(page, board):
    for width in (1024, 1280, 1920):
        visit(page, board, width)
        page.locator("#all").dispatch_event("click")
        expect(page.locator("th:not(:visible)")).to_have_count(0)
        assert cut_off(page) == [], width
