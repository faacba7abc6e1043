"""Normalize text, so that a row of a file and its decoded tokens give the same string."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import polars as pl

from analyze.dump.spelling import LOST
from analyze.dump.vocabulary import Vocabulary

_UNKNOWN_RUN = re.compile(f"{LOST}+")
_INCOMPLETE_CHARACTER = r"⟨[0-9A-F]{2}(?: [0-9A-F]{2})*⟩"


class Normalizer(dict[int, str]):
    """Removes from a text what the tokenizer loses, and nothing else but whitespace.

    A character that the tokenizer can write stays as it is. Any other is replaced by its plain
    form (half-width, lower case, without accents) or, if there is none, by `LOST`.
    The object is also the table for `str.translate`, filled as characters occur.

    Args:
        vocabularies: Those of the dump.
        recorded: All decoded texts of the dump.
        originals: Some texts of the file.
    """

    def __init__(
        self, vocabularies: Iterable[Vocabulary], recorded: Iterable[str], originals: Sequence[str]
    ) -> None:
        self._tokens: set[str] = set()
        self._special: dict[str, str] = {}
        self._whole_words = False
        for vocabulary in vocabularies:
            self._whole_words |= vocabulary.scheme in ("words", "wordpiece")
            ordinary = vocabulary.table.filter(~pl.col("special"))["bytes"]
            self._tokens.update(data.decode(errors="replace").strip() for data in ordinary)
            for token in vocabulary.special_ids:
                unknown = vocabulary.decode([token]).strip()
                self._special[vocabulary.decode([token], True).strip()] = LOST if unknown else ""
        names = sorted(filter(None, self._special), key=len, reverse=True)
        self._markers = re.compile("|".join([*map(re.escape, names), _INCOMPLETE_CHARACTER]))
        seen: set[str] = set()
        for text in recorded:
            seen.update(self._without_markers(text))
        self._alphabet = seen | {token for token in self._tokens if len(token) == 1}
        capitalized = sum(text != text.lower() for text in originals)
        if not any(map(str.isupper, seen)) and 2 * capitalized > len(originals):
            # The text was converted to lower case before it was tokenized.
            self._alphabet = {character for character in self._alphabet if not character.isupper()}

    def __missing__(self, code: int) -> str:
        compatible = unicodedata.normalize("NFKC", chr(code))
        forms = [chr(code), compatible, compatible.lower()]
        forms += [unicodedata.normalize("NFD", form) for form in forms[1:]]
        forms += ["".join(c for c in form if not unicodedata.combining(c)) for form in forms[3:]]
        visible = ("".join(filter(str.isprintable, form)).replace(" ", "") for form in forms)
        self[code] = next((form for form in visible if self._alphabet.issuperset(form)), LOST)
        return self[code]

    def __call__(self, text: str) -> str:
        text = unicodedata.normalize("NFC", self._without_markers(text)).translate(self)
        return _UNKNOWN_RUN.sub(LOST, text) if LOST in text else text

    def unknown_length(self, text: str) -> int:
        """The most characters of `text` that the tokenizer can have turned into unknown tokens."""
        units = re.findall(r"\S+" if self._whole_words else r"\S", text)
        return sum(len(self(unit)) for unit in units if unit not in self._tokens)

    def _without_markers(self, text: str) -> str:
        return self._markers.sub(lambda found: self._special.get(found[0], LOST), text)
