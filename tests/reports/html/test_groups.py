"""A real report's first screen and groups, on a desk and on a phone."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

import analyze
from reports.document import Column, Table
from tests.analyze.report.helpers import mixture
from tests.reports.html.driving import PHONE, point_at

SUSPECTS = Table(
    [Column("Example"), Column("Group", names=True, filter=True)],
    [["first", "<b>news"], ["second", "chat"], ["third", "<b>news"]],
)


@pytest.fixture(scope="module")
def document(tmp_path_factory):
    found = analyze.build_report(mixture(tmp_path_factory.mktemp("groups"), padded=True))._document
    return replace(found, blocks=[*found.blocks, SUSPECTS])


@pytest.mark.parametrize("screen", [{}, PHONE], ids=["desk", "phone"])
def test_the_first_screen_leads_to_a_failed_check_and_to_a_groups_examples(visit, document, screen):
    page = visit(document, **screen)
    wrong = page.locator(".answer").first
    expect(wrong.locator(".verdict .sign")).to_be_in_viewport()
    expect(wrong.get_by_text("zqcode").first).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    wrong.locator("a[href='#padding-in-loss']").first.click()
    expect(page.locator("#padding-in-loss .title")).to_be_in_viewport()

    page.locator("header a[href='#groups']").first.click()
    expect(page.locator("#groups h2")).to_be_in_viewport()
    chart = page.locator(".chart.small").first
    chart.evaluate("chart => chart.scrollIntoView({block: 'center'})")
    chart.locator("canvas").wait_for()
    expect(chart).to_be_in_viewport(ratio=1)
    expect(chart.locator("figcaption b")).to_have_text("zqcode")
    last = document.data["groups"]["zqcode"]["splits"]["eval"]["curve"][-1]
    page.mouse.click(*point_at(chart, last["step"], last["nll"]))
    expect(page.locator("#examples").get_by_label("Group")).to_have_value("zqcode")
    heads = page.locator(".results .card-head").all_inner_texts()
    assert heads and all("zqcode" in head and "eval" in head for head in heads)

    page.locator("#groups").get_by_role("link", name="zqnews").click()
    expect(page.locator("#examples").get_by_label("Group")).to_have_value("zqnews")
    expect(page.locator(".results .card-head").first).to_be_in_viewport()

    table = page.locator(".table-slot").last
    table.get_by_label("Group").select_option("<b>news")
    page.reload()
    expect(table.locator("td:first-child")).to_have_text(["first", "third"])
