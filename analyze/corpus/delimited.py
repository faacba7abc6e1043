"""TSV and CSV. Corpora mostly hold raw quotes, while spreadsheets add their own."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from analyze.corpus.rows import CorpusError

Records = list[tuple[int, list[str]]]

_NAMES = {"\t": "tab", ";": "semicolon", ",": "comma"}
_SAMPLE_ROWS = 500
_QUOTED = r'"(?:[^"]|"")*+"'


def split_cells(text: str, expected: str, notes: list[str]) -> Records:
    """Each record's first line and stripped cells, without blank records."""
    if declared := re.match(r"sep=([\t;,])\n", text):
        delimiter, text = declared[1], text[declared.end() - 1 :]
    else:
        delimiter = _find_delimiter(text, expected)
    records = [
        (line, stripped)
        for line, cells in _parse(text, delimiter, notes)
        if any(stripped := [cell.strip() for cell in cells])
    ]
    _check_widths(records, delimiter, notes)
    return records


def is_tabbed(text: str) -> bool:
    """Whether a file with no telling name is a table."""
    lines = [line.strip() for line in text.split("\n", _SAMPLE_ROWS)[:_SAMPLE_ROWS] if line.strip()]
    return sum("\t" in line for line in lines) > len(lines) / 2


def _find_delimiter(text: str, expected: str) -> str:
    if is_tabbed(text) and (expected == "\t" or "\t" in text.lstrip().partition("\n")[0]):
        return "\t"
    head = text[:100_000]
    shares = {delimiter: _regularity(head, delimiter) for delimiter in _NAMES}
    best = max(shares, key=shares.__getitem__)
    # Against the file's name only a clear case counts: sentences hold commas too.
    clear = shares[best] == 1 or (expected != "\t" and shares[best] > 0.5)
    return best if clear else expected


def _regularity(text: str, delimiter: str) -> float:
    """The share of records that have the commonest width above one."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter)
    widths = Counter(len(cells) for cells in islice(reader, _SAMPLE_ROWS) if "".join(cells).strip())
    return max((n / widths.total() for width, n in widths.items() if width > 1), default=0.0)


def _parse(text: str, delimiter: str, notes: list[str]) -> Records:
    raw = [(n, line.split(delimiter)) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if '"' not in text or (delimiter == "\t" and not _written_with_quotes(text)):
        return raw
    widths = {len(cells) for _, cells in raw}
    regular = len(widths) == 1 and widths != {1}
    try:
        quoted = list(_parse_quoted(text, delimiter))
    except CorpusError:
        if regular and '""' not in text:
            return raw
        raise
    spanning = [(line, cells) for line, cells in quoted if any("\n" in cell for cell in cells)]
    if not (regular and spanning):
        return quoted
    # Every line is a whole row by itself, so two stray quotes may have fused those between them.
    line, cells = spanning[0]
    if delimiter == "\t" or {len(cells)} != widths or "".join(cells).count("\n") > 1:
        notes.append(f"the quote that line {line} leaves open was read as text")
        return raw
    notes.append(f"the quote that line {line} leaves open joins it to the next")
    return quoted


def _parse_quoted(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=True)
    limit = csv.field_size_limit(min(len(text) + 1, 2**31 - 1))
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise CorpusError(
            f"line {line} has a stray or unclosed quote: put the cell in quotes, and double "
            "those inside it"
        ) from error
    finally:
        csv.field_size_limit(limit)


def _written_with_quotes(text: str) -> bool:
    """Whether a CSV writer, by any of its usual rules, could have put each quote in this TSV."""
    needed = r'"(?=[^"{0}]*+(?:[{0}]|""))(?:[^"]|"")*+"|[^"{0}]*+'
    cells = (
        needed.format(r"\t\n"),  # only where needed
        needed.format(r"\t\n,"),  # Excel: around commas too
        rf"{_QUOTED}|[\d. -]*+",  # around all text
    )
    return any(re.fullmatch(rf"(?:(?:{cell})(?:[\t\n]|\Z))*+", text) for cell in cells)


def _check_widths(records: Records, delimiter: str, notes: list[str]) -> None:
    if not records:
        return
    widths = Counter(len(cells) for _, cells in records)
    usual = widths.most_common(1)[0][0]
    first_line, first = records[0]
    if len(records) > 1 and sum(map(bool, first)) == 1 and len(first) == 1 < max(widths):
        raise CorpusError(
            f"line {first_line} has no {_NAMES[delimiter]}, unlike later lines: "
            "remove any title above the table"
        )
    wide = [(line, cells) for line, cells in records if any(cells[usual:])]
    if not wide:
        return
    line, cells = wide[0]
    problem = f"line {line} has {len(cells)} cells where most have {usual}"
    if delimiter != "\t":
        raise CorpusError(f"{problem}: put quotes around text that holds a {_NAMES[delimiter]}")
    notes.append(f"{problem}; the extra cells of {len(wide):,} such row(s) were ignored")
