"""Read a corpus from a file, a folder, or two line-aligned files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from analyze.corpus.columns import ColumnRoles, choose
from analyze.corpus.formats import delimited
from analyze.corpus.formats.compression import inner_suffix, read_bytes
from analyze.corpus.formats.decoding import decode
from analyze.corpus.formats.files import KINDS, naming, open_file, read_lines
from analyze.corpus.formats.folders import find_shards
from analyze.corpus.formats.headers import (
    HeaderTest,
    is_corpus_header,
    take_header,
)
from analyze.corpus.formats.table import Record, Table
from analyze.corpus.records import RowMaker
from analyze.corpus.rows import Corpus, CorpusError, Row
from analyze.corpus.tagged import refuse_conll
from analyze.progress import printable
from reports.locale import Phrase, join_list, tr

Shard = tuple[Path, Table]


@dataclass(frozen=True)
class CorpusFile:
    """A corpus, with all that writing it back takes.

    Row N is record N of `table`, counted from 1. That table joins the `shards` of a folder, or
    the two sides of line-aligned files.
    """

    path: Path
    corpus: Corpus
    table: Table
    layout: ColumnRoles
    shards: list[Shard]
    modified: dict[Path, int]

    @property
    def aligned(self) -> bool:
        return self.table.kind == "aligned"

    def columns(self, cells: list[Any]) -> dict[str, Any]:
        """A record as the object that it was. Columns without a name are given one."""
        layout, given = self.layout, self.table.names or []
        roles = {layout.target.index: "target" if layout.prompt else "text"}
        if layout.target.is_chat:
            roles[layout.target.index] = "messages"
        roles |= {column.index: "source" for column in layout.prompt[-1:]}
        roles |= {layout.id.index: "id"} if layout.id else {}
        found: dict[str, Any] = {}
        for index, cell in enumerate(cells):
            name = (given[index] if index < len(given) else "") or roles.get(index)
            parent = self.table.parents.get(name or "")
            place = found.setdefault(parent, {}) if parent else found
            place[name if name and name not in place else f"column_{index + 1}"] = cell
        return found


def read_corpus(
    path: str | Path,
    target_path: str | Path | None = None,
    *,
    paired: bool | None = None,
    columns: str | Sequence[str] | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Corpus:
    """Read the examples of a corpus.

    Args:
        path: A file, a folder of shards, or the source side of two line-aligned files.
        target_path: The target side of two line-aligned files.
        paired: True demands a source for each row, and False drops the source.
        columns: The source and the target, or the text alone, by name or by number from 1.
            "2,1" reverses a file, and "context+question,answer" joins two columns into the source.
        header: Whether the first line names the columns. By default this is detected.
        encoding: The encoding of a text file. By default it is detected.
        sheet: The name of the sheet to read from an Excel workbook.

    Raises:
        CorpusError: The file cannot be read, or is ambiguous. The message says what to do.
    """
    options: dict[str, Any] = {
        "columns": columns,
        "header": header,
        "encoding": encoding,
        "sheet": sheet,
    }
    return open_corpus(path, target_path, paired=paired, **options).corpus


def open_corpus(
    path: str | Path,
    target_path: str | Path | None = None,
    *,
    paired: bool | None = None,
    columns: str | Sequence[str] | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> CorpusFile:
    """As `read_corpus`, for a caller that needs the other columns too."""
    path = Path(path)
    wanted = columns.split(",") if isinstance(columns, str) else list(columns or ())
    wanted = [column.strip() for column in wanted]
    notes: list[Phrase] = []
    if target_path:
        shards = [_read_side(side, encoding, notes) for side in (path, Path(target_path))]
        table = _align(*shards)
    else:
        with naming(path):
            files = find_shards(path, notes) if path.is_dir() else [path]
        names = [name for column in wanted for name in column.split("+")]
        is_header: bool | HeaderTest = (
            partial(is_corpus_header, asked=names) if header is None else header
        )
        shards = []
        for file in files:
            with naming(file):
                opened = open_file(file, encoding, notes, sheet)
                if not (isinstance(opened, Table) or wanted):
                    refuse_conll(opened[0])
                shards.append((file, _to_table(file, opened, paired, is_header, notes)))
            del opened  # the whole text, which the rows no longer need
            if header is None and len(shards) == 1:
                # `split` leaves the header in the first shard only, so there is nothing to ask.
                is_header = partial(_is_later_header, shards[0][1].names)
        table = _join(shards)
    with naming(path):
        if not table.records:
            raise CorpusError(tr("the file holds no rows"))
        layout = choose(table, wanted, paired, notes)
        rows, incomplete = _to_rows(table, shards if path.is_dir() else [], layout, notes)
    kind = f"{table.kind}, {table.sheet!r}" if table.sheet else table.kind
    reading = f"{printable(path.name)} ({kind})"
    if table.kind not in ("text", "aligned"):
        reading = str(tr("{file} from column {columns}", file=reading, columns=layout))
    messages = tuple(dict.fromkeys(f"{path.name}: {note}" for note in notes))
    corpus = Corpus(rows, messages, reading, incomplete)
    modified = {file: file.stat().st_mtime_ns for file, _ in shards}
    return CorpusFile(path, corpus, table, layout, shards, modified)


def _is_later_header(names: list[str] | None, records: list[Record]) -> bool:
    return records[0][1] == names or bool(is_corpus_header(records))


def _to_table(
    path: Path,
    opened: Table | tuple[str, str],
    paired: bool | None,
    is_header: bool | HeaderTest,
    notes: list[Phrase],
) -> Table:
    """Split what `open_file` returned into records, and take out the header."""
    if isinstance(opened, Table):
        if opened.sheet:
            take_header(opened, is_header, notes)
        return opened
    text, encoding = opened
    kind = KINDS.get(inner_suffix(path))
    if kind in ("TSV", "CSV") or paired or delimited.is_tabbed(text):
        delimiter = delimited.find_delimiter(text, "," if kind == "CSV" else "\t")
        table = delimited.read_delimited(text, delimiter)
        take_header(table, is_header, notes)
        delimited.check_widths(table)
    else:
        table = read_lines(text)
    table.encoding = encoding
    return table


def _join(shards: list[Shard]) -> Table:
    """One table of all. A shard without a header goes on from the one before, as `split` cuts."""
    filled = [(path, table) for path, table in shards if table.records or table.names]
    if len(filled) < 2:
        return (filled or shards)[0][1]
    first = filled[0][1]
    names = list(first.names or ())
    joined = Table(first.kind, None, [], first.unit)
    for path, table in filled:
        own = table.names or first.names or []
        foreign = own and (not names or (len(set(own) & set(names)) < min(2, len(own), len(names))))
        if foreign:
            raise CorpusError(
                tr(
                    "{path}: its columns are not those of {first}",
                    path=path,
                    first=filled[0][0].name,
                )
            )
        records = table.records
        if own != names[: len(own)]:
            names += [name for name in own if name not in names]
            rows = ((line, dict(zip(own, cells, strict=False))) for line, cells in records)
            records = [(line, [row.get(name) for name in names]) for line, row in rows]
        joined.records += records
        joined.parents |= table.parents
        joined.directions |= table.directions
    if any(table.names and table.names != names for _, table in filled):
        joined.records = [(n, c + [None] * (len(names) - len(c))) for n, c in joined.records]
    joined.names = names or None
    return joined


def _read_side(path: Path, encoding: str | None, notes: list[Phrase]) -> Shard:
    with naming(path):
        text, encoding = decode(read_bytes(path)[0], encoding, notes)
    lines = enumerate(text.removesuffix("\n").split("\n"), 1)
    return path, Table("text", None, [(n, [line.strip()]) for n, line in lines], "line", encoding)


def _align(source: Shard, target: Shard) -> Table:
    sides = [[cells[0] for _, cells in table.records] for _, table in (source, target)]
    shared = min(map(len, sides))
    if any(any(side[shared:]) for side in sides):
        raise CorpusError(
            tr(
                "{source} has {source_lines:,} lines and {target} has {target_lines:,}: "
                "line-aligned files must be equally long",
                source=source[0],
                source_lines=_length(sides[0]),
                target=target[0],
                target_lines=_length(sides[1]),
            )
        )
    pairs = enumerate(zip(*sides, strict=False), 1)
    return Table("aligned", ["source", "target"], [(n, list(p)) for n, p in pairs if any(p)])


def _length(lines: list[str]) -> int:
    return max((number for number, line in enumerate(lines, 1) if line), default=0)


def _place(table: Table, shards: list[Shard], number: int) -> Phrase:
    """Name the position of row `number`, with its file if the corpus has `shards`."""
    place = table.place(table.records[number - 1][0])
    for path, shard in shards:
        if number <= len(shard.records):
            return tr("{place} of {file}", place=place, file=path.name)
        number -= len(shard.records)
    return place


def _to_rows(
    table: Table, shards: list[Shard], layout: ColumnRoles, notes: list[Phrase]
) -> tuple[tuple[Row, ...], tuple[Row, ...]]:
    """The complete rows, and those with an empty source or target."""
    make = RowMaker(layout)
    rows, empty = [], []
    for number, (line, cells) in enumerate(table.records, 1):
        try:
            row = make(line if line == number else number, line, cells)  # one int, not two
        except CorpusError as error:
            place = _place(table, shards, number)
            raise CorpusError(
                tr("{place}: {problem}", place=place, problem=error.args[0])
            ) from error
        if row.target.strip() and (row.source is None or row.source.strip()):
            rows.append(row)
        else:
            empty.append(row)
    if empty:
        place = _place(table, shards, empty[0].number)
        if roles := dict.fromkeys(repr(turn.role) for turn in empty[0].messages):
            place = tr("{place} (a chat of {roles})", place=place, roles=join_list(roles))
        if not rows:
            raise CorpusError(
                tr(
                    "there is an empty source or target in every row, from {place} on. They were "
                    "read from column {columns}: use --columns to name others",
                    place=place,
                    columns=layout,
                )
            )
        notes.append(
            tr(
                "{count:,} row(s) have an empty source or target, the first at {place}",
                count=len(empty),
                place=place,
            )
        )
    if bad := sum(row.known_bad for row in rows):
        notes.append(
            tr(
                "column {column} marks {count:,} row(s) as bad answers",
                column=layout.thumb,
                count=bad,
            )
        )
    chats = (row.messages for row in rows if row.messages)
    if other := sum(
        any("text" not in part for turn in chat for part in turn.parts) for chat in chats
    ):
        notes.append(
            tr("{count:,} chat(s) have images or other parts that are not text", count=other)
        )
    return tuple(rows), tuple(empty)
