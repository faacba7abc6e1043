"""Charts in a browser: what they draw, how they zoom, and where they lead."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from reports.document import Chart, Document, Explorer, Series
from tests.reports.helpers import document, examples, translation
from tests.reports.html.driving import (
    PHONE,
    drag,
    drawn_chart,
    painted,
    point_at,
    scales,
    shown_ids,
)


def test_charts_show_values_and_zoom_together(visit):
    page = visit(document())
    assert page.locator(".chart").last.locator("canvas").count() == 0  # not yet near
    loss, ranks = drawn_chart(page, 1), drawn_chart(page, 0)
    page.mouse.move(*point_at(ranks, 100, 0.5))
    expect(ranks.locator(".readout")).to_contain_text("step 100130.0%2–314.0%")

    drag(page, point_at(ranks, 50, 0.5), point_at(ranks, 150, 0.5))
    x = scales(loss)["x"]
    assert (x["min"], x["max"]) == pytest.approx((50, 150), abs=1)
    ranks.get_by_role("button", name="reset zoom").click()
    assert scales(loss)["x"]["min"] < 1 < 200 < scales(loss)["x"]["max"]
    ranks.get_by_role("button", name="log x").click()
    assert [axis["log"] for axis in scales(loss).values()] == [True, True]
    for name in ("log x", "log y"):
        loss.get_by_role("button", name=name).click()
    assert [axis["log"] for axis in scales(loss).values()] == [False, False]
    page.mouse.move(*point_at(drawn_chart(page, 1), 100, 2.5))
    expect(loss.locator(".readout")).to_have_text("step 100train2.5 (2 – 3)")
    assert painted(drawn_chart(page, 2), 0, 0.7) == "rgb(43, 131, 198)"


def test_a_sideways_zoom_fits_the_y_axis_to_what_is_in_view(visit):
    falling = Series("loss", range(1, 101), [100 / step for step in range(1, 101)])
    page = visit(Document("Run", [Chart("Loss", [falling])]))
    chart = drawn_chart(page, 0)
    drag(page, point_at(chart, 50, 80), point_at(chart, 50, 20))
    assert scales(chart)["y"]["min"] == pytest.approx(20, abs=1)
    drag(page, point_at(chart, 50, 60), point_at(chart, 100, 40))  # a hand drifts
    assert 0.9 < scales(chart)["y"]["min"] < 1 < 2 < scales(chart)["y"]["max"] < 2.2


def test_odd_series_are_drawn_on_either_scale(visit):
    odd = [[], [None], [0.0], [3.0, 3.0], [1e-51, 40.0], [-1.0, 1e30], [1e-9, 1.0000001e-9]]
    kinds = ("lines", "areas", "scatter")
    charts = [Chart("c", [Series("s", range(len(y)), y)], kind) for y in odd for kind in kinds]
    page = visit(Document("Odd", charts), viewport={"width": 1200, "height": 4000})
    expect(page.locator("canvas")).to_have_count(len(charts))
    page.locator(".log_x").first.click()
    page.locator(".log_y").evaluate_all("buttons => buttons.forEach(button => button.click())")
    for chart in page.locator(".chart").all():
        y = scales(chart)["y"]
        assert 0 < y["min"] < y["max"]


@pytest.mark.parametrize("scheme", ["light", pytest.param("dark", marks=pytest.mark.chromium_only)])
def test_a_rank_has_one_colour_in_charts_and_on_tokens(visit, scheme):
    page = visit(document(), color_scheme=scheme)
    ranks = drawn_chart(page, 0)
    for band, share in ((0, 0.15), (2, 0.5), (5, 0.93)):
        colour = painted(ranks, 100, share)
        expect(page.locator(f"#examples .key.band-{band}")).to_have_css("background-color", colour)


def test_a_click_opens_its_own_split_and_says_if_the_step_is_another(visit):
    held = [*examples(), translation("held", 90, ["An", " eel"], 1, "eval")]
    train = Series("train", [1, 75, 100], [9, 5, 4], split="train")
    lines = [train, Series("eval", [90], [8], split="eval"), Series("x", [40], [1], split="x")]
    page = visit(Document("Run", [Chart("Loss", lines), Explorer()], examples=held))
    for point, step, first, notice in (
        ((75, 5), 100, "easy", "The page has no examples from step 75, so it shows step 100."),
        ((90, 8), 90, "held", ""),
        ((40, 1), 1, "easy", "The page has no examples from “x”."),
    ):
        page.mouse.click(*point_at(drawn_chart(page, 0), *point))
        expect(page.locator("output")).to_have_text(f"step {step}")
        expect(page.locator("output")).to_be_in_viewport()
        expect(shown_ids(page).first).to_have_text(first)
        assert page.locator(".notice").inner_text().split(" To see")[0] == notice


def test_every_point_of_a_scatter_opens_something(visit):
    labels, texts = ["hard", "easy", "it's gone"], ["", "A heron", "Its own text"]
    cloud = Series("seen", [1, 2, 3], [1, 2, 3], labels=labels, keys=["1/hard", "", ""])
    chart = Chart("Map", [replace(cloud, texts=texts)], "scatter")
    page = visit(Document("Run", [chart], examples=examples()))
    command = "analyze show --id 'it'\\''s gone'"
    for at, said in ((1, ["digs1"]), (2, ["step 200", "heron"]), (3, ["Its own text", command])):
        page.mouse.click(*point_at(drawn_chart(page, 0), at, at))
        for text in said:
            expect(page.locator("dialog[open]")).to_contain_text(text)
        page.get_by_label("Close").click()
        page.wait_for_function("() => !location.hash")


def test_the_keys_read_zoom_and_open_a_chart(visit):
    page = visit(document())
    ranks = drawn_chart(page, 0)
    ranks.locator(".legend button").last.focus()
    page.keyboard.press("Tab")
    expect(ranks.locator(".readout")).to_contain_text("step 200")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("+")
    assert 45 < scales(ranks)["x"]["min"] < 55
    page.keyboard.press("Enter")
    expect(page.locator("output")).to_have_text("step 100")
    expect(page.get_by_role("slider")).to_be_focused()


@pytest.mark.chromium_only
def test_a_finger_zooms_once_it_is_told_to(visit):
    page = visit(document(), **PHONE)
    ranks = drawn_chart(page, 0)
    ranks.get_by_role("button", name="zoom", exact=True).tap()
    session = page.context.new_cdp_session(page)
    for kind, steps in (("Start", [50]), ("Move", [100]), ("Move", [150]), ("End", [])):
        points = [dict(zip("xy", point_at(ranks, step, 0.5), strict=True)) for step in steps]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    expect(ranks.get_by_role("button", name="reset zoom")).to_be_visible()
    assert scales(ranks)["x"]["min"] == pytest.approx(50, abs=2)
