"""What is never replaced, however well the model backs it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from analyze.augment.examples import Swap
from analyze.text import chinese, function_words
from analyze.text.grammar import nearby
from analyze.text.language import Language
from analyze.text.opposites import opposed
from analyze.text.protected import protected_words
from analyze.text.words import term_spans

_SENTENCE_START = re.compile(r"(\A|[.!?。！？:\n]|\A\s*[-*•])[\s\"'“‘„«(\[]*\Z")
_TITLE = re.compile(r"\b(Mrs?|Ms|Dr|Prof|St|Mt|Herrn?|Frau|[A-Z])\.?\s+\Z")
# Code, addresses, markup and special tokens.
_LITERAL = re.compile(
    r"```.*?(?:```|\Z)|`[^`\n]*`|<[^<>\n]{1,80}>|\{[^{}\s]*\}|\[[A-Z_\d]+\]|《[^《》]*》|&\w+;"
    r"|[!-~]{0,200}(?:[/\\_@#=$]|\w\.\w|\w\()[!-~]*",
    re.DOTALL | re.ASCII,
)


@dataclass(frozen=True)
class Guards:
    """`names` and `protect` hold keys, as `language.key` gives them. `phrases` stay whole."""

    language: Language
    names: frozenset[str]
    protect: frozenset[str]
    phrases: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        language: Language,
        names: frozenset[str],
        protect: Sequence[str],
        whole: Sequence[str] = (),
    ) -> Self:
        keys = {form for word in protect for form in (language.key(word), word.lower())}
        phrases = [word for word in protect if " " in word or chinese.is_han(word)]
        return cls(language, names, frozenset(keys), (*phrases, *whole))

    def closed(self, texts: Sequence[str]) -> list[bytearray]:
        """For each character: whether it is in code, an address, markup or one of `phrases`."""
        marks = [bytearray(len(text)) for text in texts]
        literals = ((n, *m.span()) for n, text in enumerate(texts) for m in _LITERAL.finditer(text))
        for line, start, end in (*literals, *term_spans(texts, self.phrases, overlapping=True)):
            marks[line][start:end] = b"\1" * (end - start)
        return marks

    def allows(self, text: str, swap: Swap) -> bool:
        return self.allows_pair(swap.word, swap.synonym) and not _echoes(text, swap)

    def allows_pair(self, word: str, synonym: str) -> bool:
        if self.language.key(word) == self.language.key(synonym):
            return False
        free = self.is_free(word) and self.is_free(synonym)
        return free and not opposed(word, synonym, self.language)

    def allows_place(self, text: str, start: int, end: int) -> bool:
        before, word, after = (
            text[max(0, start - 40) : start],
            text[start:end],
            text[end : end + 40],
        )
        return not (
            self._is_name(before, word, after, nearby(text, start, end))
            or self._is_unit(before, word)
            or re.search(r"\w[-'’]\Z", before)
            or re.match(r"[-'’]\w|\d", after)
        )

    def is_free(self, word: str) -> bool:
        key = self.language.key(word)
        spellings = {key, chinese.fold_script(word).lower()}
        if spellings & self.protect or key in self.names or any(map(str.isdigit, word)):
            return False
        if spellings & protected_words(self.language.code):
            return False
        if chinese.is_han(word):
            counted_or_named = chinese.part_of_speech(word).startswith(("m", "q", "nr", "ns", "nt"))
            negated = set(key.replace("非常", "")) & set(function_words.NEGATING_CHARACTERS)
            if (
                negated
                or chinese.is_particle(word)
                or (counted_or_named and _is_number_or_name(key))
            ):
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

    def _is_unit(self, before: str, word: str) -> bool:
        """Whatever stands right after a figure is counted by it: "5 tablets", "3 例"."""
        if chinese.is_han(word):
            return re.search(rf"[\d{function_words.CHINESE_NUMERALS}]\s*\Z", before) is not None
        return re.search(r"[\d%$€£°]\s*\Z", before) is not None


def _is_number_or_name(word: str) -> bool:
    # The segmenter's dictionary tags some adverbs as numbers, such as 十分 ("very").
    return word not in ("十分", "许多", "很多")


def _echoes(text: str, swap: Swap) -> bool:
    """A writer who uses both words side by side means two things by them."""
    around = f"{text[max(0, swap.start - 60) : swap.start]} {text[swap.end : swap.end + 60]}"
    if chinese.is_han(swap.synonym):
        return swap.synonym in around
    return (
        re.search(rf"(?<![^\W_]){re.escape(swap.synonym.casefold())}(?![^\W_])", around.casefold())
        is not None
    )
