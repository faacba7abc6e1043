"""A field's terms, as its texts use them."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from analyze.synonyms.company import count_company, told_apart
from analyze.synonyms.survey import compounds, occurrences, survey
from analyze.text import chinese
from analyze.text.words import term_spans

_USES_KEPT = 3


class Text(NamedTuple):
    example_id: str
    text: str
    source: str | None = None


class Use(NamedTuple):
    line: int
    start: int
    end: int


@dataclass
class Term:
    """`uses` are a few of its `count`, drawn at random. One that only the user knows has none."""

    shown: str
    count: int = 0
    uses: list[Use] = field(default_factory=list)


class Field:
    """`terms`, by key and commonest first: the `listed` ones, set phrases, and content words."""

    def __init__(
        self,
        texts: Sequence[Text],
        listed: Sequence[str],
        language: str | None,
        known: Sequence[str] = (),
    ) -> None:
        """`known` are terms too, even if the texts lack them. They match inflected words."""
        listed = (*listed, *compounds(known))
        self.texts = list({text.text: text for text in reversed(texts)}.values())[::-1]
        plain = [text.text for text in self.texts]
        found = survey(plain, listed, language)
        self.lexicon, self.language = found.lexicon, found.lexicon.language
        entries, forms = self.lexicon.entries, self.lexicon.forms
        owners = entries[forms["entry"]].with_columns(word=forms["word"]).filter("usable")
        shown = dict(owners.select("word", "shown").iter_rows())
        self._terms: dict[str, Term] = {self.key(term): Term(term) for term in (*known, *listed)}
        self._random = random.Random(0)
        # Each term's text, and its first and last word's number.
        self._places: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        starts, ends = {}, {}
        for number, (line, start, end, word) in enumerate(occurrences(plain, listed)):
            starts[line, start] = ends[line, end] = number
            if word in shown and not chinese.is_particle(word):
                self._add(shown[word], Use(line, start, end), number, number)
        for line, start, end in term_spans(plain, list(found.phrases), overlapping=True):
            first, last = starts.get((line, start)), ends.get((line, end))
            if first is not None and last is not None and first < last:
                self._add(
                    chinese.fold_script(plain[line][start:end]).lower(),
                    Use(line, start, end),
                    first,
                    last,
                )
        self.terms = dict(sorted(self._terms.items(), key=lambda item: -item[1].count))

    def key(self, term: str) -> str:
        """The same for all forms of a word or phrase."""
        return " ".join(map(self.language.key, term.split()))

    def _add(self, shown: str, use: Use, first: int, last: int) -> None:
        key = self.key(shown)
        term = self._terms.setdefault(key, Term(shown))
        term.count += 1
        self._places[key].append((use.line, first, last))
        # Reservoir sampling.
        if len(term.uses) < _USES_KEPT:
            term.uses.append(use)
        elif (at := self._random.randrange(term.count)) < _USES_KEPT:
            term.uses[at] = use

    def told_apart(self, pairs: Sequence[tuple[str, str]]) -> list[bool]:
        """For each two keys, whether the text uses them for two things."""
        numbers = {key: n for n, key in enumerate(dict.fromkeys([*self.terms, *sum(pairs, ())]))}
        # A phrase has no neighbours here: it is a whole term already.
        words = [
            (line, first if first == last else None, numbers[key])
            for key, places in self._places.items()
            for line, first, last in places
        ]
        schema = dict.fromkeys(("line", "place", "entry"), pl.Int64)
        numbered = [(numbers[a], numbers[b]) for a, b in pairs]
        table = pl.DataFrame(numbered, dict.fromkeys("ab", pl.Int64), orient="row")
        company = count_company(pl.DataFrame(words, schema, orient="row"), table, len(self.texts))
        return told_apart(table, company).to_list()
