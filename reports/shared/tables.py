"""What the renderers share about tables and other lists of numbers."""

import math
from collections.abc import Sequence

from reports.document import (
    Bullets,
    Cell,
    Column,
    Inline,
    Language,
    Metrics,
    Sparkline,
    Table,
    TextCell,
)
from reports.locale import tr
from reports.shared.labels import word
from reports.text import format_number, is_finite

# Of a searchable table, where it cannot be searched.
_TOP_ROWS = 25
_BARS = "▁▂▃▄▅▆▇█"


def is_numeric(column: Column) -> bool:
    return column.format != "text"


def printed_rows(table: Table, language: Language) -> tuple[list[list[Inline]], str]:
    """The rows to print, with every cell as text, and a note if they are not all."""
    rows, note = table.rows, ""
    if table.searchable and len(rows) > _TOP_ROWS:
        rows, note = rows[:_TOP_ROWS], word("first_rows", language, n=_TOP_ROWS, total=len(rows))
    return [list(map(cell_text, row, table.columns)) for row in rows], note


def metric_list(metrics: Metrics) -> Bullets:
    """Headline numbers as a list, for where they cannot stand side by side."""
    items: list[Inline] = []
    for metric in metrics.items:
        value = format_number(metric.value, metric.format)
        noted = tr("{value} ({note})", value=value, note=metric.note)
        items.append((metric.label, tr(": "), noted if metric.note else value))
    return Bullets(items)


def bars(heights: Sequence[float | None]) -> str:
    """Heights from 0 to 1 as block characters, with a dot for a gap."""
    return "".join(
        _BARS[round(min(max(height, 0), 1) * (len(_BARS) - 1))] if is_finite(height) else "·"
        for height in heights
    )


def rank_heights(sparkline: Sparkline) -> list[float | None]:
    """Ranks from 1 to 10,000 on a scale from 0 to 1, the same in every row so that rows compare."""
    return [
        min(math.log10(max(rank, 1)) / 4, 1) if is_finite(rank) else None
        for rank in sparkline.ranks
    ]


def cell_text(cell: Cell, column: Column) -> Inline:
    """Any cell as text."""
    if isinstance(cell, Sparkline):
        return bars(rank_heights(cell))
    return cell if isinstance(cell, TextCell) else format_number(cell, column.format)
