"""Augmented examples as the objects that are written."""

from collections.abc import Iterable, Iterator
from typing import Any

from analyze.augment.examples import Augmented
from analyze.corpus.editing import Editor
from analyze.corpus.export import add_columns
from analyze.corpus.reader import CorpusFile

SUFFIXES = (".jsonl", ".tsv", ".csv", ".parquet")
_FIELDS = ("source", "target", "prompt", "completion", "text")


def as_objects(
    rows: Iterable[Augmented], file: CorpusFile | None, side: str = "target"
) -> Iterator[dict[str, Any]]:
    """With a `file`, each has every column of the row that it came from."""
    editor = Editor(file, source=side == "source") if file else None
    for row in rows:
        if not (file and editor and row.row):
            yield _fields(row) | _history(row)
            continue
        texts = [[part.text for part in parts] for parts in (row.original, row.parts)]
        own, fields = editor.edited(row.row, *texts), _fields(row)
        if "messages" in fields and not any(column.is_chat for column in file.layout.texts):
            # Only some rows may have a system prompt or a history, and a file has one shape.
            fields = {"prompt": row.parts[-2].text, "completion": row.parts[-1].text}
        named = {"row_id": row.row.id} if file.layout.id else {}
        yield add_columns(own | fields | own, _history(row) | {"row": row.row.number} | named)


def _is_chat(row: Augmented) -> bool:
    return row.parts[0].role not in _FIELDS


def _fields(row: Augmented) -> dict[str, Any]:
    if not _is_chat(row):
        return {part.role: part.text for part in row.parts}
    turns = [{"role": part.role, "content": part.text} for part in row.parts]
    for turn, own in zip(turns, row.row.messages if row.row else (), strict=False):
        turn |= own.extra or {}
    return {"messages": turns}


def _history(row: Augmented) -> dict[str, Any]:
    replacements = [
        {
            **({"turn": swap.part} if _is_chat(row) else {}),
            "start": swap.start,
            "word": swap.word,
            "synonym": swap.synonym,
            "score": round(swap.score, 3),
            **({} if swap.probability is None else {"probability": round(swap.probability, 4)}),
        }
        for swap in row.swaps
    ]
    original: object
    if _is_chat(row):
        original = [{"role": p.role, "content": p.text} for p in row.original]
    else:
        original = row.original[row.swaps[0].part].text
    return {"example_id": row.example_id, "original": original, "replacements": replacements}
