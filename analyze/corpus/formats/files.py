"""Recognize a file's compression and format, and read it into a table."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from analyze.corpus.formats.arrow import read_arrow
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


class Codec(NamedTuple):
    magic: bytes  # a pattern
    compress: Callable[[bytes], bytes]
    decompress: Callable[[bytes], bytes]


def _arrow(magic: bytes, name: str) -> Codec:
    return Codec(
        magic,
        lambda data: pa.compress(data, name, asbytes=True),
        lambda data: pa.input_stream(pa.py_buffer(data), compression=name).read(),
    )


CODECS = {
    ".gz": Codec(rb"\x1f\x8b", lambda data: gzip.compress(data, 6, mtime=0), gzip.decompress),
    ".bz2": Codec(rb"BZh\d(1AY&SY|\x17rE8P)", bz2.compress, bz2.decompress),
    ".xz": Codec(rb"\xfd7zXZ\x00", lzma.compress, lzma.decompress),
    ".zst": _arrow(rb"\x28\xb5\x2f\xfd", "zstd"),
    ".lz4": _arrow(rb"\x04\x22\x4d\x18", "lz4"),
}


def read_bytes(path: Path) -> tuple[bytes, Codec | None]:
    """A file's content, and what it was compressed with."""
    try:
        data = path.read_bytes()
        codec = next((codec for codec in CODECS.values() if re.match(codec.magic, data)), None)
        return (codec.decompress(data) if codec else data), codec
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or error
        raise CorpusError(tr("the file cannot be read: {cause}", cause=cause)) from error


def inner_suffix(path: Path) -> str:
    """The suffix that names the format: ".tsv" of "a.TSV.gz"."""
    return (Path(path.stem) if path.suffix.lower() in CODECS else path).suffix.lower()


def kind_of(path: Path) -> str | None:
    """The format that the name of `path` means, if any."""
    return KINDS.get(inner_suffix(path))


@contextmanager
def naming(place: Path | Phrase) -> Iterator[None]:
    """Put a file or a `place` in it before the message of any `CorpusError`."""
    try:
        yield
    except CorpusError as error:
        raise CorpusError(tr("{place}: {problem}", place=place, problem=error.args[0])) from error


def read_table(
    path: Path, split: Callable[[str], Table], encoding: str | None = None, sheet: str | None = None
) -> Table:
    """Read a file of any format.

    Args:
        path: The file, which may be compressed.
        split: Makes the table of a text that is neither JSON nor TMX.
        encoding: The encoding of a text file. By default it is detected.
        sheet: The sheet of a workbook.
    """
    data, _ = read_bytes(path)
    kind = kind_of(path)
    is_zip = data.startswith(b"PK\x03\x04")
    if is_zip and (kind == "Excel" or b"xl/workbook.xml" in data):
        from analyze.corpus.formats.excel import read_excel  # openpyxl is slow to import

        return read_excel(data, sheet)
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
    text, encoding, notes = decode(data, encoding)
    del data
    if kind == "JSON" or re.match(r'\s*(\[\s*)?\{\s*"', text):
        table = read_json(text, inner_suffix(path) in (".jsonl", ".ndjson"))
    elif kind == "TMX" or re.match(r"\s*<(\?xml|tmx|!DOCTYPE tmx)", text):
        table = read_tmx(text)
    else:
        table = split(text)
    table.encoding, table.notes = encoding, notes + table.notes
    return table


def read_lines(text: str) -> Table:
    """Return a table with one record for each line of `text` that is not blank."""
    lines = enumerate(map(str.strip, lines_of(text)), 1)
    return Table("text", [(number, [line]) for number, line in lines if line])
