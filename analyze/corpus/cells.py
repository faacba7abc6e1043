"""Describe a column by its content: text, ids, labels or chats."""

import ast
import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from analyze.corpus.formats.table import Record
from analyze.corpus.names import is_language, key, meaning
from analyze.corpus.rows import CorpusError
from reports.locale import tr

_SAMPLE, _TRIED = 500, 20
_MAX_LITERAL = 1_000_000  # characters: Python's parser needs far more memory than the text
_NUMBER = re.compile(r"[\d\s.,:/+%-]*|true|false|nan|null|n/a|[\d.]+e[+-]?\d+", re.IGNORECASE)
_CODE = re.compile(r"(?=.*[\d_])[!-~]+(?<![.!?])|https?://\S+|CC[- ]?(BY|0).*")
_WORDY = re.compile(r"\w\W*\s+\W*\w+\W*\s+\W*\w|[\u2e80-\u9fff\u0e00-\u0e7f]{5}|\w[.!?。！？]$")
_FLAGS = {"true": True, "false": False, "1": True, "0": False, "1.0": True, "0.0": False}


class Column:
    """A column of a table. `meaning` is what its name says, and the properties what it holds."""

    def __init__(self, index: int, name: str | None, records: list[Record]) -> None:
        self.index, self.name, self._records = index, name or None, records
        self.key, self.meaning = key(name or ""), meaning(name) if name else None

    def __str__(self) -> str:
        return repr(self.name[:30]) if self.name else str(self.index + 1)

    def cells(self) -> Iterator[Any]:
        return (cell_at(cells, self.index) for _, cells in self._records)

    def filled(self) -> list[Any]:
        """The cells that are not empty."""
        return [cell for cell in self.cells() if cell or cell == 0]

    @cached_property
    def sample(self) -> list[Any]:
        """Filled cells from all over the column, because the file may be sorted."""
        filled = self.filled()
        return filled[:: len(filled) // _SAMPLE + 1]

    @cached_property
    def _texts(self) -> list[str]:
        starts = (cell[:200] for cell in self.sample if isinstance(cell, str))
        return [text for text in starts if not _NUMBER.fullmatch(text)]

    @property
    def is_text(self) -> bool:
        """False for empty columns and for numeric ones, such as the index that pandas writes."""
        return bool(self._texts)

    @cached_property
    def is_code(self) -> bool:
        """Ids, addresses, licences or the codes of languages."""
        texts = self._texts
        tags = len(set(texts)) < len(texts) and all(len(t) < 9 and is_language(t) for t in texts)
        codes = sum(bool(_CODE.fullmatch(text)) for text in texts)
        return self.is_text and (tags or codes >= 0.9 * len(texts))

    @property
    def is_constant(self) -> bool:
        return len(self._texts) > 1 and len(set(self._texts)) == 1

    @cached_property
    def is_label(self) -> bool:
        """A few short values that recur, as in a column of domains."""
        recurs = 3 * len(set(self._texts)) <= 2 * len(self._texts)
        return self.is_text and recurs and not self.is_prose

    @cached_property
    def is_prose(self) -> bool:
        """Sentences, also inside lists and objects."""
        texts = (text[:200] for cell in self.sample for text in strings(cell))
        return not self.is_code and any(map(_WORDY.search, texts))

    @property
    def is_sparse(self) -> bool:
        return 2 * len(self.filled()) <= len(self._records)

    @cached_property
    def is_chat(self) -> bool:
        named = self.meaning == "chat"
        for cell in map(unpack, self.sample[:_TRIED]):
            first = cell[0] if isinstance(cell, list) and cell else None
            if isinstance(first, dict) and not {"role", "from", "speaker"}.isdisjoint(first):
                return True
            # Broken JSON is a broken chat, and no text.
            if named and (first or str(cell).startswith("[{")):
                return True
        return False

    @property
    def is_unique(self) -> bool:
        filled = self.filled()
        return len(set(map(str, filled))) == len(filled) > len(self._records) / 2

    def lies_in(self, other: "Column") -> bool:
        """Whether `other` repeats this column's text in every row."""
        return all(
            all(any(text.strip() in whole for whole in strings(theirs)) for text in strings(own))
            for own, theirs in zip(self.cells(), other.cells(), strict=True)
        )


def cell_at(cells: list[Any], index: int | None) -> Any:
    return cells[index] if index is not None and index < len(cells) else None


def flag(cell: object) -> bool | None:
    return _FLAGS.get(str(cell).lower())


def strings(cell: object) -> Iterator[str]:
    if isinstance(cell, str) and cell:
        yield cell
    elif isinstance(cell, dict | list):
        for inner in cell.values() if isinstance(cell, dict) else cell:
            yield from strings(inner)


def unpack(cell: Any) -> Any:
    """A list or an object that a table holds as JSON, or as pandas prints it."""
    if not isinstance(cell, str) or cell.lstrip()[:1] not in ("[", "{"):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        if len(cell) > _MAX_LITERAL:
            return cell
    try:
        # An array of objects is printed without its commas.
        return ast.literal_eval(cell.strip().replace("}\n {", "}, {"))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return cell


def text_of(cell: object) -> str:
    """Return a string or a number as text, and refuse any other value."""
    if isinstance(cell, str) and cell.isascii():
        return cell
    if cell is None:
        return ""
    if not isinstance(cell, str | int | float):
        raise CorpusError(tr("found a {type} instead of text", type=type(cell).__name__))
    text = str(cell)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise CorpusError(tr("found half of a surrogate pair, which is not text")) from error
    return text
