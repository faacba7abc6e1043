"""A finished document without its user's text, for sharing.

Only what is known to be ranklens's own stays: messages, numbers and `Public` strings. Any other
string is numbered where it names something, and blanked or left out elsewhere.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

from reports import document as d
from reports.locale import Phrase, tr

# One mark for any text: even its length would give some of it away.
BLANK = "▪"
_NO_TABLE = d.Paragraph(tr("A table was removed because it contains text or tokens."), muted=True)
_MARKS = d.Paragraph(tr("Text was removed from this report. Each mark stands for one token."))
# Fields that hold one of the document model's own literals, and those that name something.
_LITERALS = ("level", "kind", "role", "format", "language")
_NAMES = ("title", "name", "label", "labels", "x", "example_id", "split", "group")


def without_text(document: d.Document, names: Mapping[str, str]) -> d.Document:
    """A copy of a document without the user's text, and without `data`.

    Args:
        document: The document to share.
        names: What to call each split, scalar and run in the copy.
    """
    hider = _Hider(names)
    # The examples come first, so that their ids are known wherever a message quotes one.
    examples = hider.hide(document.examples)
    return replace(hider.hide(replace(document, examples=(), data={})), examples=examples)


def wording_without_text(wording: Phrase, names: Mapping[str, str]) -> d.Text:
    """Like `without_text`, for one message."""
    return _Hider(names).hide(wording)


class _Hider:
    def __init__(self, names: Mapping[str, str]) -> None:
        self.names = dict(names)
        self.numbers: dict[str, str] = {}
        self.anchors: dict[str, str] = {}
        self.blanks = 0

    def hide(self, value: Any) -> Any:
        match value:
            case None | int() | float() | d.Public() | "" | " ":
                return value
            case list() | tuple() | range():
                return tuple(map(self.hide, value))
            case Phrase():
                return self.message(value)
            case d.Token():
                score = value.score and replace(value.score, top=(), top_probabilities=())
                return d.Token(BLANK, value.kind, score, value.position, change=value.change)
            case d.Piece():
                text = self.hide(value.text)
                return text and d.Piece(text)
            case d.Example():
                return self.example(value)
            case d.ExampleLink():
                return d.ExampleLink(self.anchor(value.key), self.name(value.text), value.positions)
            case d.GroupLink():
                return d.GroupLink(self.name(value.text))
            case d.Bullets():
                return d.Bullets([item for item, whole in map(self.try_hide, value.items) if whole])
            case d.Columns():
                return d.Columns(list(filter(None, map(self.blocks, value.columns))))
            case d.Table():
                return self.table(value)
        if is_dataclass(value) and type(value).__module__ == d.__name__:
            return self.node(value)
        if hasattr(value, "tolist"):  # numpy's arrays and scalars
            return self.hide(value.tolist())
        self.blanks += 1
        return BLANK

    def try_hide(self, value: Any) -> tuple[Any, bool]:
        """The hidden value, and whether nothing in it had to be blanked."""
        before = self.blanks
        return self.hide(value), self.blanks == before

    def node(self, node: Any) -> Any:
        changes: dict[str, Any] = {}
        for name, value in ((field.name, getattr(node, field.name)) for field in fields(node)):
            if name == "blocks":
                changes[name] = self.blocks(value)
            elif name in ("id", "code", "key"):
                changes[name] = self.anchor(value)
            elif name in ("keys", "featured"):
                changes[name] = tuple(map(self.anchor, value))
            elif name == "texts":
                changes[name] = ()
            elif name in _NAMES:
                changes[name] = self.name(value)
            elif name not in (*_LITERALS, "data"):
                changes[name] = self.hide(value)
        return replace(node, **changes)

    def example(self, example: d.Example) -> d.Example:
        # A key is numbers and a split. It stays if the split does, for `analyze show --id`.
        key, split = example.key, example.split
        if self.names.get(split) == split and re.fullmatch("[0-9-]*", key.removesuffix(split)):
            self.anchors.setdefault(key, key)
        labels = [line for line in example.lines if line.role in ("labels", "rejected")]
        return self.node(replace(example, lines=labels))

    def message(self, message: Phrase) -> Phrase | str:
        if "instead" in message.values:
            return self.hide(message.values["instead"])
        values = {
            blank: self.name(value) if self.is_name(value) else self.hide(value)
            for blank, value in message.values.items()
        }
        return Phrase(message.english, values, message.context)

    def is_name(self, value: Any) -> bool:
        return isinstance(value, str) and (value in self.names or value in self.numbers)

    def name(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(self.name, value))
        if not isinstance(value, str) or isinstance(value, d.Public) or not value:
            return self.hide(value)
        return self.names.get(value) or self.numbers.setdefault(value, f"#{len(self.numbers) + 1}")

    def anchor(self, anchor: str) -> str:
        """What a link leads to."""
        if isinstance(anchor, d.Public) or not anchor:
            return self.anchors.setdefault(anchor, anchor)
        return self.anchors.setdefault(anchor, f"part-{len(self.anchors) + 1}")

    def blocks(self, blocks: Iterable[d.Block]) -> list[d.Block]:
        kept: list[d.Block] = []
        for block in map(self.hide, blocks):
            match block:
                case d.Paragraph(text="") | d.Bullets(items=[]) | d.Columns(columns=[]):
                    continue
                case d.Explorer():
                    kept.append(_MARKS)
            if block is not _NO_TABLE or block not in kept[-1:]:
                kept.append(block)
        return kept

    def cell(self, cell: d.Cell, column: d.Column) -> d.Cell:
        return d.Public(self.name(cell)) if column.names and isinstance(cell, str) else cell

    def table(self, table: d.Table) -> d.Block:
        """Drop columns of text, then rows with text. A table goes if its first column does."""
        rows: list[Sequence[tuple[Any, bool]]] = []
        named = [list(map(self.cell, row, table.columns)) for row in table.rows]
        if any(self.try_hide(row[0])[1] for row in named):
            rows = [list(map(self.try_hide, row)) for row in named]
        shown = [
            index
            for index, cells in enumerate(zip(*rows, strict=True))
            if all(whole for _, whole in cells) or any(whole and cell for cell, whole in cells)
        ]
        rows = [row for row in rows if all(row[index][1] for index in shown)]
        if not rows or shown[:1] != [0]:
            return _NO_TABLE
        return d.Table(
            [self.hide(table.columns[index]) for index in shown],
            [[row[index][0] for index in shown] for row in rows],
            self.name(table.title),
            table.searchable,
        )
