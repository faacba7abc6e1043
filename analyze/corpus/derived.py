"""The columns that depend on a row's text, and would go stale if that text were edited."""

import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from analyze.corpus.cells import Column, cell_at, strings, unpack
from analyze.corpus.columns import columns_of
from analyze.corpus.editing import copies_of, edited_columns
from analyze.corpus.names import WORDS, key
from analyze.corpus.reader import CorpusFile
from analyze.corpus.rows import CorpusError, Row
from reports.locale import Phrase, tr

_ROWS = 200  # that are looked at
_MOST = 0.8  # of the rows that have a value
_OFFSET_NAME = re.compile(r"(?:^|_)(?:start|begin|end|offset|span)s?(?:_|$)|^(?:from|to)$")
_TOKEN_NAME = re.compile(r"(?:^|_)(?:tokens|words|tags|[ux]?pos|mask|ids|labels|lemmas|heads)$")
_LENGTH_NAME = re.compile(r"len|count|chars|words|长度|字数")
_TAG = re.compile(r"[A-Z]|[BIESMLU][-_][\w.-]+|[A-Z$]{2,5}|-?\d+(?:\.\d+)?")
_ALIGNMENT = re.compile(r"\d+[-p?]\d+(?: \d+[-p?]\d+)+")
# A Chinese word has about two characters.
_WORD = re.compile(r"[\u3400-\u9fff]{1,2}|[^\W\u3400-\u9fff]+")

Field = tuple[str, Any]  # a value anywhere in a cell, and the name that it has there


def refuse_derived_columns(file: CorpusFile, source: bool) -> None:
    """Raise a `CorpusError` if a column has tokens, tags, ids or offsets of the text to edit.

    Args:
        file: The corpus.
        source: Whether the sources and prompts are edited, and not the answers.
    """
    edited = edited_columns(file.layout, source)
    skipped = {column.index for column in (*copies_of(file, edited), file.layout.id) if column}
    # This command's own output can be augmented again.
    skipped |= {c.index for c in columns_of(file.table) if c.key.endswith("replacements")}
    records = file.table.records[:: len(file.table.records) // _ROWS + 1]
    for column in columns_of(file.table):
        is_read = any(column.index == own.index for own in file.layout.texts)
        found: list[Phrase | None] = []
        for _, cells in records if column.index not in skipped else ():
            cell = unpack(cell_at(cells, column.index))
            if cell not in (None, "", [], {}):
                others = [c for i, c in enumerate(cells) if all(i != own.index for own in edited)]
                texts = [text for c in edited for text in strings(unpack(cell_at(cells, c.index)))]
                fields = [f for f in _fields(column.key, cell) if not (is_read and _is_text(f[1]))]
                found.append(_derivation(fields, "\n".join(texts), list(strings(others)), texts))
        problems = list(filter(None, found))
        if problems and len(problems) >= _MOST * len(found):
            raise CorpusError(
                tr(
                    "column {column} has {content}, which would be wrong for a new text. Remove "
                    "the column, and compute it again after augmenting",
                    column=column,
                    content=problems[0],
                )
            )


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and any(strings(value)))


