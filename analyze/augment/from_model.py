"""`analyze augment --model`: replacements from a pretrained model.

Scoring a word takes several forward passes. So each row's most promising word is tried first, and
the search stops at a good replacement. A word's scores in earlier rows show how promising it is.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from analyze.augment.examples import ExampleSet, OriginalExample, Replacement
from analyze.augment.filters import ReplacementFilter
from analyze.augment.options import AugmentOptions
from analyze.augment.output import NOT_NEEDED
from analyze.errors import RanklensError
from analyze.examples.passages import EDITABLE
from analyze.models.substitutes import SURE
from analyze.models.substitutes.finder import Finder
from analyze.models.substitutes.slots import Slot
from analyze.progress import track
from analyze.synonyms.terms import compounds, find_words
from analyze.text.words import words_in_chunks
from reports.locale import Phrase, tr

_OTHER_SIDE = {"source": "target", "target": "source"}
_ROWS_AT_ONCE = 128
_CANDIDATES = 4
_TRIES = 4  # words, for each replacement that a row needs
# A word is skipped once this many tries have stayed below this fraction of the minimum score.
_PATIENCE, _HOPELESS = 3, 0.7
_REUSE_PENALTY = 0.02  # so that a few easy words are not replaced in every row
_CHOICE = 3  # for --rows N, this many times N rows are enough to choose from

_ALL_PROTECTED = tr(
    "they have only protected words: function words, names, numbers, negations, code or fixed "
    "phrases"
)
_NOT_LISTED = tr("none of their replaceable words is in the --synonyms list")
UNREADABLE = tr("the model's tokenizer does not know their words")
_LOW_SCORE = tr("no substitute reached the minimum score (--threshold)")


@dataclass(frozen=True, slots=True)
class _EditableWord:
    part: int
    key: str  # of the word, whatever its form
    slot: Slot


class _EditableWords:
    """Finds the words of each example that may be replaced."""

    def __init__(self, examples: Sequence[OriginalExample], options: AugmentOptions) -> None:
        self._roles = ("source",) if options.side == "source" else EDITABLE
        listed = [word for pair in options.pairs or () for word in pair]
        self._terms = (*options.terms, *compounds(listed))
        texts = sorted({p.text for e in examples for p in e.parts if p.role in self._roles})
        self.lexicon, phrases = find_words(texts, self._terms, options.language)
        language = self.lexicon.language
        self._partners: dict[str, tuple[str, ...]] = {}
        for word, other in (way for pair in options.pairs or () for way in (pair, pair[::-1])):
            self._partners[language.key(word)] = (
                *self._partners.get(language.key(word), ()),
                other,
            )
        # Half of "public health" has no synonym. What the user listed is meant, wherever it is.
        whole = () if options.pairs else phrases
        self.rules = ReplacementFilter(language, self.lexicon.names, options.protect, whole)
        words = filter(self.rules.allows_word, self.lexicon.usable["word"])
        if options.pairs:
            self._replaceable = {word for word in words if language.key(word) in self._partners}
        else:
            # A word that no dictionary has is a name, a typo, or a term that has no synonym.
            self._replaceable = {
                word
                for word in words
                if word in self._terms or language.knows(word) or not language.has_dictionary
            }

    def __call__(self, examples: Sequence[OriginalExample]) -> list[list[_EditableWord]]:
        language = self.rules.language
        parts = [
            (index, number, part)
            for index, example in enumerate(examples)
            for number, part in enumerate(example.parts)
            if part.role in self._roles
        ]
        texts = [part.text for *_, part in parts]
        protected = self.rules.protected_characters(texts)
        found: list[list[_EditableWord]] = [[] for _ in examples]
        words = pl.concat(words_in_chunks(texts, self._terms))
        for line, start, end, word in words["line", "char_start", "char_end", "word"].iter_rows():
            (index, number, part), text = parts[line], texts[line]
            if word in self._replaceable and self.rules.allows_position(
                text, protected[line], start, end
            ):
                key, source = (
                    language.key(word),
                    examples[index].text_of(_OTHER_SIDE.get(part.role)),
                )
                slot = Slot(text, start, end, language, source, self._partners.get(key))
                found[index].append(_EditableWord(number, key, slot))
        return found


class _ReplacementSearch:
    def __init__(self, finder: Finder, words: _EditableWords, options: AugmentOptions) -> None:
        self._finder, self._words, self._options = finder, words, options
        self._guesses: dict[str, float] = {}
        self._scores: dict[str, list[float]] = defaultdict(list)
        self.unchanged: Counter[Phrase] = Counter()

    def __call__(self, examples: Sequence[OriginalExample]) -> list[OriginalExample]:
        """The examples that can change, in their order, with their swaps."""
        options, order = self._options, list(range(len(examples)))
        copies = options.copies
        if options.rows:
            random.Random(options.seed).shuffle(order)
            copies = min(copies, math.ceil(options.rows / len(examples)))
        needed = copies * options.replacements
        found: dict[int, OriginalExample] = {}
        safe = 0
        for first in track(range(0, len(order), _ROWS_AT_ONCE), tr("scoring batches of rows")):
            if options.rows and safe >= _CHOICE * options.rows:
                self.unchanged[NOT_NEEDED] += len(order) - first
                break
            chunk = order[first : first + _ROWS_AT_ONCE]
            answers = self._search([examples[index] for index in chunk], needed)
            for index, swaps in zip(chunk, answers, strict=True):
                if swaps:
                    found[index] = replace(examples[index], swaps=tuple(swaps))
                    safe += _positions_reaching(swaps, options.min_score) > 0
        return [example for _, example in sorted(found.items())]

    def _search(self, examples: list[OriginalExample], needed: int) -> list[list[Replacement]]:
        waiting = self._words(examples)
        new = {w.key: w.slot for words in waiting for w in words if w.key not in self._guesses}
        self._guesses |= {key: self._finder.model.guess_score(slot) for key, slot in new.items()}
        swaps: list[list[Replacement]] = [[] for _ in examples]
        reasons = [self._reason(words) for words in waiting]
        good_enough = max(self._options.min_score, 0 if self._options.pairs else SURE)
        for _ in range(_TRIES * needed):
            asked = [
                (index, word)
                for index, words in enumerate(waiting)
                if _positions_reaching(swaps[index], good_enough) < needed
                and (word := self._take(words))
            ]
            if not asked:
                break
            answers = self._finder([word.slot for _, word in asked], _CANDIDATES, phrases=False)
            for (index, word), substitutes in zip(asked, answers, strict=True):
                slot = word.slot
                offered = (
                    Replacement(word.part, slot.start, slot.word, s.text, s.score)
                    for s in substitutes
                )
                allowed = [swap for swap in offered if self._words.rules.allows(slot.text, swap)]
                self._scores[word.key].append(allowed[0].score if allowed else 0.0)
                swaps[index] += [swap for swap in allowed if swap.score >= self._options.min_score]
        self.unchanged.update(reason for reason, own in zip(reasons, swaps, strict=True) if not own)
        return swaps

    def _reason(self, words: list[_EditableWord]) -> Phrase:
        """Why a row will have stayed as it is, if it does."""
        if not words:
            return _ALL_PROTECTED if self._options.pairs is None else _NOT_LISTED
        return _LOW_SCORE if any(self._finder.model.can_read(p.slot) for p in words) else UNREADABLE

    def _take(self, words: list[_EditableWord]) -> _EditableWord | None:
        """Remove and return the most promising word, and drop its other occurrences in the row."""
        best = max(words, key=lambda word: self._expected_score(word.key), default=None)
        if best is None or self._expected_score(best.key) == -math.inf:
            return None
        words[:] = [word for word in words if word.key != best.key]
        return best

    def _expected_score(self, key: str) -> float:
        scores = self._scores[key][-20:]
        hopeless = _HOPELESS * self._options.min_score
        if len(scores) >= _PATIENCE and max(scores) < hopeless and self._options.pairs is None:
            return -math.inf
        mean = (self._guesses[key] + sum(scores)) / (1 + len(scores))
        return mean - _REUSE_PENALTY * math.log1p(len(self._scores[key]))


def _positions_reaching(swaps: list[Replacement], score: float) -> int:
    return len({(swap.part, swap.start) for swap in swaps if swap.score >= score})


def replacements_from_model(
    finder: Finder, inputs: ExampleSet, options: AugmentOptions
) -> ExampleSet:
    """Find the examples that can change, each with the replacements that a model scored.

    Args:
        finder: The model.
        inputs: The examples, from a dump or a corpus.
        options: The command's options.
    """
    examples = inputs.examples
    paired = any(part.role == "source" for example in examples for part in example.parts)
    if not paired and options.side == "source":
        raise RanklensError(tr("--side source needs data with a source and a target"))
    words = _EditableWords(examples, options)
    language, search = words.rules.language, _ReplacementSearch(finder, words, options)
    return replace(
        inputs,
        examples=search(examples) if examples else [],
        warnings=inputs.warnings + finder.language_warnings(words.lexicon.common_words, language),
        unchanged=inputs.unchanged + search.unchanged,
        language=language,
    )
