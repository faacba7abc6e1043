"""Charts as SVG files, for Markdown. Text stays text, so the reader's fonts draw any script."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from reports.document import Chart, Language, Text, say
from reports.shared.charts import BANDS, EVENTS, SERIES, downsample
from reports.shared.labels import word
from reports.text import format_number, is_finite, visible

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a metric may be called "$loss$"
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ranklens",  # the same chart gives the same bytes
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
}


def chart_image(chart: Chart, language: Language) -> bytes:
    def label(text: Text) -> str:
        return visible(say(text, language))

    chart = downsample(chart)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        figure = Figure(figsize=(4.2, 1.8) if chart.small else (7.2, 2.9))
        axes = figure.add_subplot()
        handles = _draw(axes, chart)
        names = [label(series.name) for series in chart.series]
        for text, handle in _mark_events(axes, chart).items():
            handles.append(handle)
            names.append(label(text))
        if chart.kind == "bars":
            ticks = [label(x) if isinstance(x, Text) else f"{x:g}" for x in chart.series[0].x]
            axes.set_xticks(range(len(ticks)), ticks)
            if len("".join(ticks)) > 64:
                axes.set_xticks(range(len(ticks)), ticks, rotation=25, ha="right")
        elif chart.kind != "scatter":
            axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
            axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: format_number(x)))
        on_steps = chart.kind in ("lines", "areas")
        axes.set_xlabel(label(chart.x_title) or (word("step", language) if on_steps else ""))
        axes.set_ylabel(label(chart.y_title))
        axes.set_title(label(chart.title), loc="left", fontweight="bold")
        _scale(axes, chart)
        if len(handles) > 1:
            # The space keeps matplotlib from hiding a name that starts with an underscore.
            names = [f" {name}" for name in names]
            axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        image = io.BytesIO()
        metadata = {"Date": None, "Creator": None}
        figure.savefig(image, format="svg", bbox_inches="tight", metadata=metadata)
    return image.getvalue()


def _numbers(values: Sequence[float | None], missing: float = math.nan) -> list[float]:
    return [value if is_finite(value) else missing for value in values]


def _draw(axes: Any, chart: Chart) -> list[Any]:
    """Draw the series, and return a legend handle for each."""
    if chart.kind == "areas":
        axes.margins(0)
        layers = [_numbers(series.y, 0) for series in chart.series]
        colours = BANDS + EVENTS if chart.of_ranks else SERIES
        return axes.stackplot(chart.series[0].x, *layers, colors=colours)
    handles = []
    for index, series in enumerate(chart.series):
        colour, y = SERIES[index % len(SERIES)], _numbers(series.y)
        if chart.kind == "bars":
            handles.append(axes.bar(range(len(y)), y, color=colour))
        elif chart.kind == "scatter":
            handles.append(axes.scatter(series.x, y, s=8, color=colour, alpha=0.6, linewidths=0))
        else:
            style = ("." if len(y) <= 40 else "") + ("--" if series.dashed else "-")
            handles += axes.plot(series.x, y, style, color=colour, linewidth=1.4)
            if len(series.low):
                low, high = _numbers(series.low), _numbers(series.high)
                axes.fill_between(series.x, low, high, color=colour, alpha=0.15, linewidth=0)
    return handles


def _mark_events(axes: Any, chart: Chart) -> dict[Text, Any]:
    handles: dict[Text, Any] = {}
    for index, name in enumerate(dict.fromkeys(event.label for event in chart.events)):
        colour = EVENTS[index % len(EVENTS)]
        events = [event for event in chart.events if event.label == name]
        if steps := [event.step for event in events if event.last_step is None]:
            style = {"color": colour, "linestyle": ":", "linewidth": 1}
            handles[name] = axes.vlines(steps, 0, 1, transform=axes.get_xaxis_transform(), **style)
        for event in events:
            if event.last_step is not None:
                shade = {"color": colour, "alpha": 0.15, "linewidth": 0}
                handles[name] = axes.axvspan(event.step, event.last_step, **shade)
    return handles


def _scale(axes: Any, chart: Chart) -> None:
    def tick(value: float, _: int) -> str:
        return f"{value * 100:.4g}%" if chart.format in ("percent", "points") else f"{value:,g}"

    axes.update_datalim([(0, y) for y in chart.y_includes], updatex=False)
    axes.autoscale_view()
    positive = [y for series in chart.series for y in series.y if is_finite(y) and y > 0]
    # Within one decade a log axis would have no labelled tick.
    if chart.log_y and positive and max(positive) >= 10 * min(positive):
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(FuncFormatter(tick))
