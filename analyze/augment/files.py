"""Augmented examples as JSONL or TSV. Training data is written as it is, formulas included."""

import csv
import json
from collections.abc import Iterable
from typing import Any, TextIO

from analyze.augment.examples import Augmented
from analyze.augment.passages import EDITABLE
from analyze.errors import RanklensError

SUFFIXES = (".jsonl", ".tsv")
_FIELDS = ("source", "target", "prompt", "completion", "text")


def write_rows(rows: Iterable[Augmented], file: TextIO, suffix: str) -> int:
    """Write, and count. `file` must be opened with newline=""."""
    table = csv.writer(file, delimiter="\t", lineterminator="\n")
    count = 0
    for count, row in enumerate(map(_as_json, rows), 1):
        if suffix != ".tsv":
            file.write(_dumps(row) + "\n")
            continue
        if "messages" in row:
            raise RanklensError("chats do not fit in a table: write a .jsonl file")
        if count == 1:
            table.writerow(row)
        table.writerow((row | {"replacements": _dumps(row["replacements"])}).values())
    return count


def _dumps(value: object) -> str:
    # Some readers end a line at these too.
    breaks = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
    return json.dumps(value, ensure_ascii=False).translate(breaks)


def _as_json(row: Augmented) -> dict[str, Any]:
    chat = row.parts[0].role not in _FIELDS
    replacements = [
        {
            **({"turn": swap.part} if chat else {}),
            "start": swap.start,
            "word": swap.word,
            "synonym": swap.synonym,
            "score": round(swap.score, 3),
            "probability": round(swap.probability, 4),
        }
        for swap in row.swaps
    ]
    fields: dict[str, Any]
    original: object
    if chat:
        fields = {"messages": [{"role": p.role, "content": p.text} for p in row.parts]}
        original = [{"role": p.role, "content": p.text} for p in row.original]
    else:
        fields = {part.role: part.text for part in row.parts}
        original = next(part.text for part in row.original if part.role in EDITABLE)
    return fields | {
        "example_id": row.example_id,
        "original": original,
        "replacements": replacements,
    }
