"""The phrases of a corpus that an abbreviation could stand for, going by their first letters."""

from collections import defaultdict
from functools import cached_property

import numpy as np
import polars as pl

from analyze.synonyms.abbreviations import is_short_form
from analyze.text import chinese
from analyze.text.terms import TermIndex

_RECENT = 5  # rows for which a name stays the subject of the text


class Initials:
    """The field's phrases whose initials also occur as an abbreviation.

    Args:
        index: The terms of the corpus.

    Attributes:
        phrases: For each abbreviation, the keys of those phrases, the commonest first.
    """

    def __init__(self, index: TermIndex) -> None:
        rare, keys = index.rare_words(), set(index.terms["key"])
        self.phrases: dict[str, list[str]] = defaultdict(list)
        for key in index.terms.filter("whole")["key"]:
            words = [word for word in key.split() if word != "of"]
            short = "".join(word[0] for word in words).upper()
            if len(words) < 2 or short not in keys or not is_short_form(short):
                continue
            if not rare.isdisjoint(words) and not any(map(is_short_form, words)):
                self.phrases[short].append(key)
        self._index = index

    def undefined_meanings(self, short: str, defined: str) -> list[str]:
        """The phrases that `short` follows closely, where the name `defined` for it is not near."""
        # Beside a Chinese name, a phrase with those initials is that name in English.
        if short not in self.phrases or chinese.has_han(defined):
            return []
        uses = self._lines_of(short)
        uses = uses[~self._follows(uses, defined)]
        return [phrase for phrase in self.phrases[short] if self._follows(uses, phrase).any()]

    def _follows(self, lines: np.ndarray, key: str) -> np.ndarray:
        """For each of `lines`, whether the term `key` is in it or shortly before it."""
        own = self._lines_of(key)
        return np.searchsorted(own, lines, "right") > np.searchsorted(own, lines - _RECENT)

    @cached_property
    def _lines(self) -> pl.DataFrame:
        """The lines of each term, by key. A corpus that defines no abbreviation needs none."""
        lines = self._index.occurrences.group_by("term").agg(pl.col("line").sort())
        return lines.join(self._index.terms["term", "key"], on="term").sort("key")

    def _lines_of(self, key: str) -> np.ndarray:
        keys = self._lines["key"]
        found = self._lines["line"][keys.search_sorted(key) : keys.search_sorted(key, "right")]
        return np.array(found[0] if len(found) else [], np.int64)
