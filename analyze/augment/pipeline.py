"""Find each example's replacements: first the candidates, then the gates.

Candidates come from a thesaurus, from the top-k lists of a dump, or from a model. All of them pass
the same `Gates`. An everyday word then passes the `MeaningCheck`, unless the user listed its pair.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from analyze.augment.corpus_words import CorpusWords
from analyze.augment.examples import ExampleSet, Replacement
from analyze.augment.gates import Gates
from analyze.augment.meaning import MeaningCheck
from analyze.augment.model_search import ModelSearch, Offer, Word
from analyze.augment.options import AugmentOptions
from analyze.augment.texts import EditableText, editable_texts
from analyze.augment.thesaurus import ThesaurusCandidates
from analyze.models.substitutes import SURE
from analyze.progress import working
from analyze.text import grammar
from reports.locale import Phrase, tr

if TYPE_CHECKING:
    from analyze.models.substitutes.finder import Finder

_ROWS_AT_ONCE = 32
# For each replacement that a row needs: the words that the model is asked about, and the
# candidates that the entailment model reads.
_WORDS_TRIED, _CANDIDATES_CHECKED = 8, 3
_CHOICE = 2  # for --rows N, this many times N rows are enough to choose from

NOT_NEEDED = tr("--rows was reached without them")
UNREADABLE = tr("the model's tokenizer does not know their words")
_NOT_REACHED = tr("the run was stopped before they were reached")
_ASKED_FOR = tr("their task depends on the exact words")
_NO_SYNONYM = tr("they have no word with a usable synonym. --model finds more")
_NOT_LISTED = tr("none of their replaceable words is in the --synonyms list")
_ALL_PROTECTED = tr(
    "they have only protected words: terms, names, numbers, function words, code or words of the "
    "prompt"
)
_LOW_SCORE = tr("no substitute reached the minimum score (--threshold)")
_MEANING_CHANGED = tr("the entailment model rejected every replacement")
_NOT_CHECKED = tr("their replacements need the entailment model")


@dataclass
class _Row:
    """An example while its everyday words are tried."""

    index: int
    offers: list[Offer]  # the candidates that have passed the gates
    words: list[Word] = field(default_factory=list)  # those that the model was not yet asked about
    tried: int = 0
    checked: int = 0


class Pipeline:
    """Finds the replacements of a set of examples. `result` is valid at any time during `run`.

    Args:
        inputs: The examples, and the thesaurus.
        options: The command's options.
        check: The entailment model.
        finder: The model of --model, if there is one.
    """

    def __init__(
        self,
        inputs: ExampleSet,
        options: AugmentOptions,
        check: MeaningCheck,
        finder: "Finder | None" = None,
    ) -> None:
        self._inputs, self._options, self._check = inputs, options, check
        texts = {p.text for e in inputs.examples for p in e.parts if p.role in options.roles}
        with working(tr("finding the terms of the corpus")):
            self.corpus = CorpusWords(sorted(texts), options.terms, options.language)
        self._gates = Gates(self.corpus, options)
        self._thesaurus = ThesaurusCandidates(inputs.pairs, self.corpus)
        min_score = options.min_score(self.corpus.language.code)
        self._search = ModelSearch(finder, self._gates, min_score) if finder else None
        self._accepted: dict[int, list[Replacement]] = defaultdict(list)
        self._reasons: dict[int, Phrase] = {}
        copies = options.copies
        if options.rows:
            copies = min(copies, math.ceil(_CHOICE * options.rows / max(1, len(inputs.examples))))
        self._needed = copies * options.replacements

    def run(self) -> Iterator[None]:
        """Do the work. It yields after every few rows, so that the caller can save them."""
        order = list(range(len(self._inputs.examples)))
        wanted = self._options.rows or math.inf
        if self._options.rows:
            random.Random(self._options.seed).shuffle(order)
        # Terms go first, over all rows: they are the most useful, and need no model.
        for chunk in _chunks(order, tr("replacing terms")):
            for index in chunk:
                self._accepted[index] += [s for _, s in self._from_thesaurus(index, terms=True)]
            yield
        possible = self._count_rows(order)
        enough = wanted if possible >= wanted else _CHOICE * wanted
        for chunk in _chunks(list(filter(self._lacking, order)), tr("replacing everyday words")):
            if possible >= enough:
                self._reasons |= dict.fromkeys(chunk, NOT_NEEDED)
                continue
            possible -= self._count_rows(chunk)
            self._replace_words(chunk)
            possible += self._count_rows(chunk)
            yield

    def result(self) -> ExampleSet:
        """The examples that can change so far, in their order, each with its replacements."""
        examples, unchanged = [], Counter(self._inputs.unchanged)
        for index, example in enumerate(self._inputs.examples):
            if swaps := self._accepted.get(index):
                examples.append(replace(example, swaps=tuple(swaps)))
            else:
                unchanged[self._reasons.get(index, _NOT_REACHED)] += 1
        language = self.corpus.language
        return replace(self._inputs, examples=examples, unchanged=unchanged, language=language)

    def _texts(self, index: int) -> Sequence[EditableText]:
        return editable_texts(self._inputs.examples[index], self.corpus, self._options)

    def _count_rows(self, indexes: Sequence[int]) -> int:
        """How many new rows the replacements of these examples can give, at least."""
        copies, each = self._options.copies, self._options.replacements
        return sum(min(copies, math.ceil(len(self._accepted[i]) / each)) for i in indexes)

    def _lacking(self, index: int) -> bool:
        return len({(swap.part, swap.start) for swap in self._accepted[index]}) < self._needed

    def _from_thesaurus(self, index: int, terms: bool) -> list[Offer]:
        scored = self._search is not None
        return [
            (text, swap)
            for text in self._texts(index)
            for swap in self._thesaurus(text)
            if (swap.kind == "term") == terms and self._gates.allows(text, swap, scored)
        ]

    def _from_dump(self, index: int) -> list[Offer]:
        offers: dict[tuple[int, int, str], Offer] = {}
        for text in self._texts(index):
            own = (swap for swap in text.example.swaps if swap.part == text.part)
            for found in sorted(own, key=lambda swap: swap.probability or 0):
                nearby = grammar.nearby(text.text, found.start, found.end)
                synonym = grammar.spell_like(
                    found.synonym, found.word, nearby, self.corpus.language
                )
                if self._gates.allows(text, swap := replace(found, synonym=synonym)):
                    offers[swap.part, swap.start, synonym] = text, swap
        return list(offers.values())

    def _candidates(self, chunk: Sequence[int]) -> list[_Row]:
        """The rows, with their candidates. A dump or a model says where a listed pair fits."""
        if self._inputs.has_top_k:
            return [_Row(index, self._from_dump(index)) for index in chunk]
        offers = [self._from_thesaurus(index, terms=False) for index in chunk]
        rows = list(map(_Row, chunk, self._search.score(offers) if self._search else offers))
        if self._search and self._options.pairs is None:
            for row in rows:
                row.words = self._search.words_of(self._texts(row.index))
        return rows

    def _replace_words(self, chunk: Sequence[int]) -> None:
        """Find replacements of everyday words in these rows."""
        rows = self._candidates(chunk)
        for row in rows:
            self._reasons[row.index] = self._reason(row)
            self._accepted[row.index] += [
                swap for _, swap in row.offers if not swap.needs_entailment
            ]
            row.offers = [offer for offer in row.offers if offer[1].needs_entailment]
        while rows := [row for row in rows if self._is_open(row)]:
            if self._check.model is None:
                self._reasons |= {row.index: _NOT_CHECKED for row in rows}
                break
            self._ask_model(rows)
            best = [(row, self._take_best(row)) for row in rows if row.offers]
            for (row, (_, swap)), kept in zip(best, self._check([o for _, o in best]), strict=True):
                self._reasons[row.index] = _MEANING_CHANGED
                self._accepted[row.index] += [swap] if kept else []

    def _is_open(self, row: _Row) -> bool:
        has_more = bool(row.offers or self._has_words(row))
        return (
            has_more
            and self._lacking(row.index)
            and row.checked < _CANDIDATES_CHECKED * self._needed
        )

    def _has_words(self, row: _Row) -> bool:
        return bool(row.words) and row.tried < _WORDS_TRIED * self._needed

    def _ask_model(self, rows: list[_Row]) -> None:
        """Try words until each row has a candidate that is very likely right."""
        while self._search and (
            rows := [
                row
                for row in rows
                if self._has_words(row) and all(swap.score < SURE for _, swap in row.offers)
            ]
        ):
            for row, offers in zip(
                rows, self._search.try_next([r.words for r in rows]), strict=True
            ):
                row.offers += offers
                row.tried += 1

    @staticmethod
    def _take_best(row: _Row) -> Offer:
        row.checked += 1
        row.offers.sort(key=lambda offer: offer[1].score * (offer[1].probability or 1))
        return row.offers.pop()

    def _reason(self, row: _Row) -> Phrase:
        """Why a row will have stayed as it is, if no candidate reaches the entailment model."""
        if (texts := self._texts(row.index)) and all(text.is_asked_for for text in texts):
            return _ASKED_FOR
        if self._options.pairs is not None:
            return _NOT_LISTED
        if not self._search:
            return _NO_SYNONYM
        if not row.words:
            return _ALL_PROTECTED
        return _LOW_SCORE if self._search.can_read(row.words) else UNREADABLE


def _chunks(rows: Sequence[int], label: Phrase) -> Iterator[Sequence[int]]:
    with working(label, len(rows)) as advance:
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            yield (chunk := rows[first : first + _ROWS_AT_ONCE])
            advance(len(chunk))
