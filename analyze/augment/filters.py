"""The rules for what is never replaced, whatever score a model gives it."""

import re
from collections.abc import Collection, Sequence

from analyze.augment.examples import Replacement
from analyze.text import chinese, function_words
from analyze.text.function_words import protected_words
from analyze.text.grammar import nearby
from analyze.text.language import Language
from analyze.text.relations import are_opposites
from analyze.text.words import term_spans

_SENTENCE_START = re.compile(r"(\A|[.!?。！？:\n]|\A\s*[-*•])[\s\"'“‘„«(\[]*\Z")
_TITLE = re.compile(r"\b(Mrs?|Ms|Dr|Prof|St|Mt|Herrn?|Frau|[A-Z])\.?\s+\Z")
_NUMBER = re.compile(r"[\d%$€£°]\s*\Z")
_HAN_NUMBER = re.compile(rf"[\d{function_words.CHINESE_NUMERALS}]\s*\Z")
_ADVERBS = ("十分", "许多", "很多")  # jieba's dictionary tags these as numbers
# Code, addresses, markup and special tokens.
_LITERAL = re.compile(
    r"```.*?(?:```|\Z)|`[^`\n]*`|<[^<>\n]{1,80}>|\{[^{}\s]*\}|\[[A-Z_\d]+\]|《[^《》]*》|&\w+;"
    r"|[!-~]{0,200}(?:[/\\_@#=$]|\w\.\w|\w\()[!-~]*",
    re.DOTALL | re.ASCII,
)


class ReplacementFilter:
    """Rejects replacements, whether they come from a dump or from a model.

    Args:
        language: The language of the text.
        names: The keys of the corpus's names, as `language.key` gives them.
        protect: The user's words and phrases, which are never replaced or inserted.
        phrases: More phrases that stay whole.
    """

    def __init__(
        self,
        language: Language,
        names: frozenset[str],
        protect: Collection[str],
        phrases: Sequence[str] = (),
    ) -> None:
        self.language, self._names = language, names
        own = {form for word in protect for form in (language.key(word), word.lower())}
        self._protected = own | protected_words(language.code)
        self._phrases = [*(p for p in protect if " " in p or chinese.is_han(p)), *phrases]

    def protected_characters(self, texts: Sequence[str]) -> list[bytearray]:
        """For each character: whether it is in code, an address, markup or a protected phrase."""
        marks = [bytearray(len(text)) for text in texts]
        literals = ((n, *m.span()) for n, text in enumerate(texts) for m in _LITERAL.finditer(text))
        for line, start, end in (*literals, *term_spans(texts, self._phrases, overlapping=True)):
            marks[line][start:end] = b"\1" * (end - start)
        return marks

    def allows(self, text: str, swap: Replacement) -> bool:
        """Whether `swap` may be made in `text`, as far as its two words show."""
        word, synonym = swap.word, swap.synonym
        return (
            self.language.key(word) != self.language.key(synonym)
            and self.allows_word(word)
            and self.allows_word(synonym)
            and not are_opposites(word, synonym, self.language)
            and not _is_already_nearby(text, swap)
        )

    def allows_position(self, text: str, protected: bytearray, start: int, end: int) -> bool:
        """False if `text[start:end]` is `protected`, a name, a unit or a part of a longer word."""
        before, word, after = (
            text[max(0, start - 40) : start],
            text[start:end],
            text[end : end + 40],
        )
        return not (
            any(protected[start:end])
            or self._is_name(before, word, after, nearby(text, start, end))
            # A word right after a number is what the number counts: "5 tablets", "3 例".
            or (_HAN_NUMBER if chinese.is_han(word) else _NUMBER).search(before)
            or re.search(r"\w[-'’]\Z", before)
            or re.match(r"[-'’]\w|\d", after)
        )

    def allows_word(self, word: str) -> bool:
        """False for protected words, names, numbers, units, negations and function words."""
        key = self.language.key(word)
        spellings = {key, chinese.fold_script(word).lower()}
        if spellings & self._protected or key in self._names or any(map(str.isdigit, word)):
            return False
        if chinese.is_han(word):
            counted_or_named = chinese.part_of_speech(word).startswith(("m", "q", "nr", "ns", "nt"))
            negated = set(key.replace("非常", "")) & set(function_words.NEGATING_CHARACTERS)
            if negated or chinese.is_particle(word) or (counted_or_named and key not in _ADVERBS):
                return False
        return not any(map(self.language.is_function_word, spellings))

    def _is_name(self, before: str, word: str, after: str, text: str) -> bool:
        if not word[0].isupper():
            # A particle, as in "Parc de Saint-Cloud".
            between = re.search(r"\s[A-Z]\w+ \Z", before) and re.match(" [A-Z]", after)
            particle = between and len(word) <= 3 and not self.language.capitalises_nouns
            return bool(particle) or word != word.lower()
        if word.isupper():
            return not text.isupper()
        if _TITLE.search(before):
            return True
        if self.language.capitalises_nouns:
            return False
        continued = re.match(r" (?!I\b)(\w)", after)
        return not _SENTENCE_START.search(before) or bool(continued and continued[1].isupper())


def _is_already_nearby(text: str, swap: Replacement) -> bool:
    """A writer who uses both words side by side means two things by them."""
    around = f"{text[max(0, swap.start - 60) : swap.start]} {text[swap.end : swap.end + 60]}"
    if chinese.is_han(swap.synonym):
        return swap.synonym in around
    return (
        re.search(rf"(?<![^\W_]){re.escape(swap.synonym.casefold())}(?![^\W_])", around.casefold())
        is not None
    )
