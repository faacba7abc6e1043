"""Users' text made harmless, and numbers made readable, for every renderer."""

import math
import re
from typing import TypeGuard

from reports.document import Format, Public

MISSING = Public("–")

# Controls, line separators, whatever reorders the text after it, and what UTF-8 or XML refuses.
_UNSAFE = "\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
_UNSAFE_IN_TEXT = re.compile(f"[{_UNSAFE}]")
# Running text needs these spaces and joiners, but a token made of them would look empty.
_UNSEEN_IN_PIECE = re.compile(
    "⟨(?:id -?[0-9]+|[0-9A-F]{2}(?: [0-9A-F]{2})+)⟩"  # placeholders, whose spaces are not text
    f"|[{_UNSAFE} \xa0\xad\u061c\u2000-\u200f\u202f\u205f-\u2064\u3000\ufe0f\ufeff]"
)
# A single space between words is plain to see. One at the edge of a line or beside another is not.
_UNSEEN_SPACE = re.compile("^ +| +$| {2,}|[\xa0\xad\u2000-\u200b\u2060\u3000\ufeff]", re.MULTILINE)
_SYMBOLS = {" ": "␣", "\n": "↵", "\t": "⇥", "\x7f": "␡"}


def _symbol(match: re.Match[str]) -> str:
    character = match[0]
    if len(character) > 1 or character in _SYMBOLS:
        return _SYMBOLS.get(character, character)
    code = ord(character)
    return chr(0x2400 + code) if code < 0x20 else f"⟨U+{code:04X}⟩"


def visible(text: str) -> str:
    """One line, with a symbol in the place of each character that would act instead of show."""
    return _UNSAFE_IN_TEXT.sub(_symbol, text)


def visible_lines(text: str) -> str:
    """Like `visible`, but lines still break after their symbol."""
    return "↵\n".join(map(visible, text.split("\n")))


def visible_spaces(text: str) -> str:
    """Like `visible_lines`, with a symbol for each space that a reader would miss too."""
    return visible_lines(_UNSEEN_SPACE.sub(lambda match: visible_piece(match[0]), text))


def visible_piece(text: str) -> str:
    """A token on its own: like `visible`, with a symbol for each kind of space too."""
    return _UNSEEN_IN_PIECE.sub(_symbol, text)


def is_finite(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def format_number(value: float | None, format: Format = "number") -> Public:
    """A number in one of the document's formats, or a dash for None."""
    return MISSING if value is None else Public(_number(value, format))


def _number(value: float, format: Format) -> str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"
    match format:
        case "integer":
            return f"{round(value):,}"
        case "percent":
            return "<0.1%" if 0 < value < 0.0005 else f"{value:.1%}"
        case "score":
            return f"{value:.1f}"
        case "points":
            return f"{value * 100:+.1f} pp"
        case "change":
            return ("+" if value > 0 else "") + format_number(value)
    if abs(value) >= 1e12:
        return f"{value:.3g}"
    if abs(value) >= 100 or value == round(value):
        return f"{round(value):,}"
    return f"{value:#.3g}".rstrip(".") if abs(value) >= 0.01 else f"{value:.3g}"
