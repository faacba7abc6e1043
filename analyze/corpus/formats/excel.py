"""Excel workbooks (.xlsx)."""

import io
import re
import warnings
import zipfile
from bisect import bisect
from collections.abc import Collection
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from analyze.corpus.formats.table import Record, Table
from analyze.corpus.rows import CorpusError
from reports.locale import join_list, tr

# Text in XML has no "<", so these patterns match only tags.
_ROW = re.compile(rb"<(?:\w+:)?row\b(?:[^>]*/>|.*?</(?:\w+:)?row>)", re.DOTALL)
_ROW_NUMBER = re.compile(rb'(<(?:\w+:)?(?:row|c)\b[^>]*? r="[A-Z]*)(\d+)')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ />]")
_FIXED_RANGE = re.compile(rb'<(?:\w+:)?(?:mergeCell|hyperlink) [^>]*?ref="[^"]*?(\d+)"')


def read_excel(data: bytes, sheet: str | None) -> Table:
    """Read one sheet, with every cell as text. A formula gives its last computed value.

    Args:
        data: The content of the file.
        sheet: The sheet's name. By default, the one that holds most of the visible cells.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not needed
            workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            names = [own.title for own in workbook.worksheets]
            visible = [own.title for own in workbook.worksheets if own.sheet_state == "visible"]
            wanted = [name for name in names if name == sheet] if sheet else visible
            sheets = {name: _records(workbook[name]) for name in wanted}
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise CorpusError(
            tr("the file is not a complete Excel workbook: {error}", error=error)
        ) from error
    sizes = {name: sum(sum(map(bool, c)) for _, c in rows) for name, rows in sheets.items()}
    largest = max(sizes, key=sizes.__getitem__, default=None)
    if largest is None or sizes[largest] < 0.75 * sum(sizes.values()):
        raise CorpusError(
            tr(
                "the workbook has the sheets {names}. Save one as its own file, or, for a corpus, "
                "name one with --sheet",
                names=join_list(map(repr, names)),
            )
        )
    table = Table("Excel", sheets[largest], unit="row", sheet=largest)
    if others := [repr(name) for name, size in sizes.items() if size and name != largest]:
        table.notes.append(
            tr("read the sheet {name!r}, and not {others}", name=largest, others=join_list(others))
        )
    return table


def without_rows(data: bytes, sheet: str, numbers: Collection[int]) -> bytes:
    """Return the workbook without some rows of one sheet.

    Only that sheet's XML changes. Saving with openpyxl would drop charts and computed values.

    Args:
        data: The content of the file.
        sheet: The name of the sheet.
        numbers: The rows to delete, counted from 1.
    """
    with warnings.catch_warnings(action="ignore"):
        part = openpyxl.load_workbook(io.BytesIO(data), read_only=True)[sheet]._worksheet_path
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(output, "w") as new:
        for member in old.infolist():
            content = old.read(member)
            new.writestr(member, _cut(content, numbers) if member.filename == part else content)
    return output.getvalue()


def _cut(xml: bytes, numbers: Collection[int]) -> bytes:
    """Delete rows from a sheet's XML, and move the later rows up."""
    removed, number = sorted(numbers), 0
    if _FORMULA.search(xml) or any(int(end) >= removed[0] for end in _FIXED_RANGE.findall(xml)):
        raise CorpusError(
            tr(
                "the sheet has formulas, links or merged cells, which removing rows would break. "
                "Paste its values into a new workbook, or save it as CSV"
            )
        )

    def moved(row: re.Match[bytes]) -> bytes:
        nonlocal number
        given = _ROW_NUMBER.search(row[0])
        number = int(given[2]) if given else number + 1
        new = b"%d" % (number - bisect(removed, number))
        return b"" if number in numbers else _ROW_NUMBER.sub(lambda tag: tag[1] + new, row[0])

    return re.sub(rb"<(?:\w+:)?dimension [^>]*/>", b"", _ROW.sub(moved, xml))


def _records(sheet: Any) -> list[Record]:
    sheet.reset_dimensions()  # some programs declare a wrong size
    rows = enumerate(sheet.iter_rows(values_only=True), 1)
    records = [(n, cells) for n, row in rows if any(cells := [_text(value) for value in row])]
    width = max((i + 1 for _, cells in records for i, cell in enumerate(cells) if cell), default=0)
    return [(number, (cells + [""] * width)[:width]) for number, cells in records]


def _text(value: object) -> str:
    return "" if value is None else unescape(str(value)).replace("\r\n", "\n").strip()
