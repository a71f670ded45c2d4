"""The raters' page in Chromium. Every rater here is a script."""

import json
import re

import pytest
from playwright.sync_api import expect

import cicbench

POOR = "nothing at all"


def start(page, study, name="script"):
    page.goto((study / "page.html").as_uri())
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")


def resume(page, study):
    start(page, study)
    button(page, "Go on as").press("Enter")


def button(page, name):
    """A pattern minds case, so "Back" does not also find a caption with "background"."""
    return page.get_by_role("button", name=re.compile(name))


def status(page):
    return page.locator("#status span").all_inner_texts()


def download(page, name):
    with page.expect_download() as pending:
        button(page, name).click()
    return pending.value.path()


def saved_unfinished(page):
    button(page, "Save my picks").click()
    return json.loads(download(page, "Save anyway").read_text())


def test_rate_correct_resume_save_and_tally(study, page):
    start(page, study)
    places = []
    for number in range(36):
        if number == 5:
            resume(page, study)
        assert status(page) == [f"Picture {number + 1}", f"{number} of 36 rated"]
        places.append(1 - page.locator(".caption").all_inner_texts().index(POOR))
        if number == 7:
            page.keyboard.press(str(2 - places[-1]))
            button(page, "Back").click()
        page.keyboard.press(str(1 + places[-1]))
    assert set(places) == {0, 1}

    tally = cicbench.tally_study(study, [download(page, "Save my picks")])
    tally = tally.set_index(["task", "system"])
    good = tally.loc["round", "alpha-good (saw the images)"]
    assert good[["share", "picks", "same_caption"]].tolist() == [1, 12, 4]
    assert tally.loc[("(all)", "omega-poor"), "share"] == 0


def test_a_double_click_or_a_held_key_counts_once(study, page):
    page.clock.set_fixed_time(100)
    start(page, study)
    caption = page.locator(".caption").first
    caption.dblclick()
    assert status(page) == ["Picture 2", "1 of 36 rated"]

    page.clock.set_fixed_time(200)
    caption.click()
    caption.click()  # as a touch screen reports a double tap
    assert status(page) == ["Picture 3", "2 of 36 rated"]

    page.clock.set_fixed_time(300)
    caption.dispatch_event("click", {"detail": 2})  # a slow double click
    assert status(page) == ["Picture 3", "2 of 36 rated"]

    caption.focus()
    for key in ("Enter", "Enter", "Enter", "1", "1", "1"):
        page.keyboard.down(key)
    assert status(page) == ["Picture 5", "4 of 36 rated"]


@pytest.mark.parametrize("control", ["Start", "Go on as", "first unrated", "Save anyway", "Back"])
def test_a_double_click_never_reaches_what_appears_under_the_pointer(control, study, page):
    """Wherever the control lies, a caption is stretched to lie beneath it."""
    page.set_viewport_size({"width": 1920, "height": 1080})
    start(page, study)
    page.keyboard.press("1")
    if control == "Back":
        for _ in range(35):
            button(page, "Next").press("Enter")
    elif control in ("Start", "Go on as"):
        page.reload()
        page.get_by_label("Your name").fill("other" if control == "Start" else "script")
    if control not in ("Start", "Back"):
        button(page, "Start" if control == "Go on as" else "Save my picks").press("Enter")
    page.add_style_tag(content=".caption { position: fixed; inset: 0; margin: 0; z-index: 1; }")
    button(page, control).dblclick()
    assert status(page)[1] == f"{int(control != 'Start')} of 36 rated"


def test_a_double_click_takes_one_step_and_space_then_picks_nothing(study, page):
    start(page, study)
    for time, (control, place) in enumerate([("Next", 2), ("Next", 3), ("Back", 2)]):
        page.clock.set_fixed_time(100 + time)
        button(page, control).dblclick()
        page.keyboard.press("Space")
        assert status(page) == [f"Picture {place}", "0 of 36 rated"]
    page.clock.set_fixed_time(200)
    page.locator(".caption").first.click()
    page.keyboard.press("Space")
    assert status(page) == ["Picture 3", "1 of 36 rated"]


