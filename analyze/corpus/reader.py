"""Read a corpus from a file, a folder, or two line-aligned files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from analyze.corpus.columns import ColumnRoles, choose_columns
from analyze.corpus.formats import delimited
from analyze.corpus.formats.decoding import decode
from analyze.corpus.formats.files import (
    kind_of,
    naming,
    read_bytes,
    read_lines,
    read_table,
)
from analyze.corpus.formats.folders import Shard, find_shards, join_shards
from analyze.corpus.formats.headers import is_corpus_header, take_header
from analyze.corpus.formats.table import Record, Table
from analyze.corpus.records import make_rows
from analyze.corpus.rows import Corpus, CorpusError
from analyze.corpus.tagged import refuse_conll
from analyze.progress import printable, working
from reports.locale import Phrase, tr


@dataclass(frozen=True)
class CorpusFile:
    """A corpus, with what is needed to write it back.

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

    Example:
        for row in read_corpus("train.tsv", columns="en,de").rows:
            print(row.source, row.target)
    """
    options: dict[str, Any] = {"header": header, "encoding": encoding, "sheet": sheet}
    return open_corpus(path, target_path, paired=paired, columns=columns, **options).corpus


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
    with working(tr("reading {name}", name=path.name)):
        if target_path:
            shards = [_read_side(side, encoding) for side in (path, Path(target_path))]
            table = _align(*shards)
        else:
            table, shards = _read_files(path, wanted, paired, header, encoding, sheet)
        with naming(path):
            if not table.records:
                raise CorpusError(tr("the file has no rows"))
            layout = choose_columns(table, wanted, paired)
            rows, incomplete = make_rows(table, shards if path.is_dir() else [], layout)
    kind = f"{table.kind}, {table.sheet!r}" if table.sheet else table.kind
    reading = f"{printable(path.name)} ({kind})"
    if table.kind not in ("text", "aligned"):
        reading = str(tr("{file} from column {columns}", file=reading, columns=layout))
    messages = tuple(dict.fromkeys(f"{path.name}: {note}" for note in table.notes))
    modified = {file: file.stat().st_mtime_ns for file, _ in shards}
    corpus = Corpus(rows, messages, reading, incomplete)
    return CorpusFile(path, corpus, table, layout, shards, modified)


def _read_files(
    path: Path,
    wanted: list[str],
    paired: bool | None,
    header: bool | None,
    encoding: str | None,
    sheet: str | None,
) -> tuple[Table, list[Shard]]:
    """Read a file or the shards of a folder, and take out their headers."""

    def split(file: Path, text: str) -> Table:
        if not wanted:
            refuse_conll(text)
        is_tabbed = delimited.is_split_by(text, "\t")
        if not is_tabbed and kind_of(file) != "CSV" and delimited.is_split_by(text, " ||| "):
            return delimited.read_delimited(text, delimited.BARS)
        if kind_of(file) in ("TSV", "CSV") or paired or is_tabbed:
            expected = "," if kind_of(file) == "CSV" else "\t"
            return delimited.read_delimited(text, delimited.find_delimiter(text, expected))
        return read_lines(text)

    def is_header(records: list[Record]) -> bool | None:
        if not shards:
            return is_corpus_header(records, "+".join(wanted).split("+") if wanted else ())
        # `split` leaves the header in the first shard only, so there is nothing to ask.
        return records[0][1] == shards[0][1].names or bool(is_corpus_header(records))

    notes: list[Phrase] = []
    shards: list[Shard] = []
    with naming(path):
        files = find_shards(path, notes) if path.is_dir() else [path]
    for file in files:
        with naming(file):
            table = read_table(file, partial(split, file), encoding, sheet)
            if table.kind in ("TSV", "CSV", "Excel"):
                take_header(table, is_header if header is None else header)
            if table.kind in ("TSV", "CSV"):
                delimited.check_widths(table)
        shards.append((file, table))
    with naming(path):
        table = join_shards(shards)
    table.notes[:0] = notes
    return table, shards


def _read_side(path: Path, encoding: str | None) -> Shard:
    with naming(path):
        text, encoding, notes = decode(read_bytes(path)[0], encoding)
    lines = enumerate(text.removesuffix("\n").split("\n"), 1)
    return path, Table(
        "text", [(n, [line.strip()]) for n, line in lines], encoding=encoding, notes=notes
    )


def _align(source: Shard, target: Shard) -> Table:
    sources, targets = ([cells[0] for _, cells in table.records] for _, table in (source, target))
    shared = min(len(sources), len(targets))
    if any(sources[shared:] + targets[shared:]):  # blank lines at the end do not count
        raise CorpusError(
            tr(
                "{source} has {source_lines:,} lines and {target} has {target_lines:,}: "
                "line-aligned files must be equally long",
                source=source[0],
                source_lines=_length(sources),
                target=target[0],
                target_lines=_length(targets),
            )
        )
    records = [(n, list(p)) for n, p in enumerate(zip(sources, targets, strict=False), 1) if any(p)]
    return Table("aligned", records, ["source", "target"], notes=source[1].notes + target[1].notes)


def _length(lines: list[str]) -> int:
    return max((number for number, line in enumerate(lines, 1) if line), default=0)
