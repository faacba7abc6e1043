"""Which line is a header, and which columns hold the text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from analyze.corpus.rows import CorpusError, Table

# In order of preference.
_SOURCES = "source src prompt instruction question input inputs document article 原文 源文"
_TARGETS = (
    "target tgt trg response completion output outputs targets answer translation reference "
    "summary highlights 译文"
)
_TEXTS = "text sentence content 文本 句子"
_CHATS = "messages conversations conversation"
_CONTEXTS = "input context"
_LABELS = (
    "id ids index idx key row example original replacements attribution license lang language label"
)
_LANGUAGES = (
    "ar cs da de el en es fi fr he hi hu it ja ko nl pl pt ro ru sv th tr uk vi zh cn "
    "ara ces cmn deu eng fra ger ita jpn kor nld por rus spa zho "
    "arabic chinese czech danish deutsch dutch english finnish french german greek hebrew hindi "
    "italian japanese korean mandarin polish portuguese romanian russian spanish swedish thai "
    "turkish ukrainian vietnamese 中文 英文 汉语 英语"
)


@dataclass(frozen=True)
class Layout:
    """Column indices. `context` is appended to the source, as in Alpaca and Dolly."""

    target: int
    source: int | None = None
    context: int | None = None


def is_header(cells: Sequence[str], columns: Sequence[str]) -> bool:
    """Whether a first line names columns. One familiar word could be a sentence, so two must."""
    names = {_key(cell) for cell in cells if cell}
    if any(not column.isdecimal() for column in columns):
        return True
    known = set(f"{_SOURCES} {_TARGETS} {_TEXTS} {_CHATS} {_LABELS} {_LANGUAGES}".split())
    familiar = sum(set(re.split(r"[_-]", name.rstrip("0123456789_"))) <= known for name in names)
    alone = len(names) == 1 and names <= set(f"{_SOURCES} {_TARGETS} {_TEXTS}".split())
    return familiar >= 2 or alone


def choose(table: Table, columns: Sequence[str], paired: bool | None, notes: list[str]) -> Layout:
    if columns:
        return _as_asked(table, columns, paired)
    names = [_key(name) for name in table.names or []]
    if (chat := _find(names, _CHATS)) is not None:
        return Layout(chat)
    source, target, text = (_find(names, known) for known in (_SOURCES, _TARGETS, _TEXTS))
    if target is not None and paired is False:
        return Layout(target)
    if source is not None and target is not None:
        context = _find(names, _CONTEXTS) if names[source] == "instruction" else None
        return Layout(target, source, context)
    if text is not None and target is not None and _holds_text(table, target):
        return Layout(target, text)
    if not paired and (only := text if text is not None else target) is not None:
        return Layout(only)
    return _by_position(table, names, paired, notes)


def _by_position(table: Table, names: list[str], paired: bool | None, notes: list[str]) -> Layout:
    width = max(len(cells) for _, cells in table.records)
    labels = {i for i, name in enumerate(names) if name.split("_")[-1] in _LABELS.split()}
    texts = [i for i in range(min(width, 100)) if i not in labels and _holds_text(table, i)]
    if len(texts) < (2 if paired else 1):
        found = f"its columns are {_listed(table)}" if names else f"it has {len(texts)} of text"
        needed = "a source and a target column" if paired else "a column of text"
        raise CorpusError(
            f"needs {needed}, but from {table.unit} {table.records[0][0]} on {found}: "
            "separate columns with tabs, or name them with --columns"
        )
    if len(texts) == 1:
        return Layout(texts[0])
    source, target = (repr(table.names[i]) if table.names else i + 1 for i in texts[:2])
    if paired is False:
        notes.append(f"column {target} was read as the text; --columns names another")
        return Layout(texts[1])
    if names or texts[:2] != [0, 1]:
        notes.append(f"columns {source} and {target} were read as source and target")
    return Layout(texts[1], texts[0])


def _as_asked(table: Table, columns: Sequence[str], paired: bool | None) -> Layout:
    if len(columns) > 2 or (paired and len(columns) == 1):
        raise CorpusError("--columns takes the source and the target, such as 2,1 or de,en")
    names = [_key(name) for name in table.names or []]
    width = len(names) or max(len(cells) for _, cells in table.records)
    found = []
    for column in columns:
        if _key(column) in names:
            found.append(names.index(_key(column)))
        elif column.isdecimal() and 1 <= int(column) <= width:
            found.append(int(column) - 1)
        else:
            has = _listed(table) if names else f"numbered 1 to {width}"
            raise CorpusError(f"has no column {column!r}: its columns are {has}")
    return Layout(found[-1], found[0] if len(found) == 2 and paired is not False else None)


def _holds_text(table: Table, index: int) -> bool:
    """False for empty columns and for numeric ones, such as the index that pandas writes."""
    cells = (cells[index] for _, cells in table.records if index < len(cells))
    return any(isinstance(cell, str) and cell.strip("0123456789.- ") for cell in cells)


def _find(names: list[str], known: str) -> int | None:
    spellings = (
        spelling
        for name in known.split()
        for spelling in (name, f"{name}_text", f"{name}_sentence")
    )
    return next((names.index(spelling) for spelling in spellings if spelling in names), None)


def _key(name: str) -> str:
    return "_".join(name.casefold().split())


def _listed(table: Table) -> str:
    return ", ".join(repr(name[:30]) for name in (table.names or [])[:12])
