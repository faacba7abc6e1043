"""What each piece of a vocabulary adds to a text: its bytes, and a space on either side."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

Spelling = tuple[bytes, bool, bool]  # bytes, space before, space after

_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_HAN = re.compile(r"[\u4e00-\u9fff]+")
# Byte-level BPE writes printable bytes as themselves, and the rest in order from U+0100.
_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_TO_BYTES = {0x100 + n: byte for n, byte in enumerate(sorted(set(range(256)) - _PRINTABLE))}
_FROM_BYTES = {byte: shown for shown, byte in _TO_BYTES.items()}


@dataclass(frozen=True)
class Scheme:
    name: str
    spell: Callable[[str], Spelling]

    def literal(self, piece: str) -> Spelling:
        """An added or special token, which is plain text in every scheme."""
        spaced = self.name in ("wordpiece", "suffix", "words")
        if self.name == "sentencepiece" and piece.startswith("▁"):
            return self.spell(piece)
        return _utf8(piece), spaced, spaced


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def _split_space(data: bytes) -> Spelling:
    return data.removeprefix(b" "), data.startswith(b" "), False


def _latin(piece: str) -> Spelling:
    try:
        return _split_space(piece.encode("latin-1"))
    except UnicodeEncodeError:
        return _split_space(_utf8(piece))


def byte_level_piece(data: bytes) -> str:
    """As GPT-2's vocabulary would write these bytes."""
    return data.decode("latin-1").translate(_FROM_BYTES)


def _byte_level(piece: str) -> Spelling:
    return _latin(piece.translate(_TO_BYTES))


def _sentencepiece(piece: str) -> Spelling:
    if byte := _BYTE.fullmatch(piece):
        return _split_space(bytes.fromhex(byte[1]))
    return _split_space(_utf8(piece.replace("▁", " ")))


def _wordpiece(mark: str) -> Scheme:
    def spell(piece: str) -> Spelling:
        continues = piece.startswith(mark) and piece != mark
        return _utf8(piece[len(mark) :] if continues else piece), not continues, False

    return Scheme("wordpiece", spell)


def _suffix(mark: str, ends_word: bool, byte_level: bool = False) -> Scheme:
    def spell(piece: str) -> Spelling:
        text = piece.removesuffix(mark)
        data = _byte_level(text)[0] if byte_level else _utf8(text)
        return data, False, piece.endswith(mark) == ends_word

    return Scheme("suffix", spell)


RAW_BYTES = Scheme("byte-level", _latin)
SENTENCEPIECE = Scheme("sentencepiece", _sentencepiece)
WORDS = Scheme("words", lambda piece: (_utf8(piece), True, False))


def choose_scheme(
    pieces: Collection[str],
    byte_level: bool = False,
    prefix: str | None = None,
    suffix: str | None = None,
) -> Scheme:
    """Go by what the tokenizer declares, else by the marks on its ordinary pieces."""
    if suffix:
        return _suffix(suffix, True, byte_level)
    if byte_level:
        return Scheme("byte-level", _byte_level)
    if prefix:
        return _wordpiece(prefix)
    long = [piece for piece in pieces if len(piece) > 2]
    votes = [
        (sum(p.startswith("▁") for p in pieces), SENTENCEPIECE),
        (sum(p.startswith("Ġ") for p in pieces), Scheme("byte-level", _byte_level)),
        (sum(p.startswith("##") and p[2] != "#" for p in long), _wordpiece("##")),
        (sum(p.endswith("@@") for p in long), _suffix("@@", False)),
        (sum(p.endswith("</w>") for p in long), _suffix("</w>", True)),
    ]
    count, scheme = max(votes, key=lambda vote: vote[0])
    if count:
        return scheme
    if any(piece.startswith(" ") for piece in pieces):
        return Scheme("characters", _sentencepiece)
    han = [piece for piece in pieces if _HAN.fullmatch(piece)]
    if han and all(len(piece) == 1 for piece in han):
        # Split as BERT splits: no space between Chinese characters, one between other words.
        return _wordpiece("##")
    return WORDS
