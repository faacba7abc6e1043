"""Driving the page in a browser."""

from playwright.sync_api import expect

expect.set_options(timeout=30_000)
PHONE = {"viewport": {"width": 390, "height": 740}, "has_touch": True, "is_mobile": True}


def drawn_chart(page, index):
    chart = page.locator(".chart").nth(index)
    chart.evaluate("chart => chart.scrollIntoView({block: 'center'})")
    chart.locator("canvas").wait_for()
    return chart


def point_at(chart, x, y):
    """Where a chart's values are on the screen."""
    return chart.locator(".chart-slot").evaluate(
        """({plot}, [x, y]) => {
          const {left, top} = plot.over.getBoundingClientRect();
          return [left + plot.valToPos(x, "x"), top + plot.valToPos(y, "y")];
        }""",
        [x, y],
    )


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def scales(chart):
    return chart.locator(".chart-slot").evaluate(
        """({plot}) => Object.fromEntries(["x", "y"].map((name) => {
          const {min, max, distr} = plot.scales[name];
          return [name, {min, max, log: distr === 3}];
        }))"""
    )


def painted(chart, x, y):
    """The colour of the canvas at these values, as CSS writes it."""
    return chart.locator(".chart-slot").evaluate(
        """({plot}, [x, y]) => {
          const at = [plot.valToPos(x, "x", true), plot.valToPos(y, "y", true)];
          // Reading the plot's own canvas twice would draw a warning.
          const copy = new OffscreenCanvas(1, 1).getContext("2d");
          copy.drawImage(plot.ctx.canvas, ...at.map(Math.round), 1, 1, 0, 0, 1, 1);
          return `rgb(${copy.getImageData(0, 0, 1, 1).data.slice(0, 3).join(", ")})`;
        }""",
        [x, y],
    )


def shown_ids(page):
    return page.locator(".others .id")
