"""TSV and CSV. Quotes in a corpus are mostly text, while spreadsheets add their own."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from analyze.corpus.formats.decoding import lines_of
from analyze.corpus.formats.table import Table
from analyze.corpus.rows import CorpusError
from reports.locale import Phrase, tr, trn

_DELIMITERS = "\t;,|"
BARS = "|||"  # between the sides of a pair in the files of fast_align and Moses
_SAMPLE_ROWS = 500


def read_delimited(text: str, delimiter: str) -> Table:
    """Split a text into records, the header among them.

    Args:
        text: The decoded file.
        delimiter: What separates the cells, unless Excel's "sep=" line names something else.
    """
    if declared := re.match(r"\s*sep=([\t;,|])[\t;, ]*(?=\n)", text):
        delimiter, text = declared[1], "\n" * declared[0].count("\n") + text[declared.end() :]
    if (
        '"' not in text
        or delimiter == BARS
        or (delimiter == "\t" and not _written_with_quotes(text))
    ):
        return _read_raw(text, delimiter)
    try:
        table = _read_quoted(text, delimiter)
    except CorpusError:
        if _width_of_lines(text, delimiter) and '""' not in text:
            return _read_raw(text, delimiter)
        raise
    if table.last_lines and (width := _width_of_lines(text, delimiter)):
        # Two stray quotes would join all the rows between them.
        first, last = next(iter(table.last_lines.items()))
        if any(len(cells) != width for _, cells in table.records):
            return _read_raw(text, delimiter)
        if delimiter == "\t" or last > first + 1:
            raise CorpusError(
                tr(
                    "lines {first} to {last} may be one row in quotes, or separate rows with two "
                    "stray quotes. Remove or double the stray quotes, or save the file as JSONL",
                    first=first,
                    last=last,
                )
            )
    return table


def is_split_by(text: str, separator: str) -> bool:
    """Whether most of the first lines have `separator` between two cells."""
    lines = list(islice(filter(None, map(str.strip, lines_of(text))), _SAMPLE_ROWS))
    return sum(separator in line for line in lines) > len(lines) / 2


def find_delimiter(text: str, expected: str) -> str:
    """Choose among tab, semicolon, comma and bar. `expected` is what the file's name suggests."""
    head = text[:100_000]
    if is_split_by(text, "\t") and (expected == "\t" or "\t" in head.lstrip().partition("\n")[0]):
        return "\t"
    fractions = {delimiter: _regularity(head, delimiter) for delimiter in _DELIMITERS}
    best = max(fractions, key=fractions.__getitem__)
    # Only a clear case overrules the file's name, because sentences hold commas too.
    is_clear = fractions[best] == 1 or (expected != "\t" and fractions[best] > 0.5)
    return best if is_clear else expected


def check_widths(table: Table) -> None:
    """Refuse a row with more or fewer cells than the others: its text would be cut or shifted."""
    widths = Counter(len(cells) for _, cells in table.records)
    if not widths:
        return
    width = len(table.names) if table.names else widths.most_common(1)[0][0]
    # Without a header, a last column that is mostly empty may be the rest of a text.
    while not table.names and width > 2 and 2 * _count_filled(table, width) < widths.total():
        width -= 1
    # Under a header, a row may leave out its last cells.
    last_is_needed = not table.names and _count_filled(table, width) > 0
    for line, cells in table.records if set(widths) != {width} else ():
        if any(cells[width:]) or (len(cells) < width and last_is_needed):
            raise wrong_width(table.place(line), len(cells), width)


def wrong_width(place: Phrase, found: int, width: int) -> CorpusError:
    """The error for the row at `place`, which has `found` cells and should have `width`."""
    count = trn("{place} has {n} cell", "{place} has {n} cells", found, place=place)
    advice = tr("Look for a title, a missing separator, or a line break inside a text")
    if found > width:
        advice = tr("If a text has a tab, replace the tab. If it has a comma, put it in quotes")
    return CorpusError(
        tr(
            "{count} instead of {width}. {advice}. If the file has optional columns, add a header "
            "that names every column",
            count=count,
            width=width,
            advice=advice,
        )
    )


def _count_filled(table: Table, column: int) -> int:
    """The number of records that have text in this column, counted from 1, or after it."""
    return sum(any(cells[column - 1 :]) for _, cells in table.records)


def _regularity(text: str, delimiter: str) -> float:
    """The fraction of records that have the most common width above one."""
    records = islice(csv.reader(lines_of(text), delimiter=delimiter), _SAMPLE_ROWS)
    widths = Counter(len(cells) for cells in records if "".join(cells).strip())
    return max((n / widths.total() for width, n in widths.items() if width > 1), default=0.0)


def _width_of_lines(text: str, delimiter: str) -> int | None:
    """The number of cells in a line, if every line has the same number and several."""
    widths = {line.count(delimiter) + 1 for line in lines_of(text) if line.strip()}
    return widths.pop() if len(widths) == 1 and widths != {1} else None


def _read_raw(text: str, delimiter: str) -> Table:
    return _to_table(enumerate((line.split(delimiter) for line in lines_of(text)), 1), delimiter)


def _read_quoted(text: str, delimiter: str) -> Table:
    reader = csv.reader(lines_of(text), delimiter=delimiter, strict=True, skipinitialspace=True)
    last_lines = {}

    def records() -> Iterator[tuple[int, list[str]]]:
        line = 1
        try:
            for cells in reader:
                yield line, cells
                if reader.line_num > line:
                    last_lines[line] = reader.line_num
                line = reader.line_num + 1
        except csv.Error as error:
            raise CorpusError(
                tr(
                    "line {line} has a stray or unclosed quote: put the cell in quotes, and "
                    "double the quotes inside it",
                    line=line,
                )
            ) from error

    limit = csv.field_size_limit(min(len(text) + 1, 2**31 - 1))
    try:
        table = _to_table(records(), delimiter)
    finally:
        csv.field_size_limit(limit)
    table.last_lines = last_lines
    return table


def _to_table(lines: Iterator[tuple[int, list[str]]], delimiter: str) -> Table:
    # A copy of a list has no spare capacity, which counts with millions of rows.
    stripped = ((line, [*map(str.strip, cells)].copy()) for line, cells in lines)
    records = [record for record in stripped if any(record[1])]
    return Table("TSV" if delimiter == "\t" else "CSV", records)


def _written_with_quotes(text: str) -> bool:
    """Whether a CSV writer, by any of its usual rules, could have put each quote in this TSV."""
    needed = r'"(?=[^"{0}]*+(?:[{0}]|""))(?:[^"]|"")*+"|[^"{0}]*+'
    cells = (
        needed.format(r"\t\n"),  # only where needed
        needed.format(r"\t\n,"),  # Excel: around commas too
        r'"(?:[^"]|"")*+"|[\d. -]*+',  # around all text
    )
    return any(re.fullmatch(rf"(?:(?:{cell})(?:[\t\n]|\Z))*+", text) for cell in cells)
