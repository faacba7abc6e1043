"""A document as JSON: its plain data at the top, and all that it says under "document"."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from reports.document import Document, Language, Score, Token
from reports.locale import Phrase


def to_json(document: Document) -> str:
    """Strict JSON: a number that is not finite becomes null."""
    content = _plain(replace(document, data={}), document.language)
    del content["data"]
    whole = {**_plain(document.data, document.language), "document": content}
    text = json.dumps(whole, ensure_ascii=False, allow_nan=False)
    # A lone surrogate cannot be UTF-8, but its backslash form is its JSON escape.
    return text.encode(errors="backslashreplace").decode() + "\n"


def _plain(value: Any, language: Language) -> Any:
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Phrase):
        return value.say(language)
    if isinstance(value, (list, tuple)):  # most values are; testing for `Iterable` is slow
        return [_plain(item, language) for item in value]
    if is_dataclass(value):
        parts = {f.name: _plain(getattr(value, f.name), language) for f in fields(value)}
        if isinstance(value, Token | Score):
            return parts
        return {"type": type(value).__name__.lower(), **parts}
    if isinstance(value, Mapping):
        return {str(key): _plain(item, language) for key, item in value.items()}
    if hasattr(value, "tolist"):  # numpy's arrays and scalars
        return _plain(value.tolist(), language)
    return _plain(list(value), language) if isinstance(value, Iterable) else str(value)
