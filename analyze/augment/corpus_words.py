"""What the corpus shows about its words: which are terms or names, and their neighbours."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
import polars as pl

from analyze.scan import sum_by
from analyze.synonyms.lexicon import build_lexicon, count_forms
from analyze.text import chinese
from analyze.text.terms import index_terms, is_abbreviation, is_field_word

Span = tuple[int, int]  # in characters


class CorpusWords:
    """The words of the texts to edit.

    Args:
        texts: The distinct texts.
        terms: The user's terms.
        language: A language code, or None to detect it.
    """

    def __init__(self, texts: Sequence[str], terms: Sequence[str], language: str | None) -> None:
        index = index_terms(texts, terms, language)
        self.language, words = index.language, index.words
        forms = sum_by(count_forms(words.with_columns(term=False)), "word", "term")
        self.lexicon = build_lexicon(forms, (), self.language, ())
        self.spellings = Counter(dict(forms["word", "count"].iter_rows()))
        self._lines = {text: line for line, text in enumerate(texts)}
        self._field_words = {self.key(word) for word in words.filter("field")["word"].unique()}
        self._field_words |= set(map(self.key, terms))
        listed = index.occurrences.join(index.terms.filter("listed"), on="term", how="semi")
        tables = {"words": words, "terms": index.field_spans(), "listed": listed.sort("line")}
        self._spans = {
            name: (table["line"].to_numpy(), table["start", "end"].to_numpy())
            for name, table in tables.items()
        }
        keys = {word: self.key(word) for word in self.spellings}
        key = pl.col("word").replace_strict(keys, return_dtype=pl.String)
        self._neighbours = words.select(
            key=key,
            left=pl.when("joined").then(key.shift()),
            right=pl.when(pl.col("joined").shift(-1)).then(key.shift(-1)),
        ).sort("key")
        self.neighbours = cache(self._count_neighbours)
        self.has = cache(self._has)

    def words(self, text: str) -> list[Span]:
        """The words of one of the texts. A hyphen separates two words."""
        return self._spans_of("words", text)

    def terms(self, text: str) -> list[Span]:
        """The field's terms in one of the texts, the user's included. They may overlap."""
        return self._spans_of("terms", text)

    def listed_terms(self, text: str) -> list[Span]:
        """The user's terms in one of the texts."""
        return self._spans_of("listed", text)

    def is_common(self, word: str) -> bool:
        """Whether `word` is one word, and is frequent in everyday language."""
        return word.isalpha() and not (is_abbreviation(word) or is_field_word(word, self.language))

    def is_everyday(self, word: str) -> bool:
        """Whether `word` is common, and is not a term of this corpus either."""
        return self.is_common(word) and self.key(word) not in self._field_words

    def key(self, word: str) -> str:
        """The key under which `neighbours` counts a word."""
        # English forms share their neighbours. Elsewhere a form's neighbours agree with it.
        if self.language.code == "en":
            return "a" if word.lower() == "an" else self.language.key(word.lower())
        return chinese.fold_script(word).casefold()

    def _count_neighbours(self, key: str, side: str) -> Counter[str | None]:
        """How often each word is on the "left" or "right" of `key`. Punctuation counts as None."""
        keys = self._neighbours["key"]
        first, last = keys.search_sorted(key, "left"), keys.search_sorted(key, "right")
        return Counter(self._neighbours[side][first:last])

    def _has(self, phrase: str) -> bool:
        """Whether a text has `phrase` after a space, with exactly these capitals."""
        return any(f" {phrase}" in text for text in self._lines)

    def _spans_of(self, name: str, text: str) -> list[Span]:
        (lines, spans), line = self._spans[name], self._lines[text]
        first, last = np.searchsorted(lines, np.array([line, line + 1], lines.dtype))
        return [(start, end) for start, end in spans[first:last].tolist()]
