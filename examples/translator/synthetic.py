"""A synthetic German to English corpus from a small grammar.

One German sentence has many English renderings: synonyms, contractions and word order vary.
It shows what a report looks like, and says nothing about quality on real text.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from examples.translator import lexicon
from examples.translator.data import Pair

T = TypeVar("T")

# (article, adjective ending) by gender, for a definite and an indefinite phrase.
_NOMINATIVE = {
    "der": (("der", "e"), ("ein", "er")),
    "die": (("die", "e"), ("eine", "e")),
    "das": (("das", "e"), ("ein", "es")),
}
_ACCUSATIVE = _NOMINATIVE | {"der": (("den", "en"), ("einen", "en"))}


@dataclass(frozen=True)
class _Text:
    de: str = ""
    en: str = ""


@dataclass(frozen=True)
class _Clause:
    """German keeps its verb apart, since main and subordinate clauses place it differently."""

    subject: str
    verb: str
    rest: str
    en: str

    @property
    def main(self) -> str:
        return f"{self.subject} {self.verb} {self.rest}"

    @property
    def subordinate(self) -> str:
        return f"{self.subject} {self.rest} {self.verb}"


def generate(count: int, seed: int = 0) -> list[Pair]:
    """`count` pairs with different sources."""
    grammar = _Grammar(seed)
    targets: dict[str, str] = {}
    while len(targets) < count:
        sentence = grammar.sentence()
        targets.setdefault(_tidy(sentence.de), _tidy(sentence.en))
    return [Pair(f"synthetic-{n}", *texts) for n, texts in enumerate(targets.items(), 1)]


def _tidy(sentence: str) -> str:
    text = " ".join(sentence.split()).replace(" ,", ",").replace(" .", ".")
    return text[0].upper() + text[1:]


@cache
def _entries(table: str) -> list[tuple[str, list[str]]]:
    entries = (entry.split(": ") for entry in " ".join(table.split()).split("; "))
    return [(german, english.split(", ")) for german, english in entries]


class _Grammar:
    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)

    def _chance(self, probability: float) -> bool:
        return self._rng.random() < probability

    def _zipf(self, items: Sequence[T]) -> T:
        return self._rng.choices(items, [1 / (rank + 2) for rank in range(len(items))])[0]

    def _word(self, table: str, probability: float = 1.0) -> _Text:
        if not self._chance(probability):
            return _Text()
        german, english = self._zipf(_entries(table))
        return _Text(german, self._zipf(english))

    def _noun_phrase(self, nouns: str, adjectives: str, *, subject: bool, definite: bool) -> _Text:
        noun, adjective = self._word(nouns), self._word(adjectives, 0.4)
        gender, name = noun.de.split()
        article, ending = (_NOMINATIVE if subject else _ACCUSATIVE)[gender][not definite]
        english = f"{adjective.en} {noun.en}".strip()
        indefinite = "an" if english.startswith((*"aeiou", "honest")) else "a"
        return _Text(
            f"{article} {adjective.de and adjective.de + ending} {name}",
            f"{'the' if definite else indefinite} {english}",
        )

    def _person(self) -> _Text:
        if self._chance(0.15):
            return self._rng.choice([_Text("er", "he"), _Text("sie", "she")])
        if self._chance(0.25):
            name = self._zipf(lexicon.NAMES.split(", "))
            return _Text(name, name)
        return self._noun_phrase(
            lexicon.PEOPLE, lexicon.CHARACTERS, subject=True, definite=self._chance(0.75)
        )

    def _action(self, definite: bool) -> tuple[_Text, _Text, _Text]:
        """A verb in the past and in the infinitive, and an object that suits it."""
        nouns, adjectives, verbs = self._zipf(lexicon.TOPICS)
        verb = self._word(verbs)
        past, base = map(_Text, verb.de.split("/"), verb.en.split("/"))
        return past, base, self._noun_phrase(nouns, adjectives, subject=False, definite=definite)

    def _clause(self) -> _Clause:
        who, kind = self._person(), self._rng.random()
        if kind < 0.2:
            degree, mood = self._word(lexicon.DEGREES, 0.5), self._word(lexicon.MOODS)
            english = f"{who.en} was {degree.en} {mood.en}"
            return _Clause(who.de, "war", f"{degree.de} {mood.de}", english)
        past, base, what = self._action(definite=kind < 0.7)
        if kind < 0.32:
            did_not = self._zipf(["didn't", "did not"])
            english = f"{who.en} {did_not} {base.en} {what.en}"
            return _Clause(who.de, past.de, f"{what.de} nicht", english)
        if kind < 0.5:
            modal = self._word(lexicon.MODALS)
            english = f"{who.en} {modal.en} {base.en} {what.en}"
            return _Clause(who.de, modal.de, f"{what.de} {base.de}", english)
        how = self._word(lexicon.ADVERBS, 0.35)
        english = f"{who.en} {how.en} {past.en} {what.en}"
        return _Clause(who.de, past.de, f"{how.de} {what.de}", english)

    def sentence(self) -> _Text:
        clause, kind = self._clause(), self._rng.random()
        if kind < 0.08:
            who, (past, base, what) = self._person(), self._action(definite=True)
            asking = self._word("warum: why; wann: when; wo: where")
            return _Text(
                f"{asking.de} {past.de} {who.de} {what.de}?",
                f"{asking.en} did {who.en} {base.en} {what.en}?",
            )
        if kind < 0.22:
            who, said = self._person(), self._word(lexicon.REPORTS)
            return _Text(
                f"{who.de} {said.de}, dass {clause.subordinate}.",
                f"{who.en} {said.en} {self._zipf(['that', ''])} {clause.en}.",
            )
        if kind < 0.4:
            link, other = self._word(lexicon.LINKS), self._clause()
            english = f"{clause.en} {link.en} {other.en}."
            return _Text(f"{clause.main}, {link.de} {other.subordinate}.", english)
        if kind < 0.68:
            when = self._word(lexicon.TIMES)
            english = self._zipf([f"{when.en}, {clause.en}.", f"{clause.en} {when.en}."])
            return _Text(f"{when.de} {clause.verb} {clause.subject} {clause.rest}.", english)
        return _Text(f"{clause.main}.", f"{clause.en}.")
