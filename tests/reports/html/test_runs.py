"""The pages of recorded runs: a mix of groups, DPO, a chat of several turns, and a comparison."""

import re
from dataclasses import replace

import pytest
import torch
from playwright.sync_api import expect

import analyze
from analyze.report.comparison.build import build_comparison
from reports.document import Column, Table
from tests.analyze.objectives.helpers import preferences
from tests.analyze.report.helpers import logits, mixture, recorder, run
from tests.reports.html.driving import PHONE, drawn_chart, point_at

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
    wrong = page.locator(".overview")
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


@pytest.fixture(scope="module")
def dpo(tmp_path_factory):
    path = tmp_path_factory.mktemp("dpo")
    preferences(path, lambda done: done, lambda done: -done, swapped=[2, 13], held_out=abs)
    return analyze.build_report(path)._document


def test_a_pair_is_one_card_at_each_step_and_every_suspect_opens(visit, dpo):
    page = visit(dpo, **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.get_by_label("Split").select_option("eval")
    cards = page.locator(".others .card")
    assert sorted(cards.locator(".id").all_inner_texts()) == ["50", "51", "52", "53"]
    roles = ["Prompt", re.compile(r"Chosen\s*reward \+"), re.compile(r"Rejected\s*reward")]
    expect(cards.first.locator(".role")).to_have_text(roles)
    cards.first.locator(".id").click()
    expect(page.locator(".other-steps :is(a, b)")).to_have_text(["10", "20", "30"])
    page.locator(".other-steps a").first.click()
    expect(page.locator("dialog .role")).to_have_text(roles)

    links = page.locator("#suspects td:first-child a")
    assert sorted(links.all_inner_texts()) == ["13", "2"]  # only pair 2 is in a recorded step
    for link in links.all():
        page.get_by_label("Close").click()
        page.wait_for_function("() => !location.hash.includes('example=')")
        link.click()
        expect(page.locator("dialog")).to_contain_text("the rejected answer has the higher reward")


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    """Three turns, each of four tokens from the user and four from the assistant."""
    path = tmp_path_factory.mktemp("chat")
    ids = torch.randint(2, 40, (6, 24), generator=torch.Generator().manual_seed(0))
    ids[:, 7::8] = 1
    batch = {"input_ids": ids, "labels": ids.masked_fill(torch.arange(24) % 8 < 4, -100)}
    with recorder(path, task="causal") as dump:
        for step in range(1, 9):
            dump.record(step, batch, logits(ids.roll(-1, 1), step, step))
    return analyze.build_report(path)._document


def test_a_chat_colours_each_answer_and_the_keys_skip_the_users_turns(visit, chat):
    page = visit(chat)
    line = page.locator(".others [data-role=labels]").first
    scored = "tokens => tokens.map(token => token.matches('.scored'))"
    assert line.locator(".token").evaluate_all(scored) == ([False] * 4 + [True] * 4) * 3
    line.press("Home")
    for _ in range(4):
        line.press("ArrowRight")
    expect(page.locator(".tip")).to_contain_text("position 12")


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    skills = {"slow": [0, 1, 1, 1], "fast": [0, 2, 3, 4]}
    return build_comparison([run(folder / name, own, own) for name, own in skills.items()])


def test_two_runs_both_show_and_an_example_leads_to_its_tokens(visit, comparison):
    page = visit(comparison)
    chart = drawn_chart(page, 0)
    expect(chart.locator(".legend button:has(.solid)")).to_have_text("slow")
    expect(chart.locator(".legend button:has(.dashed)")).to_have_text("fast")

    link = page.locator("#run-2 td a").first
    link.click()
    pair = page.locator(link.get_attribute("href"))
    expect(page.locator("#run-2-tokens > h3")).to_have_text("Token by token")
    expect(page.locator("#run-2-tokens .rank-legend")).to_have_count(1)
    slow, fast = pair.locator(".card").all()
    expect(fast).to_be_in_viewport()
    assert slow.bounding_box()["y"] == fast.bounding_box()["y"]
    fast.locator("[data-role=labels]").press("End")
    outlined = "tokens => tokens.filter(t => getComputedStyle(t).outlineStyle !== 'none').length"
    assert fast.locator(".gained").count() > 1 == pair.locator(".token").evaluate_all(outlined)
