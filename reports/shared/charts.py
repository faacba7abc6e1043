"""What the renderers share about charts: the colours, and downsampling."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from reports.document import Chart, Series
from reports.text import is_finite

# After Okabe and Ito, which colour-blind readers can tell apart. The first few suit light and dark.
SERIES = ("#2b83c6", "#e07b00", "#009e73", "#cc79a7", "#8a8f98", "#56b4e9", "#d5450b", "#b8a400")
# Rank 1 is calm and blue. The others darken in order, so lightness alone tells them apart.
BANDS = ("#a9cdee", "#fbe9a0", "#fbc477", "#f08f5e", "#c94f6d", "#6a2c82")
EVENTS = ("#8a8f98", "#d5450b", "#9467bd", "#009e73")

# Several points a pixel: more would only slow the drawing.
MAX_POINTS = 4_000


def downsample(chart: Chart, points: int = MAX_POINTS) -> Chart:
    """A chart with at most about `points` points in each series, and as many events."""
    series = [
        item if len(item.y) <= points else _take(item, _kept(chart, item, points))
        for item in chart.series
    ]
    stride = math.ceil(len(chart.events) / points) or 1
    return replace(chart, series=series, events=chart.events[::stride])


def _kept(chart: Chart, series: Series, points: int) -> list[int]:
    count = len(series.y)
    if chart.kind != "lines":
        # Stacked series must keep the same steps, and a cloud its density.
        linked = [i for i, key in enumerate(series.keys) if key][: points // 2]
        return sorted({*range(0, count, math.ceil(count / points)), count - 1, *linked})
    # Each stretch keeps its lowest and highest point, so that a spike survives.
    width = math.ceil(2 * count / points)
    kept = {0, count - 1}
    for start in range(0, count, width):
        stretch = enumerate(series.y[start : start + width], start)
        values = [(value, i) for i, value in stretch if is_finite(value)]
        kept.update((min(values)[1], max(values)[1]) if values else (start,))
    return sorted(kept)


def _take(series: Series, indices: Sequence[int]) -> Series:
    names = ("x", "y", "low", "high", "labels", "keys", "texts")
    columns = {name: getattr(series, name) for name in names}
    taken: dict[str, Any] = {
        name: [values[i] for i in indices] for name, values in columns.items() if len(values)
    }
    return replace(series, **taken)