def _fields(name: str, value: Any) -> Iterator[Field]:
    yield name, value
    if isinstance(value, dict):
        for own, inner in value.items():
            yield from _fields(key(str(own)), inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _fields(name, inner) if not isinstance(inner, str | float) else ()


def _derivation(
    fields: list[Field], text: str, others: list[str], texts: list[str]
) -> Phrase | None:
    """What these fields of one cell hold, if they were computed from `text`."""
    words, letters = len(_WORD.findall(text)), _letters(text)
    for name, value in fields:
        if _is_per_token(name, value, words):
            return tr("a value for each token")
        joined = "".join(strings(value)) if isinstance(value, str | list) else ""
        if words > 1 and _letters(joined) == letters:
            return tr("a tokenized or normalized copy of the text")
    offsets = [offset for field in fields for offset in _offsets(*field)]
    are_inside = offsets and all(-1 <= offset <= len(text) for offset in offsets)
    # SQuAD's offsets are in its context, and stay right while only the question is edited.
    if are_inside and not _point_into(offsets, others, [*others, *texts]):
        return tr("offsets into the text")
    return None


def _is_per_token(name: str, value: Any, words: int) -> bool:
    if isinstance(value, str):
        items = value.split()
        are_tags = len(items) >= max(3, _MOST * words) and all(map(_TAG.fullmatch, items))
        return are_tags or bool(_ALIGNMENT.fullmatch(value))
    if not isinstance(value, list) or len(value) < max(2, _MOST * words):
        return False
    if any(isinstance(item, str) and " " in item.strip() for item in value):
        return False
    # Zeros and ones may be one label for each class.
    is_one_hot = (
        all(item in (0, 1) for item in value) and "mask" not in name and len(value) != words
    )
    return not is_one_hot and (len(value) > 3 or bool(_TOKEN_NAME.search(name)))


def _offsets(name: str, value: Any) -> list[int]:
    """By the name of a number, or by the shape [start, end, label]."""
    if _OFFSET_NAME.search(name) and re.fullmatch(r"-?\d+", str(value)):
        return [int(value)]
    spans = value if isinstance(value, list) else ()
    numbers = ([n for n in span if type(n) is int] for span in spans if isinstance(span, list))
    return [n for span in numbers if len(span) >= 2 and span[0] <= span[1] for n in span[:2]]


def _point_into(offsets: list[int], texts: list[str], values: list[str]) -> bool:
    """Whether one of a row's `values` starts or ends at each offset in one of `texts`."""
    return any(
        all(
            any(v != text and (text.startswith(v, at) or text.endswith(v, 0, at)) for v in values)
            for at in offsets
        )
        for text in texts
    )


def _letters(text: str) -> str:
    return re.sub(r"[\W_Ġ]+", "", text).casefold()


class Quotes:
    """Finds the values of a row's other columns that are pieces of its text, such as entities."""

    def __init__(self, file: CorpusFile) -> None:
        read = {column.index for column in (*file.layout.texts, file.layout.rejected) if column}
        self._records = file.table.records
        self._columns = [c.index for c in columns_of(file.table) if c.index not in read]

    def __call__(self, row: Row) -> tuple[str, ...]:
        cells, text = self._records[row.number - 1][1], f"{row.prompt or ''}\n{row.target}".lower()
        values = strings([unpack(cell_at(cells, index)) for index in self._columns])
        return tuple(v for v in values if v.lower() in text and v not in (row.source, row.target))


class ComputedColumns:
    """Fills in the columns of a new row that can be computed: its ids, and its text's length.

    Args:
        file: The corpus.
        source: Whether the sources and prompts are edited, and not the answers.
    """

    def __init__(self, file: CorpusFile, source: bool) -> None:
        columns = columns_of(file.table)
        ids = [c for c in columns if c.key in WORDS["id"] and c.is_unique and not c.is_prose]
        self._ids = {c.index: _id_maker(c) for c in (*ids, file.layout.id) if c}
        self._lengths = {
            column.index: (text.index, length)
            for column in columns
            if _LENGTH_NAME.search(column.key)
            for text in edited_columns(file.layout, source)
            for length in (len, lambda cell: len(cell.split()))
            if all(
                isinstance(cell, str) and str(length(cell)) == str(own)
                for cell, own in zip(text.cells(), column.cells(), strict=True)
            )
        }

    def update(self, cells: list[Any], digest: str) -> list[Any]:
        """Update and return the `cells` of a new row. `digest` is a hash of the row's text."""
        for index, (text, length) in self._lengths.items():
            cells[index] = type(cells[index])(length(cells[text]))
        for index, make in self._ids.items():
            if index < len(cells):
                cells[index] = make(cells[index], digest)
        return cells


def _id_maker(column: Column) -> Callable[[Any, str], Any]:
    """Makes ids that the column does not have, of the type of those that it has."""
    ids = column.filled()
    if not (ids and all(re.fullmatch(r"-?\d+(\.0)?", str(id_)) for id_ in ids)):
        return lambda old, digest: f"{old}-{digest}" if old else digest
    numbers = count(max(int(str(id_).removesuffix(".0")) for id_ in ids) + 1)
    return lambda old, digest: type(ids[0])(next(numbers))
