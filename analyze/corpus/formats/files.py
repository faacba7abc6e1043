"""Tell a file's format, and read its table."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from analyze.corpus.formats.arrow import read_arrow
from analyze.corpus.formats.compression import inner_suffix, read_bytes
from analyze.corpus.formats.decoding import decode, lines_of
from analyze.corpus.formats.json_values import read_json
from analyze.corpus.formats.table import Table
from analyze.corpus.formats.tmx import read_tmx
from analyze.corpus.rows import CorpusError
from reports.locale import Phrase, tr

KINDS = {
    **dict.fromkeys((".tsv", ".tab"), "TSV"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "JSON"),
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    **dict.fromkeys((".arrow", ".feather"), "Arrow"),
    **{".csv": "CSV", ".tmx": "TMX", ".txt": "text", ".xlsx": "Excel"},
}


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put `path` before the message of any `CorpusError`."""
    try:
        yield
    except CorpusError as error:
        raise CorpusError(tr("{path}: {problem}", path=path, problem=error.args[0])) from error


def open_file(
    path: Path, encoding: str | None, notes: list[Phrase], sheet: str | None = None
) -> Table | tuple[str, str]:
    """Return the file's table, or for TSV, CSV and plain text its text and encoding.

    Args:
        path: The file, which may be compressed.
        encoding: The encoding of a text file. By default it is detected.
        notes: Receives messages for the user.
        sheet: The sheet of a workbook.
    """
    data, _ = read_bytes(path)
    kind = KINDS.get(inner_suffix(path))
    is_zip = data.startswith(b"PK\x03\x04")
    if is_zip and (kind == "Excel" or b"xl/workbook.xml" in data):
        from analyze.corpus.formats.excel import read_excel  # openpyxl is slow to import

        return read_excel(data, sheet, notes)
    if is_zip or data.startswith(b"\xd0\xcf\x11\xe0") or data[257:262] == b"ustar":
        raise CorpusError(
            tr(
                "the file is an archive, or a spreadsheet that cannot be read. Unpack it, or save "
                "it as CSV or as .xlsx without a password"
            )
        )
    if data.startswith(b"version https://git-lfs"):
        raise CorpusError(tr("the file is a Git LFS pointer, not the data: run git lfs pull"))
    if kind == "Parquet" or data[:4] == data[-4:] == b"PAR1":
        return read_arrow(data, "Parquet")
    if kind == "Arrow":
        return read_arrow(data, "Arrow")
    text, encoding = decode(data, encoding, notes)
    del data
    if kind == "JSON" or re.match(r'\s*(\[\s*)?\{\s*"', text):
        table = read_json(text, inner_suffix(path) in (".jsonl", ".ndjson"))
    elif kind == "TMX" or re.match(r"\s*<(\?xml|tmx|!DOCTYPE tmx)", text):
        table = read_tmx(text)
    else:
        return text, encoding
    table.encoding = encoding
    return table


def read_lines(text: str) -> Table:
    """Return a table with one record for each line of `text` that is not blank."""
    lines = enumerate(map(str.strip, lines_of(text)), 1)
    return Table("text", None, [(number, [line]) for number, line in lines if line])
