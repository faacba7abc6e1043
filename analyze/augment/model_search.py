"""Candidates from a masked model or a translation model.

Scoring a word takes several forward passes. So each row's most promising word is tried first, and
the search stops at a good candidate. A word's scores in earlier rows show how promising it is.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from analyze.augment.examples import Replacement
from analyze.augment.gates import Gates
from analyze.augment.texts import EditableText
from analyze.models.substitutes.slots import Slot

if TYPE_CHECKING:
    from analyze.models.substitutes.finder import Finder

Word = tuple[EditableText, Slot]
Offer = tuple[EditableText, Replacement]

_CANDIDATES = 4  # for one word
# A word is skipped once this many tries have stayed below this fraction of the minimum score.
_PATIENCE, _HOPELESS = 3, 0.7
_REUSE_PENALTY = 0.02  # so that a few easy words are not replaced in every row
# With the word masked, a substitute may be this much less likely than the word, in nats. Below
# that it is ungrammatical there, or breaks a fixed phrase.
_LEAST_FIT = -4.5


class ModelSearch:
    """Asks a model for substitutes.

    Args:
        finder: The model.
        gates: The rules that its candidates must pass.
        min_score: The minimum score of a candidate.
    """

    def __init__(self, finder: "Finder", gates: Gates, min_score: float) -> None:
        self._finder, self._gates, self._min_score = finder, gates, min_score
        self._guesses: dict[str, float] = {}
        self._scores: dict[str, list[float]] = defaultdict(list)

    def words_of(self, texts: Sequence[EditableText]) -> list[Word]:
        """The words of a row that the model may replace."""
        return [
            (text, text.slot(*span))
            for text in texts
            for span in text.words
            if self._gates.allows_word(text, *span)
        ]

    def can_read(self, words: Sequence[Word]) -> bool:
        """Whether the model's tokenizer knows any of `words`."""
        return any(self._finder.model.can_read(slot) for _, slot in words)

    def try_next(self, rows: Sequence[list[Word]]) -> list[list[Offer]]:
        """Remove the most promising word of each row, and return its candidates, best first."""
        taken = {row: word for row, words in enumerate(rows) if (word := self._take(words))}
        answers = self._finder([slot for _, slot in taken.values()], _CANDIDATES, phrases=False)
        found = []
        for (row, (text, slot)), substitutes in zip(taken.items(), answers, strict=True):
            swaps = (
                Replacement(text.part, slot.start, slot.word, s.text, s.score) for s in substitutes
            )
            allowed = [swap for swap in swaps if self._gates.allows(text, swap, scored=True)]
            self._scores[_key(slot)].append(allowed[0].score if allowed else 0.0)
            found += [(row, swap) for swap in allowed if swap.score >= self._min_score]
        fits = self._finder.model.fit([(taken[row][1], swap.synonym) for row, swap in found])
        offers: list[list[Offer]] = [[] for _ in rows]
        for (row, swap), fit in zip(found, fits, strict=True):
            if fit >= _LEAST_FIT:
                offers[row].append((taken[row][0], swap))
        return offers

    def score(self, rows: Sequence[list[Offer]]) -> list[list[Offer]]:
        """Those of a thesaurus's candidates that fit their sentence, with the model's scores."""
        slots = [text.slot(s.start, s.end, (s.synonym,)) for row in rows for text, s in row]
        answers = iter(self._finder(slots, 1, phrases=False))
        return [
            [
                (text, replace(swap, score=best.score))
                for text, swap in row
                for best in next(answers)
                if best.score >= self._min_score
            ]
            for row in rows
        ]

    def _take(self, words: list[Word]) -> Word | None:
        """Remove and return the most promising word, and drop its other occurrences in the row."""
        best = max(words, key=lambda word: self._expected_score(word[1]), default=None)
        if best is None or self._expected_score(best[1]) == -math.inf:
            words.clear()
            return None
        words[:] = [word for word in words if _key(word[1]) != _key(best[1])]
        return best

    def _expected_score(self, slot: Slot) -> float:
        key = _key(slot)
        if key not in self._guesses:
            self._guesses[key] = self._finder.model.guess_score(slot)
        scores = self._scores[key][-20:]
        if len(scores) >= _PATIENCE and max(scores) < _HOPELESS * self._min_score:
            return -math.inf
        mean = (self._guesses[key] + sum(scores)) / (1 + len(scores))
        return mean - _REUSE_PENALTY * math.log1p(len(self._scores[key]))


def _key(slot: Slot) -> str:
    return slot.language.key(slot.word)
