"""Gather the evidence for the pairs of one language, from every source that is at hand."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

import polars as pl

from analyze.synonyms import contrasts
from analyze.synonyms.abbreviations import is_short_form
from analyze.synonyms.definitions import find_definitions
from analyze.synonyms.evidence import Evidence, Pair, Place, Term, pair_of
from analyze.synonyms.initials import Initials
from analyze.synonyms.lists import count_shared_rows
from analyze.synonyms.mine import Thesaurus, field_words
from analyze.synonyms.translations import Translations
from analyze.synonyms.vectors import Encode, Vectors
from analyze.text import chinese
from analyze.text.language import UNKNOWN, Language
from analyze.text.terms import TermIndex, term_key

_PHRASES_PER_INITIALS = 3
_PIECE = 3  # letters


def keys_of(term: str, language: Language) -> tuple[str, str]:
    """The key of `term` if it is in dictionary form already, and its key if it is inflected."""
    return term_key(term, Language(UNKNOWN)), term_key(term, language)


class Candidates:
    """The pairs that some evidence suggests. It starts with those that the text defines.

    Args:
        index: The terms of the corpus. It has no texts if there is only a dump.
        focus: If given, only pairs with one of these keys are kept.
    """

    def __init__(self, index: TermIndex, focus: Collection[str] | None) -> None:
        self.index, self.language, self._focus = index, index.language, focus
        self.pairs: dict[Pair, Evidence] = {}
        first = index.occurrences.unique("term", keep="first").sort("term")
        rows = index.terms["key", "text", "count", "field", "whole", "size"].iter_rows()
        places = map(Place._make, first["line", "start", "end"].iter_rows())
        self.terms = {row[0]: Term._make((*row, at)) for row, at in zip(rows, places, strict=True)}
        self._initials = Initials(index)
        self.long_forms = self._add_definitions()
        self._add_initials()

    def add_top_k(self, mined: Thesaurus) -> None:
        """Add the pairs of a dump."""
        pairs, field = mined.pairs, field_words(mined.pairs, mined.lexicon, mined.repeats)
        words = {*pairs["word"], *pairs["synonym"]}
        options = {word: keys_of(word, self.language) for word in words}
        key_of = {word: next(filter(self.terms.get, own), own[0]) for word, own in options.items()}
        for row in pairs.iter_rows(named=True):
            keys = key_of[row["word"]], key_of[row["synonym"]]
            for key, name in zip(keys, ("word", "synonym"), strict=True):
                term = Term(key, row[name], row[f"{name}_count"], row[name] in field)
                self.terms.setdefault(key, term)
            if (evidence := self._evidence(*keys)) and not evidence.top_k:
                evidence.top_k = row

    def complete(
        self, translations: Translations | None, encode: Encode | None
    ) -> Iterator[Evidence]:
        """Add the pairs that translations and vectors suggest, then yield each pair's evidence."""
        for pair in translations.pairs() if translations else ():
            if self._may_pair(*pair):
                self._evidence(*pair)
        if encode:
            self._add_vectors(Vectors(encode, self.index))
        parts = {pair: pair_of(*contrasts.differing_parts(*pair)) for pair in self.pairs}
        shared_rows = count_shared_rows(self.index, {*parts, *parts.values()})
        for pair, evidence in self.pairs.items():
            evidence.together, lists = shared_rows.get(pair, (0, 0))
            evidence.listed_together = lists or shared_rows.get(parts[pair], (0, 0))[1]
            if translations:
                evidence.has_translations = True
                evidence.translation = translations.shared(*pair)
                evidence.translated_apart = not evidence.translation and (
                    translations.differ(*pair) or translations.differ(*parts[pair])
                )
            yield evidence

    def _evidence(self, key: str, other: str) -> Evidence | None:
        """The pair's evidence, which is empty at first. None if the pair is not wanted."""
        if key == other or not (self._focus is None or key in self._focus or other in self._focus):
            return None
        a, b = pair_of(key, other)
        return self.pairs.setdefault((a, b), Evidence(self.terms[a], self.terms[b]))

    def _may_pair(self, key: str, other: str) -> bool:
        return not (
            contrasts.contains(key, other)
            or contrasts.are_forms(key, other, self.language)
            or contrasts.conflicts(key, other, self.language)
        )

    def _may_be_neighbours(self, key: str, other: str) -> bool:
        """An encoder puts rare words close if they only begin alike: "neoplasm", "neoantigen"."""
        if not self._may_pair(key, other) or contrasts.differ_in_kind(key, other, self.language):
            return False
        begin_alike = key[:_PIECE] == other[:_PIECE] and key[-_PIECE:] != other[-_PIECE:]
        return not (begin_alike and (key + other).isascii() and " " not in key + other)

    def _add_definitions(self) -> dict[str, str]:
        """Returns the key of the long form of each abbreviation that has a clear one."""
        meanings: dict[str, Counter[str]] = defaultdict(Counter)
        for definition in find_definitions(self.index):
            keys = [self._term_at(Place(definition.line, *span)) for span in definition[1:3]]
            if evidence := self._evidence(*keys):
                evidence.definitions.append(definition)
            if definition.kind != "gloss" and definition.exact:
                meanings[keys[1]][keys[0]] += 1
        long_forms: dict[str, str] = {}
        for short, own in meanings.items():
            usual = own.most_common(1)[0][0]
            names = (*own, *self._initials.undefined_meanings(short, usual))
            # "chronic myeloid leukemia" and "chronic myelogenous leukemia" are one meaning.
            if all(_overlap(usual, other) > 0.5 for other in names):
                long_forms |= {short: usual} if is_short_form(short) else {}
                continue
            for evidence in filter(None, (self.pairs.get(pair_of(short, long)) for long in own)):
                evidence.ambiguous = True
        return long_forms

    def _term_at(self, place: Place) -> str:
        """The key of a defined name. The index lacks it if it is long or has function words."""
        text = " ".join(self.index.texts[place.line][place.start : place.end].split())
        key = term_key(text, self.language)
        term = self.terms.get(key, Term(key, text.replace(" 's", "'s"), 1, True, place=place))
        self.terms[key] = term._replace(whole=True)
        return key

    def _add_initials(self) -> None:
        """Pair each abbreviation with the commonest field phrases that have its initials."""
        for short, phrases in sorted(self._initials.phrases.items()):
            repeated = [key for key in phrases if self.terms[key].uses > 1]
            for long in repeated[:_PHRASES_PER_INITIALS]:
                if evidence := self._evidence(short, long):
                    evidence.initials = not evidence.definitions

    def _add_vectors(self, vectors: Vectors) -> None:
        # A phrase that occurs once is mostly no term, so it is only ever a partner.
        searched = self.index.terms.filter(
            pl.col("listed") | pl.col("whole") & ((pl.col("count") > 1) | (pl.col("size") == 1))
        )["key"]
        keys = [key for key in searched if self._focus is None or key in self._focus]
        suggested = set(self.pairs)
        for pair in vectors.neighbours(keys, self._may_be_neighbours):
            self._evidence(*pair)
        vectors.add({key: self.terms[key].text for pair in self.pairs for key in pair})
        # Siblings share their head, which makes their vectors close: "lung cancer", "skin cancer".
        parts = {pair: contrasts.differing_parts(*pair) for pair in self.pairs}
        parts = {pair: own for pair, own in parts.items() if all(own) and own != pair}
        # Embedding is slow, so a pair that only vectors suggest gets no new phrase.
        wanted = ((pair, part) for pair, own in parts.items() for part in own)
        vectors.add({part: part for pair, part in wanted if pair in suggested or _is_word(part)})
        for pair, evidence in self.pairs.items():
            evidence.similarity = vectors.cosine(*pair)
            evidence.part_similarity = vectors.cosine(*parts[pair]) if pair in parts else None


def _is_word(key: str) -> bool:
    return len(key) < 3 if chinese.is_han(key) else " " not in key


def _overlap(key: str, other: str) -> float:
    """The fraction of the shorter term's words, or Chinese characters, that the other has."""
    ours, theirs = (set(own.split() if own.isascii() else own) for own in (key, other))
    return len(ours & theirs) / min(len(ours), len(theirs))
