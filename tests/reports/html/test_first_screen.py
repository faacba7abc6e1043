"""A whole report's first screen, as a browser lays it out."""

import pytest

import analyze
from tests.analyze.stats import scripted as s
from tests.reports.html.driving import drawn_chart, scales

SCREEN = {"width": 1280, "height": 900}


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Two findings, long paths and long answers."""
    rows = s.curve("train", {0: 3, 10: 2, 20: 1}) + s.curve("eval", {0: 3, 10: 2, 20: 3})
    rows += s.general({0: s.right, 10: s.right, 20: lambda _: list(s.WORD)[20:]})
    paths = {step: f"{'experiments/' * 8}checkpoint-{step}" for step in (10, 20)}
    return analyze.build_report(s.dump(tmp_path_factory.mktemp("run"), rows, paths))._document


def test_the_verdict_the_checkpoint_a_chart_and_an_example_fit_on_one_screen(visit, crowded):
    first = visit(crowded, viewport=SCREEN).locator(".overview")
    first.locator("canvas").wait_for()
    parts = [first.locator(name) for name in (".verdict", ".chart", "tbody tr:last-child")]
    parts += [first.locator("p", has_text=text) for text in ("Best checkpoint", "analyze verify")]
    for part in parts:
        box = part.bounding_box()
        assert 0 < box["y"] < box["y"] + box["height"] <= SCREEN["height"]


def test_a_loss_that_hardly_moves_is_drawn_flat(visit, tmp_path):
    dump = s.dump(tmp_path, s.curve("train", {0: 3.0, 20: 2.999}, noise=0))
    page = visit(analyze.build_report(dump)._document)
    assert "not learning" in page.locator(".verdict").inner_text()
    axis = scales(drawn_chart(page, 0))["y"]
    assert axis["max"] - axis["min"] > 100 * (3.0 - 2.999)
