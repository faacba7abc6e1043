"""Replace a text in a row, wherever it is in the row's nested columns."""

import json
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

from analyze.corpus.cells import Column, unpack
from analyze.corpus.columns import ColumnRoles, columns_of
from analyze.corpus.reader import CorpusFile
from analyze.corpus.rows import Row

Place = tuple[Any, Any]  # a list or an object, and a key of it


class Editor:
    """Edits the answers of the rows of `file`, or their sources if `source` is true."""

    def __init__(self, file: CorpusFile, source: bool = False) -> None:
        self._file, layout = file, file.layout
        self._texts = edited_columns(layout, source)
        copies = copies_of(file, self._texts)
        if source and layout.rejected:
            # Both answers of a preference pair may repeat its prompt.
            copies += [layout.rejected, layout.target]
            self._texts = [column for column in self._texts if column is not layout.target]
        self._copies = list({column.index: column for column in copies}.values())

    def edited(self, row: Row, before: Sequence[str], after: Sequence[str]) -> list[Any]:
        """The cells of the row, with each text of `before` as it is in `after`."""
        given = self._file.table.records[row.number - 1][1]
        cells = deepcopy(given)
        history = self._file.layout.history
        nested = [c.index for c in (*self._texts, *self._copies) if c.is_chat or c is history]
        for index in nested:
            cells[index] = unpack(cells[index])
        for columns in (self._texts, *([copy] for copy in self._copies)):
            places = [place for column in columns for place in _places(cells, column.index)]
            # From the end, since a text may be said twice and the prompt's columns are not here.
            for at in range(len(before)):
                if before[at] != after[at]:
                    _replace(
                        places[::-1], before[at], after[at], before[at + 1 :].count(before[at])
                    )
        for index in nested:
            if isinstance(given[index], str) and not isinstance(cells[index], str):
                cells[index] = json.dumps(cells[index], ensure_ascii=False)
        return cells


def edited_columns(layout: ColumnRoles, source: bool) -> list[Column]:
    """The columns that hold the answers, or the sources and prompts if `source` is true."""
    own = (layout.history, *(layout.prompt if source else (layout.target,)))
    # A preference pair or a transcript may hold its prompt in the answer's column.
    return [c for c in layout.texts if c.is_chat or c in own] or [layout.target]


def copies_of(file: CorpusFile, edited: Sequence[Column]) -> list[Column]:
    """The columns that repeat an edited text, such as Alpaca's `text`. They are edited too."""
    read = {column.index for column in file.layout.texts}
    return [
        column
        for column in columns_of(file.table)
        if column.index not in read and any(own.sample and own.lies_in(column) for own in edited)
    ]


def _places(holder: Any, key: Any) -> Iterator[Place]:
    value = holder[key]
    if isinstance(value, str):
        yield holder, key
    elif isinstance(value, dict | list):
        for inner in value if isinstance(value, dict) else range(len(value)):
            yield from _places(value, inner)


def _replace(places: list[Place], old: str, new: str, skipped: int) -> None:
    equal = [(holder, key) for holder, key in places if holder[key] == old]
    if found := equal[skipped:] or [(holder, key) for holder, key in places if old in holder[key]]:
        holder, key = found[0]
        head, _, tail = holder[key].rpartition(old)
        holder[key] = head + new + tail
        return
    # The text was joined from typed parts, each of whole lines.
    lines = new.split("\n")
    for holder, key in places:
        if holder[key] and (at := f"\n{old}\n".find(f"\n{holder[key]}\n")) >= 0:
            first = old.count("\n", 0, at)
            holder[key] = "\n".join(lines[first : first + holder[key].count("\n") + 1])
