"""The charts and tables that the sections on preferences and on rewards share."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import polars as pl

from analyze.objectives.curves import OutcomeCurves
from analyze.report.blocks import labels
from dumper.format import TRAIN
from reports.document import Cell, Chart, Column, ExampleLink, Format, Inline, Series, Table, Text
from reports.locale import Phrase, tr
from reports.text import MISSING

_POINTS = 200
# The title and number format of each metric, by its name in `OutcomeCurves`.
MetricNames = Mapping[str, tuple[Phrase, Format]]


def chart(
    curves: OutcomeCurves, title: Text, format: Format, names: Mapping[str, Text]
) -> list[Chart]:
    """Chart a line for each metric in `names` and each split. Held-out splits are dashed."""
    series = []
    for split in curves.splits:
        for name, label in names.items():
            if len(points := _thinned(curves, name, split)):
                text = tr("{note} ({split})", note=label, split=split) if label else split
                steps, means = points["step"].to_list(), points["mean"].to_list()
                series.append(Series(text, steps, means, split != TRAIN, split=split))
    return [Chart(title, series, format=format)] if series else []


def _thinned(curves: OutcomeCurves, name: str, split: str) -> pl.DataFrame:
    points = curves.points(name, split)
    bins = points.group_by(pl.int_range(pl.len()) * _POINTS // pl.len(), maintain_order=True)
    return bins.agg(pl.max("step"), mean=pl.sum("sum") / pl.sum("count")).select("step", "mean")


def start_and_end(curves: OutcomeCurves, names: MetricNames, counted: Phrase) -> list[Table]:
    """Tabulate each split's metrics at its start and its end.

    Args:
        curves: The run's outcomes.
        names: The metrics. Those that were not recorded get no column.
        counted: What the first metric is a mean over, such as "Pairs".
    """
    first = next(iter(names))
    names = {name: names[name] for name in names if name == first or name in curves.sums["name"]}
    rows: list[list[Cell]] = []
    for split in curves.splits:
        windows = curves.windows(split)
        for window in dict.fromkeys((windows[0], windows[-1])):
            means = [curves.mean(name, window, split) for name in names]
            count = means[0].count if means[0] else None
            values = [mean.value if mean else None for mean in means]
            rows.append([split, labels.steps(*window), count, *values])
    columns = [Column(labels.SPLIT, names=True), Column(tr("Steps")), Column(counted, "integer")]
    columns += [Column(*about) for about in names.values()]
    return [Table(columns, rows, tr("Means at the start and at the end"))] if rows else []


def to_data(curves: OutcomeCurves, names: MetricNames) -> dict[str, Any]:
    """Return the section's JSON. `first` and `last` are those of the main split."""
    main = next(iter(curves.splits), TRAIN)
    data: dict[str, Any] = {
        side: {name: asdict(mean) for name in names if (mean := mean_of(name, main))}
        for side, mean_of in (("first", curves.first), ("last", curves.last))
    }
    data["curves"] = {
        split: {name: _thinned(curves, name, split).to_dicts() for name in names}
        for split in curves.splits
    }
    return data


def text_cell(text: str | None, key: str | None = None, keep_end: bool = False) -> Inline:
    """Shorten a text for a table. It links to its example, if that was recorded under `key`."""
    if text is None:
        return MISSING
    text = labels.shortened(text, keep_end=keep_end)
    return ExampleLink(key, text or MISSING) if key else text
