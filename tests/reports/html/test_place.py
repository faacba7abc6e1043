"""The reader's place, through Back, a reload and new data; and the place of the keyboard."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from analyze.output import write_atomic
from reports.document import (
    Column,
    Document,
    ExampleLink,
    Explorer,
    Paragraph,
    Section,
    Table,
)
from reports.html.page import to_html
from tests.reports.helpers import document, translation
from tests.reports.html.driving import PHONE, drag, drawn_chart, point_at, scales, shown_ids


def top(locator):
    return pytest.approx(locator.bounding_box()["y"], abs=1)


def test_back_from_a_card_returns_to_the_place_and_no_closed_dialog_comes_back(visit):
    page = visit(document())
    page.get_by_role("link", name="Examples").click()
    page.get_by_label("Search text or id").fill("badger")
    card = shown_ids(page).last
    card.evaluate("card => card.scrollIntoView({block: 'center'})")
    place = top(card)
    card.click()
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    assert card.bounding_box()["y"] == place
    expect(card).to_be_focused()

    card.click()
    page.locator(".other-steps a").first.click()
    page.keyboard.press("Escape")
    expect(page).to_have_url(re.compile("#examples$"))
    assert card.bounding_box()["y"] == place
    page.go_back()
    expect(page).to_have_url(re.compile(r"\.html$"))
    expect(page.locator("h1")).to_be_in_viewport()


def test_back_from_a_click_on_a_chart_returns_to_the_chart(visit):
    page = visit(document())
    page.get_by_label("Search text or id").fill("heron")
    ranks = drawn_chart(page, 0)
    place = top(ranks)
    page.mouse.click(*point_at(ranks, 100, 0.5))
    expect(page.locator("output")).to_have_text("step 100")
    page.go_back()
    expect(page.get_by_label("Search text or id")).to_have_value("heron")
    assert ranks.bounding_box()["y"] == place


def test_a_link_straight_to_an_example_closes_onto_the_page(visit):
    page = visit(document())
    address = page.url
    page.goto("about:blank")
    page.goto(f"{address}#example=1%2Fhard&marks=2")
    expect(page.locator("dialog .marked")).to_have_text("digs1")
    page.get_by_label("Close").click()
    expect(page).to_have_url(address)


def test_a_reload_keeps_the_searches_the_zoom_and_the_theme(visit):
    page = visit(document())
    page.locator("#theme").click()
    ranks = drawn_chart(page, 0)
    drag(page, point_at(ranks, 50, 0.5), point_at(ranks, 150, 0.5))
    zoom = scales(ranks)
    page.get_by_label("Search text or id").fill("badger")
    page.locator("#tokens input").fill("word5")
    page.get_by_role("button", name="Count").click()
    page.locator("summary").click()
    place = top(page.locator("#tokens"))
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(21, 23, 27)")
    expect(shown_ids(page)).to_have_text(["hard"] * 3)
    expect(page.locator("#tokens td").first).to_have_text("␣word59")
    expect(page.locator("#tokens tbody tr")).to_have_count(11)
    expect(page.locator("details td").first).to_be_visible()
    assert page.locator("#tokens").bounding_box()["y"] == place
    assert scales(drawn_chart(page, 0)) == zoom


@pytest.mark.parametrize(
    "screen", [{}, pytest.param(PHONE, marks=pytest.mark.chromium_only)], ids=["desk", "phone"]
)
def test_a_live_page_takes_up_new_data_in_place(visit, tmp_path, screen):
    first = replace(document(), live=True)
    page = visit(first, **screen)
    entries = page.evaluate("history.length")
    page.get_by_role("slider").fill("1")
    search = page.locator("#tokens input")
    search.fill("word1")
    search.evaluate("box => box.scrollIntoView({block: 'center'})")
    place = top(search)

    news = Section("news", "News", [Paragraph("A new finding, above the reader.")] * 20)
    later = [*first.examples, translation("new", 300, ["A", " newt"], 1)]
    second = replace(first, blocks=[news, *first.blocks], examples=later, live=False)
    write_atomic(tmp_path / "report.html", to_html(second))
    expect(page.get_by_role("slider")).to_have_attribute("max", "3")
    expect(page.locator("output")).to_have_text("step 100")
    expect(search).to_have_value("word1")
    expect(search).to_be_focused()
    assert search.bounding_box()["y"] == place
    assert page.evaluate("history.length") == entries
    expect(page.locator(".live")).to_have_count(0)


@pytest.mark.chromium_only  # its fake clock would outlast the test in Firefox's shared page
def test_a_live_page_waits_while_it_is_paused_or_shows_an_example(visit, tmp_path):
    page = visit(replace(document(), live=True))
    page.clock.install()
    page.reload()
    page.get_by_role("link", name="this one").click()
    write_atomic(tmp_path / "report.html", to_html(replace(document(), title="Later")))
    page.clock.run_for(10_000)
    expect(page.locator("dialog")).to_be_visible()
    assert page.locator("iframe").count() == 0
    page.get_by_label("Close").click()
    page.get_by_role("button", name="live").click()
    page.clock.run_for(10_000)
    assert (page.locator("iframe").count(), page.title()) == (0, "A run")
    page.get_by_role("button", name="paused").click()
    expect(page).to_have_title("Later")


def test_a_search_shows_a_probe_at_a_step_that_has_the_word(visit):
    words = {1: " stoat", 2: " otter"}
    probes = [translation("p", n, ["The", word], 1, "probe", True) for n, word in words.items()]
    page = visit(Document("Run", [Explorer()], examples=probes))
    page.get_by_label("Search text or id").fill("stoat")
    expect(page.locator(".probes [data-role=labels] .found")).to_have_text("stoat")


def test_the_focus_follows_a_section_link_and_show_more(visit):
    many = [translation(f"e{i}", 200, ["A", " newt"], 1) for i in range(20)]
    page = visit(replace(document(), examples=many))
    page.get_by_role("link", name="Tokens").press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator("#tokens input")).to_be_focused()
    page.locator("#tokens").get_by_role("button", name="Show more").press("Enter")
    expect(page.locator("#tokens tbody tr").nth(15)).to_be_focused()
    page.locator("#examples").get_by_role("button", name="Show more").press("Enter")
    expect(shown_ids(page).nth(6)).to_be_focused()


@pytest.mark.parametrize("searchable", [False, True])
def test_a_phone_shows_every_cell_of_a_wide_table_and_a_link_marks_its_word(visit, searchable):
    columns = [Column(f"Long heading {i}") for i in range(6)]
    row = [*["some words"] * 4, "a sentence " * 12, ExampleLink("1/hard", "open", [1])]
    table = Table(columns, [row], searchable=searchable)
    page = visit(replace(document(), overview=None, blocks=[table]), **PHONE)
    for cell in page.locator("td").all():
        expect(cell).to_be_in_viewport(ratio=1)
    expect(page.locator("td").last).to_have_attribute("data-title", "Long heading 5")
    page.get_by_role("link", name="open").click()
    expect(page.locator("dialog .marked")).to_have_text("badger")
