"""The table that every file format is read into."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

from analyze.corpus.names import meaning
from analyze.corpus.rows import CorpusError
from reports.locale import Phrase, tr

Record = tuple[int, list[Any]]  # a line number, and the cells
Span = tuple[int, int]

_MAX_COLUMNS = 1000
_EXAMPLE_FIELDS = ("text", "chat", "question", "instruction", "answer", "translation", "chosen")


@dataclass
class Table:
    """The records of a file. Each has its position, counted from 1 in the table's `unit`."""

    kind: str
    records: list[Record]
    names: list[str] | None = None
    unit: str = "line"
    encoding: str | None = None
    headers: list[list[str]] = field(default_factory=list)  # the header, and any title
    last_lines: dict[int, int] = field(default_factory=dict)  # of records on several lines
    parents: dict[str, str] = field(default_factory=dict)  # of columns taken out of an object
    sheet: str | None = None  # the sheet of a workbook that was read
    nested: str | None = None  # the key under which each document lists its records
    directions: set[str] = field(default_factory=set)  # the source languages that TMX declares
    notes: list[Phrase] = field(default_factory=list)  # for the user: what was assumed or skipped

    def place(self, number: int) -> Phrase:
        """Name a position for a message, such as "line 5"."""
        return {
            "line": tr("line {number}", number=number),
            "row": tr("row {number}", number=number),
            "item": tr("item {number}", number=number),
            "unit": tr("translation unit {number}", number=number),
            "pair": tr("pair {number}", number=number),
        }[self.unit]


def tabulate(kind: str, items: Iterable[tuple[int, Any]], unit: str) -> Table:
    """Build a table from objects or lists. Documents that hold pairs give a record for each pair.

    Args:
        kind: The name of the file format.
        items: Each value with its position.
        unit: What the positions count, such as "line".
    """
    table = Table(kind, [], unit=unit)
    items = iter(items)
    first = list(islice(items, 20))
    items = chain(first, items)
    if nested := next(filter(None, (_key_of_pairs(item) for _, item in first)), None):
        items = enumerate(_pairs_in(items, nested, replace(table)), 1)
        table.nested, table.unit = nested, "pair"
    columns: dict[str, int] = {}
    not_object = None
    for number, item in items:
        if not isinstance(item, dict):
            not_object = not_object or number
            chat = isinstance(item, list) and item and isinstance(item[0], dict)
            table.records.append((number, item if isinstance(item, list) and not chat else [item]))
            continue
        item = _flatten(item, table.parents)
        if not item.keys() <= columns.keys():
            for name in item:
                columns.setdefault(name, len(columns))
            if len(columns) > _MAX_COLUMNS:
                raise CorpusError(
                    tr("the rows have over 1,000 different keys, so they are not one table")
                )
        table.records.append((number, [item.get(name) for name in columns]))
    if columns and not_object:
        raise CorpusError(
            tr("{place} is not a JSON object, unlike the other rows", place=table.place(not_object))
        )
    if columns:
        table.names = list(columns)
        for _, cells in table.records:
            cells += [None] * (len(columns) - len(cells))
    return table


def _flatten(item: dict[str, Any], parents: dict[str, str]) -> dict[str, Any]:
    """Unwrap {"translation": {"de": ..., "en": ...}}, and OpenAI's {"input": {"messages": ...}}."""
    for parent in ("translation", "input"):
        inner = item.get(parent)
        if isinstance(inner, dict) and (parent == "translation" or "messages" in inner):
            parents |= dict.fromkeys(inner, parent)
            item = inner | {k: v for k, v in item.items() if k != parent and k not in inner}
    return item


def _key_of_pairs(document: Any) -> str | None:
    """The key of a document's one list of pairs, unless the document is itself an example."""
    if not isinstance(document, dict):
        return None
    found = [name for name, value in document.items() if _is_list_of_pairs(name, value)]
    is_example = any(meaning(name) in _EXAMPLE_FIELDS for name in document if name not in found)
    return found[0] if len(found) == 1 and not is_example else None


def _is_list_of_pairs(name: str, value: Any) -> bool:
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return False
    keys = [meaning(key) for key in _flatten(value[0], {})]
    if keys.count("language") >= 2 or ("translation" in keys and {"source", "text"} & set(keys)):
        return True
    # In a conversation, questions and answers are the turns of one chat.
    return {"question", "answer"} <= set(keys) and meaning(name) not in ("chat", "history")


def _pairs_in(documents: Iterable[tuple[int, Any]], key: str, file: Table) -> Iterator[Any]:
    """Each pair, followed by the other fields of its document."""
    for number, document in documents:
        pairs = document.get(key) if isinstance(document, dict) else None
        if not (isinstance(pairs, list) and all(isinstance(pair, dict) for pair in pairs)):
            raise CorpusError(
                tr(
                    "{place} has no list of pairs under {key!r}, unlike the others",
                    place=file.place(number),
                    key=key,
                )
            )
        for pair in pairs:
            yield pair | {k: v for k, v in document.items() if k != key and k not in pair}
