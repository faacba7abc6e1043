"""JSONL, JSON and Parquet."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from analyze.corpus.rows import CorpusError, Table


def read_json(text: str) -> Table:
    """One value a line, or one array of them."""
    if text.lstrip().startswith("["):
        try:
            items = json.loads(text)
        except (ValueError, RecursionError):
            items = None
        if items and all(isinstance(item, dict | list) for item in items):
            return _tabulate(enumerate(items, 1), "item")
    return _tabulate(_json_lines(text), "line")


def read_parquet(data: bytes) -> Table:
    try:
        items = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()
        return _tabulate(enumerate(items.to_pylist(), 1), "row")
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise CorpusError(f"is not a whole Parquet file: {error}") from error


def _json_lines(text: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is too deep or too long")
            raise CorpusError(
                f"line {number} is not JSON ({cause}): each line must hold one whole object"
            ) from error


def _tabulate(items: Iterable[tuple[int, Any]], unit: str) -> Table:
    numbered = list(items)
    if not any(isinstance(item, dict) for _, item in numbered):
        rows = [(n, item if isinstance(item, list) else [item]) for n, item in numbered]
        return Table(None, rows, unit)
    flat = []
    for number, item in numbered:
        if not isinstance(item, dict):
            raise CorpusError(f"{unit} {number} is not an object, unlike the others")
        # Translation datasets nest their languages: {"translation": {"de": ..., "en": ...}}.
        if isinstance(item.get("translation"), dict):
            item = item.pop("translation") | item
        flat.append((number, item))
    names = list(dict.fromkeys(name for _, item in flat for name in item))
    if len(names) > 1000:
        raise CorpusError(f"has {len(names):,} different keys: its objects must share their keys")
    return Table(names, [(n, [item.get(name) for name in names]) for n, item in flat], unit)
