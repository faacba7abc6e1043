"""Find the header of a TSV file, a CSV file or a sheet."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from analyze.corpus.formats.table import Record, Table
from analyze.corpus.names import key, meaning
from analyze.corpus.rows import CorpusError, excerpt
from reports.locale import tr

# Says whether the first of some records is a header. None means that it cannot tell.
HeaderTest = Callable[[list[Record]], bool | None]

_SAMPLE_ROWS, _TITLE_ROWS = 500, 8
_NAME = re.compile(r"[^\W\d][\w-]{0,30}([ ./][\w-]{1,20}){0,2}( ?[(（][\w %]{1,20}[)）])?|#|")


def take_header(table: Table, is_header: bool | HeaderTest, may_ask: bool = True) -> None:
    """Move the header, any title above it, and its repeats out of the table's records.

    Args:
        table: The table to change.
        is_header: The user's --header or --no-header, or else a test for a header.
        may_ask: False if the user has no --no-header to answer a question with.
    """
    records = table.records
    if not records or is_header is False:
        return
    filled = [sum(map(bool, cells)) for _, cells in records[:_SAMPLE_ROWS]]
    usual = max(Counter(filled).items(), key=lambda item: item[::-1])[0]
    tried = range(min(len(records), _TITLE_ROWS))
    at = next((i for i in tried if filled[i] > 1 or usual == 1), 0)  # the first below any title
    if is_header is not True:
        answers = [is_header(records[i : i + _SAMPLE_ROWS]) for i in tried]
        if True in answers:
            at = answers.index(True)
        elif answers[at] is None:
            raise CorpusError(
                tr(
                    "{place} ({cells}) may be a header or an example: pass --header or --no-header",
                    place=table.place(records[at][0]),
                    cells=", ".join(map(excerpt, records[at][1][:8])),
                )
            )
        else:
            return
    number, names = records[at]
    place, above = table.place(number), zip(records[:at], filled, strict=False)
    if any(n >= min(filled[at], usual) and cells[0][:1] != "#" for (_, cells), n in above):
        if filled[at] == 1 or not may_ask:
            return
        raise CorpusError(
            tr(
                "{place} looks like a header: delete the lines above it, or pass --no-header",
                place=place,
            )
        )
    if at:
        table.notes.append(tr("skipped the title above the header in {place}", place=place))
    table.names = names
    # Files that were joined with `cat` repeat the header.
    table.records = [record for record in records[at + 1 :] if record[1] != names]
    table.headers = [cells for _, cells in records[: at + 1]]


def is_corpus_header(records: list[Record], asked: Sequence[str] = ()) -> bool | None:
    """The `HeaderTest` for a corpus. `asked` are the columns that --columns names."""
    first = records[0][1]
    if any(len(cell) > 200 for cell in first):
        return False
    names = {key(column) for column in asked if not column.isdecimal()}
    if not names.isdisjoint(map(key, first)) or has_known_names(records) or heads_numbers(records):
        return True
    if len(records) < 4 or not _are_names(first):
        return False
    columns = list(zip(*(cells for _, cells in records), strict=False))
    if any(name and _heads_labels(name, below) for name, *below in columns):
        return True
    if any(_are_names(cells) for _, cells in records[1:]):
        return False
    # Only the first line is bare words. "Hello, Hallo" would be an example, "src_de, ref" not.
    for name, *below in columns:
        if "_" in name or (name.islower() and not any(cell[:1].islower() for cell in below)):
            return True
    return None


def has_known_names(records: list[Record]) -> bool:
    """Whether the first record has known column names. One may be an example, so two must be."""
    cells = records[0][1]
    names = set(filter(None, cells))
    if any(len(name) > 40 or re.search(r"[!?。！？]|\w{4}\.$", name) for name in names):
        return False
    known = [m for name in names if name[-1] != "." and (m := meaning(name.rstrip("0123456789_ ")))]
    if len(names) == 1:
        alone = all(sum(map(bool, row)) == 1 for _, row in records)
        return alone and bool(set(known) - {"language", "about", "id", "thumb"})
    second = records[1][1] if len(records) > 1 else cells
    # In "en, de, Hello, Hallo" the codes are values, which later rows repeat.
    repeated = any(meaning(a) and a == b for a, b in zip(cells, second, strict=False))
    return len(known) >= 2 and (cells == second or not repeated)


def heads_numbers(records: list[Record]) -> bool:
    """Whether the first record has names that are numbered, or a name above numbers."""
    names = list(filter(None, records[0][1]))
    if len(names) < 2 or not _are_names(names):
        return False
    if len({re.sub(r"(\d|_[a-z])$", "", name) for name in names}) == 1 < len(set(names)):
        return True
    columns = zip(*(cells for _, cells in records), strict=False)
    return len(records) > 2 and any(
        name and all(re.fullmatch(r"-?[\d.]+", cell) for cell in below) for name, *below in columns
    )


def _are_names(cells: Sequence[str]) -> bool:
    return all(map(_NAME.fullmatch, cells))


def _heads_labels(name: str, below: list[str]) -> bool:
    """Such as "sentiment" above "good" and "bad": every value recurs, except the first."""
    counts = Counter(below)
    recur = len(below) >= 8 and min(counts.values()) > 1 and 3 * len(counts) <= len(below)
    return recur and name not in counts and any(counts) and _are_names(list(counts))
