"""The explorer: where a search, a chart and the address lead, and what stays in view."""

import re
from dataclasses import replace

from playwright.sync_api import expect

from reports.document import Chart, Document, Explorer, Paragraph, Section, Series
from tests.reports.helpers import STEPS, chat, document, examples, translation
from tests.reports.html.driving import PHONE, drawn_chart, point_at, shown_ids

MANY = [translation(f"e{i}", 200, ["A", f" newt{i}"], 1) for i in range(18)]
FILLER = Section("filler", "Filler", [Paragraph("More of the report.")] * 60)


def uncovered(locator):
    """Whether the element is on the screen, with nothing on top of it."""
    return locator.evaluate(
        """(element) => {
          const {left, top, height} = element.getClientRects()[0];
          return element.contains(document.elementFromPoint(left + 2, top + height / 2));
        }"""
    )


def test_a_search_brings_its_match_into_view(visit):
    page = visit(Document("Run", [Explorer(), FILLER], examples=[*MANY, chat()]))
    page.get_by_role("button", name="Show more").click()
    search = page.get_by_label("Search text or id")
    shown_ids(page).last.evaluate("card => card.scrollIntoView({block: 'end'})")
    for text in ("newt3", "w3500"):  # the second is far down in a long answer
        search.fill(text)
        assert uncovered(page.locator(".found").first)


def test_a_search_drops_the_filters_that_a_chart_set_and_keeps_the_readers_own(visit):
    page = visit(document())
    page.mouse.click(*point_at(drawn_chart(page, 1), 200, 0.9))
    expect(page.get_by_label("Split")).to_have_value("eval")
    page.get_by_label("Search text or id").fill("badger")
    expect(shown_ids(page)).to_have_text(["hard"] * 3)
    page.get_by_label("Split").select_option("eval")
    page.get_by_label("Search text or id").fill("heron")
    expect(page.get_by_label("Split")).to_have_value("eval")


def test_the_address_follows_the_slider_and_a_wrong_step_opens_the_last(visit):
    page = visit(document())
    entries = page.evaluate("history.length")
    page.get_by_label("Split").select_option("train")
    page.get_by_role("slider").press("ArrowLeft")
    expect(page).to_have_url(re.compile("#step=100&split=train$"))
    page.get_by_label("Previous step").click()
    expect(page).to_have_url(re.compile("#step=1&split=train$"))
    assert page.evaluate("history.length") == entries
    page.evaluate("location.hash = '#step=abc'")
    expect(page.locator("output")).to_have_text("step 200")
    expect(page.locator(".notice")).to_be_empty()


def test_back_returns_to_the_place_after_the_same_link_is_used_twice(visit):
    page = visit(document())
    link = page.get_by_role("link", name="Examples")
    link.click()
    page.evaluate("scrollTo(0, 300)")
    link.dispatch_event("click")  # `click` would scroll first
    page.evaluate("history.back()")
    expect(page.locator("html")).to_have_js_property("scrollTop", 300)
    expect(page).to_have_url(re.compile("#examples$"))


def test_a_double_click_leaves_the_dialog_open(visit):
    page = visit(document())
    page.get_by_role("link", name="this one").dblclick()
    assert page.locator("dialog").is_visible()
    page.mouse.click(5, 5)
    expect(page.locator("dialog")).to_be_hidden()


def test_the_focus_stays_clear_of_the_sticky_slider_on_a_phone(visit):
    page = visit(Document("Run", [Explorer(), FILLER], examples=MANY), **PHONE)
    card = page.locator(".results .card").nth(2)
    card.locator("[data-role=labels]").focus()
    card.locator(".id").evaluate("link => scrollBy(0, link.getBoundingClientRect().top - 60)")
    page.keyboard.press("Shift+Tab")
    expect(card.locator(".id")).to_be_focused()
    assert uncovered(card.locator(".id"))


def test_a_click_on_an_area_opens_the_group_under_the_pointer(visit):
    mix = [
        Series(name, STEPS, [fraction] * 3, split="train", group=name)
        for name, fraction in (("news", 0.3), ("chat", 0.7))
    ]
    grouped = [replace(e, group="news" if e.example_id == "easy" else "chat") for e in examples()]
    chart = Chart("Mix", mix, "areas", format="percent", of_ranks=False)
    page = visit(Document("Run", [chart, Explorer()], examples=grouped))
    expect(page.locator(".chart")).to_contain_text("Click a step")
    for fraction, group in ((0.35, "chat"), (0.25, "news")):
        page.mouse.click(*point_at(drawn_chart(page, 0), 100, fraction))
        expect(page.get_by_label("Group")).to_have_value(group)
    page.evaluate("location.hash = '#step=77&group=news'")  # no step of the mix need be recorded
    expect(page.locator(".notice code")).to_have_text("analyze show --steps :77 --group news")
