"""Remove rows from a corpus file. The other rows of a text file keep their exact bytes."""

import codecs
import io
from array import array
from collections.abc import Container, Iterable, Iterator
from itertools import chain, compress, groupby
from pathlib import Path

from analyze.corpus.formats.arrow import keep_rows
from analyze.corpus.formats.decoding import LINE_END
from analyze.corpus.formats.files import CODECS, KINDS, inner_suffix, naming, read_bytes
from analyze.corpus.formats.json_values import item_spans
from analyze.corpus.formats.table import Span, Table
from analyze.corpus.formats.tmx import unit_spans
from analyze.corpus.reader import CorpusFile
from analyze.corpus.rows import CorpusError
from analyze.output import takes_any_format
from reports.locale import tr


def without(
    file: CorpusFile, numbers: Container[int], names: dict[Path, Path]
) -> Iterator[tuple[Path, bytes]]:
    """Yield the path of each file of a corpus, with its content without some rows.

    Args:
        file: The corpus.
        numbers: The numbers of the rows to remove.
        names: The new names of the files. Their extensions decide the compression.
    """
    first = 1
    rows = enumerate(file.table.records, 1)
    lines = {line for number, (line, _) in rows if number in numbers} if file.aligned else set()
    for path, table in file.shards:
        if file.aligned:
            dropped = [line in lines for line, _ in table.records]
        else:
            dropped = [number in numbers for number in range(first, first + len(table.records))]
        first += len(table.records)
        with naming(path):
            if not path.is_file() or path.stat().st_mtime_ns != file.modified[path]:
                raise CorpusError(tr("the file is a pipe, or has changed since it was read"))
            data, codec = read_bytes(path)
            data = _shard_without(data, table, dropped) if any(dropped) else data
        name = names.get(path, path)
        if name.suffix.lower() in CODECS:
            codec = codec if name.suffix == path.suffix else CODECS[name.suffix.lower()]
        elif path.suffix.lower() in CODECS and name.suffix.lower() == inner_suffix(path):
            codec = None
        yield path, codec.compress(data) if codec else data


def check_name(name: Path, path: Path) -> None:
    """Refuse an output `name` whose extension means another format than that of `path`."""
    new, old = inner_suffix(name), inner_suffix(path)
    if new == old or path.is_dir() or takes_any_format(name):
        return
    # Plain text has many extensions, such as the language codes of line-aligned files.
    same = KINDS.get(new, "text") == KINDS.get(old, "text")
    if not same or ".json" in (new, old):
        raise CorpusError(tr("{name} must have the same extension as {path}", name=name, path=path))


def _shard_without(data: bytes, table: Table, dropped: list[bool]) -> bytes:
    if table.sheet:
        from analyze.corpus.formats.excel import without_rows  # openpyxl is slow to import

        rows = {number for number, _ in compress(table.records, dropped)}
        return without_rows(data, table.sheet, rows)
    if table.encoding is None:
        return keep_rows(data, table.kind, [not drop for drop in dropped], table.nested)
    plain = table.encoding in ("utf-8", "utf-8-sig") and not data.startswith(codecs.BOM_UTF8)
    # Line ends are the same bytes in Latin-1, where a character takes one byte of memory.
    encoding = "latin-1" if plain and table.unit == "line" else table.encoding
    text = data.decode(encoding)
    if table.unit == "line":
        return _cut(data, text, encoding, _line_spans(text, table, dropped))
    lists = [unit_spans(text)] if table.kind == "TMX" else item_spans(text, table.nested)
    if sum(map(len, lists)) != len(dropped):
        raise CorpusError(tr("the rows cannot be located in the file: save it as JSONL"))
    spans = compress(lists[0], dropped) if table.kind == "TMX" else _with_commas(lists, dropped)
    return _cut(data, text, encoding, spans)


def _line_spans(text: str, table: Table, dropped: list[bool]) -> Iterator[Span]:
    ends = array("q", [text.startswith("\ufeff")])
    ends.extend(end.end() for end in LINE_END.finditer(text))
    ends.append(len(text))
    for (line, _), drop in zip(table.records, dropped, strict=True):
        if drop:
            yield ends[line - 1], ends[table.last_lines.get(line, line)]


def _with_commas(lists: list[list[Span]], dropped: list[bool]) -> Iterator[Span]:
    """Each run of dropped items of these JSON lists, with the comma that sets it apart."""
    remaining = iter(dropped)
    for spans in lists:
        for drop, run in groupby(range(len(spans)), lambda _: next(remaining)):
            first, *_, last = [*run] * 2
            if drop and last + 1 < len(spans):
                yield spans[first][0], spans[last + 1][0]
            elif drop:
                yield spans[first - 1][1] if first else spans[0][0], spans[last][1]


def _cut(data: bytes, text: str, encoding: str, spans: Iterable[Span]) -> bytes:
    """Spans of the text, taken out of the bytes. Encoding anew could change a byte-order mark."""
    mark = len("".encode(encoding))

    def size(piece: str) -> int:
        return len(piece.encode(encoding)) - mark

    kept, decoder = io.BytesIO(), codecs.getincrementaldecoder(encoding)("replace")
    start, at, read = 0, len(data) - size(text), 0
    for first, end in chain(spans, [(len(text), len(text))]):
        at += size(piece := text[read:first])
        if decoder.decode(data[start:at]) != piece:
            raise CorpusError(tr("rows cannot be removed in this encoding: save the file as UTF-8"))
        kept.write(data[start:at])
        start = at = at + size(text[first:end])
        read = end
    return kept.getvalue()
