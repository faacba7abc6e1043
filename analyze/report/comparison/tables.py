"""A comparison's numbers as tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from analyze.compare.differences import Difference, SplitComparison
from analyze.compare.runs import Run
from analyze.report.blocks import labels
from analyze.report.blocks.settings import setting_name, setting_value
from reports.document import (
    Block,
    Cell,
    Code,
    Column,
    Format,
    Paragraph,
    Piece,
    Public,
    SectionLink,
    Strong,
    Table,
    private,
)
from reports.locale import Phrase, tr
from reports.text import format_number

METRICS: dict[str, tuple[Phrase, Format]] = {
    "top1": (labels.TOP1, "percent"),
    "nll": (labels.NLL, "number"),
    "median_rank": (labels.MEDIAN_RANK, "number"),
    "bits_per_byte": (tr("Bits per byte"), "number"),
    "bleu": (tr("BLEU"), "score"),
}
_OUTCOMES: dict[str, Cell] = {
    "better": Strong(tr("better")),
    "worse": Strong(tr("worse")),
    "same": tr("identical"),
    "unclear": tr("no significant difference"),
}
_SEVERITIES = {"error": tr("error"), "warning": tr("warning"), "note": tr("note")}
_CHANGE = Column(tr("Change"), "change")


def differences(names: Sequence[str], rows: Sequence[Difference], title: Phrase | str) -> Table:
    banded = any(row.band for row in rows)
    headings: list[Phrase | str] = [tr("Frequency rank")] * banded
    headings += [tr("Metric"), *names, _CHANGE.title, tr("95% interval"), tr("Result")]
    cells = []
    for row in rows:
        name, style = METRICS[row.figure]
        values = [format_number(value, style) for value in (row.baseline, row.value)]
        change, low, high = (
            format_number(value, "points" if style == "percent" else "change")
            for value in (row.difference, row.low, row.high)
        )
        interval = None if row.low is None else tr("{low} to {high}", low=low, high=high)
        band: list[Cell] = [Public(row.band)] * banded
        cells.append([*band, name, *values, change, interval, _OUTCOMES[row.outcome]])
    return Table(list(map(Column, headings)), cells, title)


def tokens(names: Sequence[str], result: SplitComparison, baseline: Run) -> list[Block]:
    columns = [Column(tr("Token")), Column(tr("Count"), "integer")]
    columns += [*(Column(name, "number") for name in names), _CHANGE]
    titles = tr("Tokens whose loss fell most"), tr("Tokens whose loss rose most")
    show = baseline.dump.vocabulary.token
    return [
        Table(columns, [[Piece(show(token)), *rest] for token, *rest in rows.rows()], title)
        for title, rows in _improved_and_worsened(result.tokens, titles)
    ]


def examples(
    names: Sequence[str], result: SplitComparison, anchors: Mapping[str, str]
) -> list[Block]:
    """The examples that changed most. `anchors` has, by key, the section that shows each whole."""
    unit = METRICS["nll" if result.bands else "bits_per_byte"][0]
    titles = (
        tr("Examples that improved most: {unit}", unit=unit),
        tr("Examples that worsened most: {unit}", unit=unit),
    )
    columns = [Column(tr("Example"))]
    columns += [*(Column(name, "number") for name in names), _CHANGE]
    columns += [Column(tr("Source → labels"))]
    columns += [Column(tr("Prediction of {name}", name=n)) for n in names]

    def cells(number: int, row: dict[str, Any]) -> list[Cell]:
        numbers = [row["baseline"], row["value"], row["difference"]]
        pair = " → ".join(labels.shortened(part) for part in (row["source"], row["text"]) if part)
        predictions = [
            labels.shortened(row["baseline_prediction"]),
            labels.shortened(row["prediction"]),
        ]
        name = private(row["example_id"], Public(f"#{number}"))
        link = SectionLink(anchors[row["key"]], name) if row["key"] in anchors else name
        return [link, *numbers, pair, *predictions]

    return [
        Table(columns, [cells(n, row) for n, row in enumerate(rows.to_dicts(), 1)], title)
        for title, rows in _improved_and_worsened(result.changed, titles)
    ]


def _improved_and_worsened(
    rows: pl.DataFrame, titles: tuple[Phrase, Phrase]
) -> list[tuple[Phrase, pl.DataFrame]]:
    if rows.is_empty():
        return []
    improved = pl.col("difference") < 0
    parts = rows.filter(improved), rows.filter(~improved).reverse()
    return [(title, part) for title, part in zip(titles, parts, strict=True) if part.height]


def settings(runs: Sequence[Run], differing: dict[str, list[Any]]) -> Block:
    if not differing:
        return Paragraph(tr("The recorded settings are the same."))
    columns = [Column(tr("Setting")), *(Column(run.name) for run in runs)]
    rows = [[setting_name(name), *map(_setting, row)] for name, row in differing.items()]
    return Table(columns, rows)


def _setting(value: Any) -> str:
    return Public(f"{value:.6g}") if isinstance(value, float) else setting_value(value)


def findings(runs: Sequence[Run]) -> Block:
    """Every finding, those that the runs do not share first."""
    found = [{finding.code: finding for finding in run.diagnosis.findings} for run in runs]
    titles = {code: finding.title for own in found for code, finding in own.items()}
    if not titles:
        return Paragraph(tr("No problem found in any run."))
    rows: list[list[Cell]] = []
    for code in sorted(titles, key=lambda code: all(code in own for own in found)):
        rows.append([(titles[code], " ", Code(Public(code)))])
        for run, own in zip(runs, found, strict=True):
            skipped = any(check.code == code for check in run.diagnosis.skipped)
            absent = tr("not checked") if skipped else None
            rows[-1].append(_SEVERITIES[own[code].severity] if code in own else absent)
    return Table([Column(tr("Finding")), *(Column(run.name) for run in runs)], rows)
