"""The page, driven in a browser."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from reports.document import Document, Example, Excerpt, Line, Overview, Token
from reports.html.page import to_notebook
from reports.locale import tr
from reports.text import visible
from tests.reports.helpers import (
    CONTROLS,
    MARKUP,
    before_and_after,
    chat,
    document,
    masked,
    saying,
    scored,
)
from tests.reports.html.driving import PHONE, drawn_chart, point_at, shown_ids


def test_pointer_and_keys_show_the_choices_and_the_labels_place(visit):
    page = visit(document())
    line = page.locator('.results [data-key="200/hard"] [data-role=labels]')
    line.get_by_text("badger").hover()
    expect(page.locator(".tip-head")).to_contain_text("rank 51")
    expect(page.locator(".tip .place")).to_have_text(["1", "2", "3", "4", "5", "51"])
    expect(page.locator(".tip .label")).to_have_text("51␣badger0.20%")
    widths = page.locator(".tip .bar").evaluate_all("bars => bars.map(bar => bar.style.width)")
    assert widths[:3] == ["50%", "20%", "10%"]

    page.mouse.move(0, 0)
    expect(page.locator(".tip")).to_be_hidden()
    page.locator('.results [data-key="200/hard"] .id').focus()
    page.keyboard.press("Tab")
    expect(page.locator(".tip .label")).to_have_text("1One50.0%")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".tip-head")).to_contain_text("␣digs200")
    page.keyboard.press("Escape")
    expect(page.locator(".tip")).to_be_hidden()


def test_the_slider_recolours_a_probe_in_place_and_the_filters_narrow_the_rest(visit):
    page = visit(document())
    otter = page.locator(".probes [data-role=labels]").get_by_text("otter")
    page.get_by_role("slider").focus()
    expect(otter).to_have_class(re.compile("band-0"))
    place = otter.bounding_box()
    for step, band in ((100, "band-2"), (1, "band-5")):
        page.keyboard.press("ArrowLeft")
        expect(page.locator("output")).to_have_text(f"step {step}")
        expect(otter).to_have_class(re.compile(band))
        assert otter.bounding_box() == place

    expect(shown_ids(page)).to_have_text(["easy", "hard"])
    page.get_by_label("Sort").select_option(label="Highest loss first")
    expect(shown_ids(page)).to_have_text(["hard", "easy"])

    search = page.get_by_label("Search text or id")
    search.fill("BADGER digs200")  # across tokens, and at another step
    expect(page.locator(".results .card")).to_have_attribute("data-key", "200/hard")
    expect(page.locator(".found")).to_have_text(["badger", "digs200"])
    search.fill("walrus")
    expect(page.locator(".results")).to_have_text("No results on this page.")
    search.fill("")
    page.get_by_label("Split").select_option("eval")
    expect(shown_ids(page)).to_have_text(["rtl"])
    first, second, _ = page.locator(".results .scored").all()
    assert first.bounding_box()["x"] > second.bounding_box()["x"]


def test_a_link_opens_its_example_and_survives_a_reload(visit):
    page = visit(document())
    expect(page.get_by_role("link", name="Gone")).to_have_count(0)
    expect(page.locator(".callout .marked")).to_have_text("badger")
    page.get_by_role("link", name="this one").click()
    page.reload()
    expect(page.locator("dialog .card")).to_have_attribute("data-key", "100/hard")
    page.locator("dialog .marked").hover()
    expect(page.locator("dialog .tip-head")).to_contain_text("rank 57")

    page.locator(".other-steps").get_by_role("link", name="200").click()
    expect(page.locator("dialog")).to_contain_text("digs200")
    page.go_back()
    expect(page.locator("dialog")).to_contain_text("digs100")
    page.get_by_label("Close").click()
    expect(page).to_have_url(re.compile(r"\.html$"))
    page.evaluate("location.hash = '#example=unknown'")
    expect(page.locator("dialog")).to_contain_text("not included in the page")


def test_a_line_with_a_title_is_linked_to_its_own_kind_at_other_steps(visit):
    answers = [
        Example(f"{step}-{title}", "pair", step, "train", [Line("labels", [Token("a")], title)])
        for step in (8, 16)
        for title in ("Chosen", "Rejected")
    ]
    page = visit(Document("Run", [], examples=answers))
    page.evaluate("location.hash = '#example=8-Rejected'")
    expect(page.locator("dialog .role")).to_have_text("Rejected")
    expect(page.locator(".other-steps a")).to_have_attribute("href", "#example=16-Rejected")


def test_a_long_table_is_paged_searched_and_sorted(visit):
    table = visit(document()).locator("#tokens")
    names = table.locator("td:first-child")
    expect(names).to_have_count(15)
    expect(table.locator(".spark path").first).to_have_attribute("d", re.compile("M0,.*L96,"))
    table.get_by_role("button", name="Show more").click()
    expect(names).to_have_count(60)
    table.get_by_label("Search").fill("Word5")
    expect(names).to_have_count(11)
    expect(names.first).to_have_text("␣word5")
    table.get_by_role("button", name="Count").click()
    expect(names.first).to_have_text("␣word59")
    table.get_by_role("button", name="Count").click()
    expect(table.locator("td.number").first).to_have_text("1,005")
    table.get_by_role("link").first.click()
    expect(table.page.locator("dialog")).to_contain_text("heron")


def test_chats_fold_and_masks_read_as_blanks(visit):
    lost = Example("nan", "nan", 1, "train", [Line("labels", [scored("x", None), Token("y")])])
    page = visit(
        Document("Kinds", [chat(), masked(), lost, Excerpt("chat", [3_000])], examples=[chat()])
    )
    long, blanks, broken, excerpt = page.locator(".card").all()
    expect(long.locator(".scored")).to_have_count(2_000)
    assert long.bounding_box()["height"] < 600
    long.get_by_role("button", name="1,920 tokens").click()
    expect(long.locator(".token")).to_have_count(4_000)
    expect(excerpt.locator(".marked")).to_have_text("w3000")
    assert excerpt.locator(".token").count() < 300

    expect(blanks.locator(".line")).to_have_text("巴黎是法国首")
    expect(blanks.locator(".blank .label")).to_have_text(["2法20.0%", "40首0.25%"])
    broken.locator(".band-none").hover()
    expect(page.locator(".tip")).to_contain_text("NaN or infinite")


def test_tokens_that_gained_and_lost_are_told_apart_without_colour(visit):
    tokens = [replace(scored(" a", 1, i), change=c) for i, c in enumerate(("gained", "", "lost"))]
    example = Example("b", "b", 1, "eval", [Line("labels", tokens)])
    page = visit(Document("Runs", [Excerpt("b", [0, 2])], examples=[example]), **PHONE)
    signs = "tokens => tokens.map(token => getComputedStyle(token, '::after').content)"
    assert page.locator(".token").evaluate_all(signs) == ['"▲"', "none", '"▼"']


def test_answers_stand_side_by_side_and_the_choice_survives_a_reload(visit):
    page = visit(before_and_after())
    shown = page.locator(".passage:visible")
    assert shown.last.inner_text() == "heron20↵\nwaits"
    base, tuned = (cell.bounding_box() for cell in shown.all())
    assert base["y"] == tuned["y"] and base["width"] == pytest.approx(tuned["width"], rel=0.1)
    page.get_by_label("Checkpoint").select_option("step 10")
    page.reload()
    assert shown.last.inner_text() == "heron10↵\nwaits"


def test_the_first_screen_shows_the_answer_after_a_long_prompt(visit):
    overview = Overview("It learned", "ok", [Excerpt("chat")])
    page = visit(Document("Run", [], overview=overview, examples=[chat(200)]), **PHONE)
    expect(page.locator(".scored").first).to_be_in_viewport(ratio=1)


def test_users_text_stays_text(visit):
    text = visible(MARKUP + CONTROLS)
    page = visit(saying(MARKUP + CONTROLS))
    assert page.title() == text
    lines = drawn_chart(page, 0)
    for chart, x in ((lines, 1), (drawn_chart(page, 1), 0), (drawn_chart(page, 2), 1)):
        chart.scroll_into_view_if_needed()
        page.mouse.move(*point_at(chart, x, 1))
        expect(chart.locator(".readout")).to_contain_text(text)

    for place in ("h1", "nav", ".verdict", "th", ".table-slot td", "summary", ".results .line"):
        expect(page.locator(place).first).to_contain_text(text)
    page.locator(".table-slot a").first.click()
    page.locator("dialog .scored").last.hover()
    expect(page.locator(".tip .label")).to_contain_text(text.replace(" ", "␣"))
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]


@pytest.mark.chromium_only
def test_a_dark_phone_in_chinese(visit):
    page = visit(document("zh"), color_scheme="dark", **PHONE)
    expect(page.locator("nav a").nth(1)).to_have_text(tr("Findings").zh)
    expect(page.locator(".verdict")).to_be_in_viewport()
    page.locator(".callout .marked").tap()
    expect(page.locator(".tip")).to_contain_text("排名 57")
    expect(page.locator(".tip")).to_be_in_viewport(ratio=1)

    ranks = drawn_chart(page, 0)
    page.touchscreen.tap(*point_at(ranks, 100, 0.5))
    ranks.get_by_role("button", name="第 100 步附近的样本").tap()
    expect(page.locator("output")).to_have_text("第 100 步")
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    expect(page.locator("body")).to_have_css("background-color", "rgb(21, 23, 27)")
    page.locator("#theme").tap()
    expect(page.locator("body")).to_have_css("background-color", "rgb(252, 252, 251)")


def test_the_page_works_inside_a_notebook(visit):
    frame = visit(f"<meta charset=utf-8>{to_notebook(document())}").frame_locator("iframe")
    frame.get_by_role("link", name="this one").click()
    expect(frame.locator("dialog")).to_contain_text("digs100")
    frame.get_by_label("Close").click()
    frame.get_by_role("link", name="Convergence").click()
    expect(frame.locator(".chart canvas").first).to_be_visible()
