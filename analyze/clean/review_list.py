"""Read a list of suspects that the user reviewed or typed, and find its rows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from analyze.clean.recorded import text_hash
from analyze.corpus import Row
from analyze.corpus.cells import cell_at, flag
from analyze.corpus.lists import read_list
from analyze.corpus.names import key
from analyze.errors import RanklensError
from analyze.examples.originals import Originals
from analyze.progress import warn
from reports.locale import Phrase, tr

_NAME_COLUMNS = ("example_id", "row", "row_id", "id", "text_hash")  # in order of preference
_OTHER_COLUMNS = ("suspect", "reason", "score", "source", "text")
_ANSWERS = {"yes": True, "y": True, "x": True, "no": False, "n": False, "": False}
_ANSWERS |= {"是": True, "否": False, "wahr": True, "falsch": False, "vrai": True, "faux": False}
# Row numbers on one line. "1,234" may be a single number, so it is not split.
_NUMBERS = re.compile(r"(?!\d{1,3}([, ]\d{3})+$)\d+([\s,;，；、]+\d+)+")


@dataclass(frozen=True, slots=True)
class Entry:
    """A line of the list. `column` is where `name` stood, or None in a list without a header."""

    place: Phrase
    column: str | None
    name: str
    text_hash: str
    source: str | None
    text: str | None
    reason: str
    score: float | None

    @property
    def is_row_number(self) -> bool:
        typed = self.column == "row" or (self.column is None and self.name.isdecimal())
        return typed and not self.text_hash


def read_entries(path: Path, reasons: Sequence[str]) -> Iterator[Entry]:
    """The lines that are to be removed.

    Args:
        path: The list.
        reasons: Reasons for which a line counts although it is not marked as suspect.
    """
    table = read_list(path, _NAME_COLUMNS)
    names, records = [key(name) for name in table.names or ()], table.records
    if not names and len(records) == 1:
        number, cells = records[0]
        if _NUMBERS.fullmatch(line := ",".join(map(_text, cells))):
            records = [(number, [name]) for name in re.findall(r"\d+", line)]
    # In the file of removed rows, a column has a prefix if the corpus has one of the same name.
    spellings = [(n, key(p + n)) for n in _NAME_COLUMNS + _OTHER_COLUMNS for p in ("", "ranklens_")]
    at = {name: names.index(spelling) for name, spelling in spellings if spelling in names}
    columns = [name for name in _NAME_COLUMNS if name in at]
    if not columns and (names or any(len(cells) > 1 for _, cells in records)):
        raise RanklensError(
            tr(
                "{path} has none of the columns {names}: keep the header that analyze suspects "
                "wrote, or write one row number on each line",
                path=path,
                names=", ".join(_NAME_COLUMNS),
            )
        )
    for number, cells in records:
        place = tr("{place} of {file}", place=table.place(number), file=path)
        own = {name: _text(cell_at(cells, index)) for name, index in at.items()}
        mark, reason = own.get("suspect", "yes"), own.get("reason", "")
        if (suspect := _ANSWERS.get(mark.lower(), flag(mark))) is None:
            raise RanklensError(
                tr(
                    "{place} has {mark!r} in the column suspect: write true or false",
                    place=place,
                    mark=mark,
                )
            )
        if suspect or reason in reasons:
            column = next((name for name in columns if own[name]), None)
            name = own[column] if column else "" if names else _text(cells[0])
            texts = own.get("text_hash", ""), own.get("source"), own.get("text")
            yield Entry(place, column, name, *texts, reason, _number(own.get("score", "")))


def find_rows(
    entries: Sequence[Entry], rows: Sequence[Row], originals: Originals, examples: pl.DataFrame
) -> Iterator[tuple[Entry, Row]]:
    """Each entry with its row. An entry whose text is no longer in the corpus is left out.

    Args:
        entries: The lines of the list.
        rows: The rows of the corpus.
        originals: The same rows, to look up by their text.
        examples: The examples of the dump.
    """
    names, hashes = {e.name for e in entries}, {e.text_hash for e in entries} - {""}
    recorded: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
    for example in examples.iter_rows():
        if example[0] in names:
            recorded[example[0]].append(example)
        if hashes and (name := text_hash(*example[1:])) in hashes:
            recorded[name].append(example)
    by_number = {str(row.number): row for row in rows if str(row.number) in names}
    by_name: dict[str, dict[int, Row]] = defaultdict(dict)
    for row, first in zip(rows, originals.first_copies, strict=True):
        if row.id in names:
            by_name[row.id][first.number] = first
        if hashes and (name := row_hash(row)) in hashes:
            by_name[name][first.number] = first

    def find(entry: Entry) -> Row | None:
        # The text decides wherever the list has it, because numbers and ids change with an edit.
        if same := recorded.get(entry.text_hash):
            return originals.find(*next((e for e in same if e[0] == entry.name), same[0]))
        if copies := by_name[entry.text_hash]:
            return next(iter(copies.values()))
        named = recorded.get(entry.name, []) if entry.column in ("example_id", None) else []
        if entry.text_hash or (entry.column in ("example_id", "row_id") and entry.text is not None):
            same = [e for e in named if e[2] == entry.text and entry.source is None]
            return originals.find(*same[0] if same else ("", entry.source or "", entry.text or ""))
        found: list[Row | None] = [originals.find(*example) for example in named]
        if entry.is_row_number:
            found = [by_number[entry.name]] if entry.name in by_number else []
        elif entry.column != "example_id" or not (named or entry.name.isdecimal()):
            found = [*by_name[entry.name].values()] or found
        if len(found) == 1:
            return found[0]
        problem = tr(
            "{place} names {name!r}, which matches no row of --corpus",
            place=entry.place,
            name=entry.name,
        )
        if found:
            problem = tr(
                "{place} names {name!r}, which is the id of several different rows: write the "
                "row's number instead",
                place=entry.place,
                name=entry.name,
            )
        raise RanklensError(problem)

    missed = []
    for entry in entries:
        if found := find(entry):
            yield entry, found
        else:
            missed.append(entry.place)
    if missed:
        warn(
            tr(
                "{count:,} of the {listed:,} listed examples match no row of --corpus, so "
                "nothing is removed for them. Their rows were edited, deleted, or truncated in "
                "training. The first is at {place}",
                count=len(missed),
                listed=len(entries),
                place=missed[0],
            )
        )


def row_hash(row: Row) -> str:
    """The `text_hash` of `row` in the file of removed rows, which can serve as a list too."""
    return text_hash(*[turn.text for turn in row.messages] or [row.source or "", row.target])


def _text(cell: object) -> str:
    text = "" if cell is None else str(cell).strip()
    # Files for review have an apostrophe before text that a spreadsheet would run as a formula.
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text


def _number(text: str) -> float | None:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None