def test_a_double_click_saves_one_file_and_the_page_says_so(study, page):
    files = []
    page.on("download", lambda file: files.append(file.suggested_filename))
    start(page, study)
    for _ in range(36):
        page.keyboard.press("1")
    with page.expect_download():
        button(page, "Save my picks").dblclick()
    expect(page.get_by_role("status")).to_have_text("Saved as picks-script.json")
    button(page, "Back").press("Enter")
    page.keyboard.press("2")
    expect(page.get_by_role("status")).to_be_empty()
    assert files == ["picks-script.json"]


def test_the_buttons_stay_put_on_a_phone(study, page):
    page.set_viewport_size({"width": 360, "height": 640})
    start(page, study)
    page.evaluate("study.items[state.order[1]].captions[0] = 'a long caption '.repeat(12)")
    places = set()
    for _ in range(37):
        places.add(tuple(button(page, "Back").bounding_box().values()))
        page.keyboard.press("1")
    assert len(places) == 1
    expect(button(page, "Back")).to_be_in_viewport(ratio=1)


def test_two_tabs_keep_each_others_picks(study, page):
    start(page, study)
    with page.expect_popup() as opened:
        page.evaluate("window.open()")
    resume(other := opened.value, study)
    for _ in range(5):
        other.keyboard.press("1")
    expect(page.locator("#count")).to_have_text("5 of 36 rated")
    assert status(page)[0] == "Picture 1"

    page.evaluate("window.onstorage = null")  # a tab that slept hears of no change
    other.keyboard.press("1")
    page.wait_for_function("ratedIn(stored(rater)) === 6")
    page.keyboard.press("2")
    expect(other.locator("#count")).to_have_text("6 of 36 rated")
    picks = saved_unfinished(page)["picks"]
    assert (picks.count(None), saved_unfinished(other)["picks"]) == (30, picks)


@pytest.mark.parametrize("again", ["Script One", "script  one"])
def test_a_name_that_has_picks_is_asked_whose_they_are(study, page, again):
    start(page, study, "Script One")
    page.keyboard.press("1")
    start(page, study, again)
    expect(page.get_by_role("dialog")).to_contain_text("“Script One” has rated 1 of the 36")
    button(page, "someone else").click()
    expect(page.get_by_label("Your name")).to_be_focused()
    page.keyboard.press("Enter")
    button(page, "Go on as Script One").click()
    assert status(page) == ["Picture 2", "1 of 36 rated"]
    expect(page.locator("#who")).to_contain_text("Script One")
    assert saved_unfinished(page)["rater"] == "Script One"
    start(page, study, "script two")
    assert status(page) == ["Picture 1", "0 of 36 rated"]


@pytest.mark.parametrize(
    "fault",
    [
        "Storage.prototype.setItem = () => { throw new Error('full'); }",
        "Object.defineProperty(window, 'localStorage', { get() { throw new Error('denied'); } })",
    ],
)
def test_failing_storage_is_reported_and_loses_no_pick(study, page, fault):
    start(page, study)
    page.keyboard.press("1")
    expect(page.get_by_role("alert")).to_be_hidden()
    page.evaluate(f"() => {{ {fault}; }}")
    page.keyboard.press("1")
    page.keyboard.press("2")
    expect(page.get_by_role("alert")).to_contain_text("cannot store your picks")
    assert saved_unfinished(page)["picks"].count(None) == 33


def test_a_skipped_picture_is_counted_and_warned_of(study, page):
    page.set_viewport_size({"width": 390, "height": 740})
    start(page, study)
    expect(button(page, "Save my picks")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.keyboard.press("1")
    button(page, "Next").click()
    for _ in range(34):
        page.keyboard.press("1")
    assert status(page)[1] == "35 of 36 rated"
    button(page, "Save my picks").click()
    expect(page.get_by_role("dialog")).to_contain_text("1 of the 36 pictures has no pick yet.")
    button(page, "first unrated picture").click()
    assert status(page) == ["Picture 2", "35 of 36 rated"]
    page.keyboard.press("1")
    assert None not in json.loads(download(page, "Save my picks").read_text())["picks"]


def test_the_focus_stays_in_place(study, page):
    start(page, study)
    button(page, "Back").press("Enter")
    expect(button(page, "Back")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    for _ in range(36):
        expect(page.locator(".caption").last).to_be_focused()
        page.keyboard.press("Enter")
    expect(button(page, "Save my picks")).to_be_focused()
    assert status(page)[1] == "36 of 36 rated"
