"""Normalize text, so that a row of a file and its decoded tokens give the same string."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from string import ascii_uppercase

import polars as pl

from analyze.dump.spelling import CJK, LOST
from analyze.dump.vocabulary import Vocabulary

_KEEP_WORDS_APART = {"byte-level", "sentencepiece", "wordpiece"}
_UNKNOWN_RUN = re.compile(f"{LOST}+")
_WORD = re.compile(rf"[^\W{CJK}]+")
_INCOMPLETE_CHARACTER = r"⟨[0-9A-F]{2}(?: [0-9A-F]{2})*⟩"


class Normalizer(dict[int, str]):
    """Removes from a text what the tokenizer loses, and nothing else but whitespace.

    Case is kept unless the recorded text has none. A character that the tokenizer cannot write
    becomes its plain form (half-width, or without accents) or, if that fails too, `LOST`.
    The object is also the table for `str.translate`, filled as characters occur.

    Args:
        vocabularies: Those of the dump.
        recorded: All decoded texts of the dump, which can be joined in any way.
        originals: Some texts of the file.
    """

    def __init__(
        self,
        vocabularies: Collection[Vocabulary],
        recorded: Iterable[str],
        originals: Sequence[str],
    ) -> None:
        self._tokens: set[str] = set()
        self._special: dict[str, str] = {}
        self._schemes = {vocabulary.scheme for vocabulary in vocabularies}
        for vocabulary in vocabularies:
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
        # The text can also be converted to lower case before the tokenizer sees it.
        capitalized = 2 * sum(text != text.lower() for text in originals) > len(originals)
        self._uncased = (seen if capitalized else self._alphabet).isdisjoint(ascii_uppercase)
        unchanged = {c for c in self._alphabet if self[ord(c)] == c} - {n[0] for n in names}
        self._may_change = re.compile(f"[^ {re.escape(''.join(unchanged - {LOST, '⟨'}))}]")

    def __missing__(self, code: int) -> str:
        character = chr(code).lower() if self._uncased else chr(code)
        decomposed = unicodedata.normalize("NFKD", character)
        unaccented = "".join(c for c in decomposed if not unicodedata.combining(c))
        forms = character, unicodedata.normalize("NFKC", character), decomposed, unaccented
        visible = ("".join(filter(str.isprintable, form)).replace(" ", "") for form in forms)
        lossless = self._schemes == {"byte-level"}
        self[code] = next((f for f in visible if lossless or self._alphabet.issuperset(f)), LOST)
        return self[code]

    def __call__(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text)
        if not self._may_change.search(text):  # several times faster
            return text.replace(" ", "")
        text = self._without_markers(text).translate(self)
        return _UNKNOWN_RUN.sub(LOST, text) if LOST in text else text

    def unknown_length(self, text: str) -> int:
        """The most characters of `text` that the tokenizer can have turned into unknown tokens."""
        units = re.findall(r"\S+" if self._schemes & {"words", "wordpiece"} else r"\S", text)
        return sum(len(self(unit)) for unit in units if unit not in self._tokens)

    def has_same_words(self, original: str, recorded: str) -> bool:
        """Whether `recorded` divides the words of `original` at the same places."""
        if original in recorded or not self._schemes <= _KEEP_WORDS_APART:
            return True
        texts = (
            unicodedata.normalize("NFKC", self._without_markers(t)) for t in (original, recorded)
        )
        own, whole = (" ".join(map(self, _WORD.findall(text))) for text in texts)
        return own in whole

    def _without_markers(self, text: str) -> str:
        return self._markers.sub(lambda found: self._special.get(found[0], LOST), text)
