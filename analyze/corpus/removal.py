"""Remove rows from a corpus file. The other rows of a text file keep their exact bytes."""

import codecs
import io
from array import array
from collections.abc import Container, Iterable, Iterator
from itertools import chain, compress, groupby, islice
from pathlib import Path

from analyze.corpus.formats.arrow import keep_rows
from analyze.corpus.formats.decoding import LINE_END
from analyze.corpus.formats.files import CODECS, KINDS, inner_suffix, naming, read_bytes
from analyze.corpus.formats.json_values import item_spans, pair_spans
from analyze.corpus.formats.table import Span, Table
from analyze.corpus.formats.tmx import unit_spans
from analyze.corpus.reader import CorpusFile
from analyze.corpus.rows import CorpusError
from analyze.output import is_stream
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
    if new == old or path.is_dir() or is_stream(name) or name.parent == Path("/dev"):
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
    if plain and table.unit == "line":
        # Line ends are the same bytes in Latin-1, where a character takes one byte of memory.
        text = data.decode("latin-1")
        return _cut(data, text, "latin-1", _line_spans(text, table, dropped))
    text = data.decode(table.encoding)
    if table.nested:
        return _cut(data, text, table.encoding, _nested_spans(text, table.nested, dropped))
    if table.unit == "line":
        return _cut(data, text, table.encoding, _line_spans(text, table, dropped))
    spans = unit_spans(text) if table.kind == "TMX" else item_spans(text)
    if len(spans) != len(dropped):
        raise CorpusError(tr("the rows cannot be located in the file: save it as JSONL"))
    return _cut(data, text, table.encoding, _runs(text, spans, dropped, table.kind == "TMX"))


def _line_spans(text: str, table: Table, dropped: list[bool]) -> Iterator[Span]:
    ends = array("q", [text.startswith("\ufeff")])
    ends.extend(end.end() for end in LINE_END.finditer(text))
    ends.append(len(text))
    for (line, _), drop in zip(table.records, dropped, strict=True):
        if drop:
            yield ends[line - 1], ends[table.last_lines.get(line, line)]


def _nested_spans(text: str, key: str, dropped: list[bool]) -> Iterator[Span]:
    remaining = iter(dropped)
    for spans in pair_spans(text, key):
        yield from _runs(text, spans, list(islice(remaining, len(spans))), xml=False)


def _runs(text: str, spans: list[Span], dropped: list[bool], xml: bool) -> Iterator[Span]:
    """The items, each with the comma or the white space that sets it apart."""
    if xml:
        for (start, end), drop in zip(spans, dropped, strict=True):
            while drop and text[start - 1].isspace():
                start -= 1
            yield start, end if drop else start
        return
    for drop, run in groupby(range(len(spans)), dropped.__getitem__):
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
