"""JSON: a value a line, one array, an object around one array, or values one after another."""

import json
import re
from collections.abc import Iterator
from typing import Any

from analyze.corpus.formats.decoding import lines_of
from analyze.corpus.formats.table import Span, Table, tabulate
from analyze.corpus.rows import CorpusError
from reports.locale import tr

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_DECODER = json.JSONDecoder()
_WRAPPERS = ("data", "rows", "records", "items", "examples", "instances", "samples", "train")


def read_json(text: str, by_line: bool) -> Table:
    """`by_line` says that the file is named as JSONL, where a lone object is a row."""
    start = _skip(text, 0)
    first, end = _value(text, start) if start < len(text) else (None, start)
    objects = isinstance(first, list) and all(isinstance(item, dict | list) for item in first)
    alone = _skip(text, end) == len(text) and (objects or not by_line)
    if alone and (items := _items(first)) is not None:
        return tabulate("JSON", enumerate(items, 1), "item")
    if text.find("\n", start, end) >= 0:
        values = list(_values(text, start))
        if (rest := _skip(text, values[-1][1][1])) < len(text):
            _value(text, rest)  # raises, with the line of what is left over
        return tabulate("JSON", enumerate((value for value, _ in values), 1), "item")
    return tabulate("JSONL", _lines(text), "line")


def item_spans(text: str, nested: str | None) -> list[list[Span]]:
    """Where the items of `text` lie: one list of all, or each item's own under the key `nested`."""
    start = _skip(text, 0)
    first, end = _value(text, start)
    if _skip(text, end) == len(text) and _items(first) is not None:
        start = (_member(text, start, _wrapper(first)) if isinstance(first, dict) else start) + 1
    starts = [start]
    if nested:
        starts = [_member(text, item, nested) + 1 for _, (item, _) in _values(text, start)]
    return [[span for _, span in _values(text, at)] for at in starts]


def _member(text: str, start: int, key: str | None) -> int:
    """Where the value of `key` starts, in the object at `start`."""
    members = list(_values(text, start + 1))
    pairs = zip(members[::2], members[1::2], strict=True)
    return {name: span[0] for (name, _), (_, span) in pairs}[key]


def _items(value: Any) -> list[Any] | None:
    """The rows of a document that is one value. None if that value is itself a row."""
    if isinstance(value, dict):
        return value[key] if (key := _wrapper(value)) else None
    if not isinstance(value, list):
        return None
    turns = value and all(isinstance(i, dict) and i.keys() == {"role", "content"} for i in value)
    return None if turns else value


def _wrapper(value: dict[str, Any]) -> str | None:
    found = [key for key in _WRAPPERS if isinstance(value.get(key), list) and value[key]]
    return next((key for key in found if isinstance(value[key][0], dict)), None)


def _skip(text: str, at: int) -> int:
    return match.end() if (match := _SPACE.match(text, at)) else at


def _value(text: str, at: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, at)
    except (ValueError, RecursionError) as error:
        raise _not_json(text.count("\n", 0, getattr(error, "pos", at)) + 1, error) from error


def _not_json(line: int, error: Exception) -> CorpusError:
    cause = getattr(error, "msg", tr("too deep or too long"))
    return CorpusError(tr("line {line} is not JSON ({cause})", line=line, cause=cause))


def _values(text: str, at: int) -> Iterator[tuple[Any, Span]]:
    """Values up to the end of the text, or of the brackets that `at` is in."""
    while (at := _skip(text, at)) < len(text) and text[at] not in "]}":
        value, end = _value(text, at)
        yield value, (at, end)
        at = _skip(text, end)
        at += text[at : at + 1] in (",", ":")


def _lines(text: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines_of(text), 1):
        if not line.strip():
            continue
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            raise _not_json(number, error) from error
