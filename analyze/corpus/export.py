"""Write rows to a new file, in the format that its extension names."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from analyze.corpus.formats.files import CODECS, inner_suffix, kind_of
from analyze.output import output_format, safe_cell

_EXTENSIONS = (".jsonl", ".ndjson", ".json", ".tsv", ".tab", ".csv", ".parquet", ".pq")
# Some readers end a line at these too.
_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def add_columns(own: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    """The user's `own` columns and the `added` ones, which get a prefix if a name is taken."""
    return own | {f"ranklens_{k}" if k in own else k: value for k, value in added.items()}


def check_extension(name: Path) -> None:
    """Refuse a `name` whose format `export` cannot write. Text formats can be compressed."""
    compressed = name.suffix.lower() in CODECS and kind_of(name) != "Parquet"
    output_format(name.with_suffix("") if compressed else name, _EXTENSIONS)


def export(rows: Sequence[dict[str, Any]], name: Path, for_review: bool = False) -> bytes:
    """The content of a new file: TSV, CSV, Parquet, a JSON array or JSON lines.

    Args:
        rows: The rows, each a mapping from column to value.
        name: The name of the file. Its extension decides the format.
        for_review: Escape the cells of a table that a spreadsheet would run as formulas.
            Training data is written as it is.
    """
    kind = kind_of(name)
    if kind == "Parquet":
        sink = io.BytesIO()
        pl.DataFrame(rows, infer_schema_length=None, strict=False).write_parquet(sink)
        return sink.getvalue()
    if kind in ("TSV", "CSV"):
        text = _table(rows, "\t" if kind == "TSV" else ",", for_review)
    elif inner_suffix(name) == ".json":
        text = "[\n" + ",\n".join(map(_dumps, rows)) + "\n]\n"
    else:
        text = "".join(f"{_dumps(row)}\n" for row in rows)
    data, codec = text.encode(errors="backslashreplace"), CODECS.get(name.suffix.lower())
    return codec.compress(data) if codec else data


def _table(rows: Sequence[dict[str, Any]], delimiter: str, for_review: bool) -> str:
    text, names = io.StringIO(), list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    header: list[list[Any]] = [names] if rows else []
    for values in header + [[row.get(name) for name in names] for row in rows]:
        cells = (_dumps(cell) if isinstance(cell, dict | list) else cell for cell in values)
        writer.writerow(safe_cell(c) if for_review and isinstance(c, str) else c for c in cells)
    return text.getvalue()


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str).translate(_BREAKS)
