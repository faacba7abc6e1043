"""`analyze synonyms --model`: synonyms from a pretrained model.

Terms with similar mean embeddings are paired. The model then scores each in the other's sentences.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from analyze.models.substitutes import SAFE, SURE
from analyze.models.substitutes.finder import Finder
from analyze.models.substitutes.masked import MaskedModel
from analyze.models.substitutes.queries import unit
from analyze.models.substitutes.slots import Slot, Substitute
from analyze.progress import track
from analyze.synonyms.terms import Span, Term, TermIndex
from analyze.synonyms.trust import Trust
from analyze.text import chinese
from analyze.text.function_words import protected_words
from analyze.text.relations import can_be_synonyms, relation, word_keys
from reports.locale import join_list, tr

_TERMS_PER_PAIR = 6  # so many terms are read for each pair that may be tried
_NEIGHBOURS = 5
_TRIED_IN, _OFFERS = 2, 4  # sentences of each term; substitutes that the model may offer for one
_SHOWN = 10  # words, or Chinese characters, on either side of an example
_AT_ONCE = 256
_EXAMPLE = ("example_id", "before", "word", "after", "candidate")
_SCHEMA: dict[str, Any] = {
    "word": pl.String, "synonym": pl.String, "score": pl.Float64, "support": pl.Int64,
    "trusted": pl.Boolean, "same_source": pl.Float64, "word_count": pl.Int64,
    "synonym_count": pl.Int64,
    "examples": pl.List(pl.Struct(dict.fromkeys(_EXAMPLE, pl.String))),
}  # fmt: skip

Pair = tuple[str, str]  # of keys
Trial = tuple[Span, Slot, Substitute]


def find_synonyms(
    finder: Finder, index: TermIndex, focus: Sequence[str], most: int
) -> tuple[pl.DataFrame, Trust]:
    """Find pairs of terms, with the columns of `Thesaurus.pairs`, and say how reliable they are.

    Args:
        finder: The model.
        index: The terms of the corpus.
        focus: If not empty, each pair has one of these terms.
        most: The maximum number of pairs of similar terms to score.
    """
    wanted = list(dict.fromkeys(map(index.key, focus)))
    common = [key for key, term in index.terms.items() if term.count > 1][: _TERMS_PER_PAIR * most]
    terms = {key: index.terms[key] for key in (*wanted, *common)}
    pairs = (
        _nearest_pairs(finder.model, index, terms, wanted)[:most]
        if isinstance(finder.model, MaskedModel)
        else []
    )
    # A list's terms may have synonyms that the text lacks, and a translator has no vectors. The
    # commonest terms have many senses, so their mean vectors lie close to nothing.
    for key, offer in _suggestions(
        finder, index, wanted or common[: most if finder.translates else most // 4]
    ):
        other = index.key(offer)
        if other not in index.terms and not (wanted or finder.translates):
            continue
        terms.setdefault(other, index.terms.get(other) or Term(_headword(index, offer)))
        if (key, other) not in pairs and (other, key) not in pairs:
            pairs.append((key, other))
    trials = _score_pairs(finder, index, terms, pairs)
    rows = [
        _row(
            index, terms, pair if pair[0] in wanted else _commoner_first(pair, terms), trials, apart
        )
        for pair, apart in zip(pairs, index.used_differently(pairs), strict=True)
        if trials[pair] or trials[pair[::-1]]
    ]
    table = pl.DataFrame(rows, _SCHEMA).sort(
        "score", "word", "synonym", descending=[True, False, False]
    )
    return table, _trust(finder, index, len(terms), len(pairs), focus)


def _slot(index: TermIndex, use: Span) -> Slot:
    _, text, source = index.texts[use.line]
    return Slot(text, use.start, use.end, index.language, source)


def _headword(index: TermIndex, offer: str) -> str:
    lemma = index.language.lemma(offer)
    return lemma if index.language.capitalises_nouns else lemma.lower()


def _nearest_pairs(
    model: MaskedModel, index: TermIndex, terms: dict[str, Term], wanted: list[str]
) -> list[Pair]:
    """Near neighbours by their mean vectors, the closest first."""
    slots = [
        (key, slot)
        for key, term in terms.items()
        for slot in [_slot(index, use) for use in term.uses[:_TRIED_IN]]
        or [Slot(term.shown, 0, len(term.shown), index.language)]
        if model.can_read(slot)
    ]
    vectors: dict[str, list[np.ndarray]] = defaultdict(list)
    for first in track(range(0, len(slots), _AT_ONCE), tr("embedding batches of terms")):
        keys, batch = zip(*slots[first : first + _AT_ONCE], strict=True)
        for key, vector in zip(keys, model.vectors(batch), strict=True):
            vectors[key].append(vector)
    if len(vectors) < 2:
        return []
    names, means = list(vectors), np.stack([np.mean(own, 0) for own in vectors.values()])
    directions = unit((means - means.mean(0)) / (means.std(0) + 1e-6))
    found: dict[Pair, float] = {}
    for number, key in enumerate(names):
        if wanted and key not in wanted:
            continue
        cosines = directions @ directions[number]
        nearest = np.argsort(-cosines)[: 4 * _NEIGHBOURS]
        others = [n for n in nearest if _may_pair(index, terms[key].shown, terms[names[n]].shown)]
        for n in others[:_NEIGHBOURS]:
            if (names[n], key) not in found:
                found[key, names[n]] = float(cosines[n])
    return sorted(found, key=found.__getitem__, reverse=True)


def _may_pair(index: TermIndex, term: str, other: str) -> bool:
    """`can_be_synonyms`, and neither a date or a unit, nor two words with one root."""
    language = index.language
    ours, theirs = word_keys(term, language), word_keys(other, language)
    if (ours ^ theirs) & protected_words(language.code):
        return False
    unrelated = len(ours) + len(theirs) > 2 or relation(term, other, language) == "none"
    return unrelated and can_be_synonyms(term, other, language)


def _suggestions(finder: Finder, index: TermIndex, keys: list[str]) -> Iterator[tuple[str, str]]:
    uses = [(key, _slot(index, use)) for key in keys for use in index.terms[key].uses[:1]]
    answers = finder([slot for _, slot in uses], _OFFERS)
    for (key, _), offers in zip(
        uses, track(answers, tr("finding substitutes"), len(uses)), strict=True
    ):
        for offer in offers:
            closed = index.language.is_function_word(offer.text) or chinese.is_particle(offer.text)
            if not closed and _may_pair(index, index.terms[key].shown, offer.text):
                yield key, offer.text


def _score_pairs(
    finder: Finder, index: TermIndex, terms: dict[str, Term], pairs: list[Pair]
) -> dict[Pair, list[Trial]]:
    """For each (a, b): the scores of b as a substitute in sentences of a."""
    partners: dict[str, list[str]] = defaultdict(list)
    for a, b in pairs:
        partners[a].append(b)
        partners[b].append(a)
    # One slot for each partner: the passes that they share are made once.
    queries = [
        ((key, other), use, replace(_slot(index, use), among=(terms[other].shown,)))
        for key, others in partners.items()
        for use in terms[key].uses[:_TRIED_IN]
        for other in others
    ]
    answers = track(finder([slot for *_, slot in queries], 1), tr("scoring pairs"), len(queries))
    trials: dict[Pair, list[Trial]] = defaultdict(list)
    for (pair, use, slot), found in zip(queries, answers, strict=True):
        trials[pair] += [(use, slot, substitute) for substitute in found]
    return trials


def _commoner_first(pair: Pair, terms: dict[str, Term]) -> Pair:
    a, b = pair
    return (b, a) if terms[b].count > terms[a].count else pair


def _row(
    index: TermIndex,
    terms: dict[str, Term],
    pair: Pair,
    trials: dict[Pair, list[Trial]],
    apart: bool,
) -> dict[str, Any]:
    ways = [trials[pair], trials[pair[::-1]]]
    means = [fmean(substitute.score for *_, substitute in way) for way in ways if way]
    every = sorted((trial for way in ways for trial in way), key=lambda trial: -trial[2].score)
    word, synonym = terms[pair[0]], terms[pair[1]]
    return {
        "word": word.shown,
        "synonym": synonym.shown,
        # Halved where the text tells them apart, so that such a pair sinks in the list too.
        "score": round(fmean(means) / (1 + apart), 4),
        "support": sum(substitute.score >= SAFE for *_, substitute in every),
        # Both ways, since a wider term fits wherever a narrower one stands.
        "trusted": len(means) == 2 and min(means) >= SURE and not apart,
        "same_source": None,
        "word_count": word.count,
        "synonym_count": synonym.count,
        "examples": [
            dict(zip(("before", "after"), slot.around(_SHOWN), strict=True))
            | {
                "example_id": index.texts[use.line].example_id,
                "word": slot.word,
                "candidate": found.text,
            }
            for use, slot, found in every[:3]
        ],
    }


def _trust(finder: Finder, index: TermIndex, terms: int, pairs: int, focus: Sequence[str]) -> Trust:
    warnings = finder.language_warnings(index.lexicon.common_words, index.language)
    notes = [
        *warnings,
        tr("A model mistakes some related terms for synonyms. Review the pairs before use."),
    ]
    if absent := [term for term in focus if not index.terms[index.key(term)].count]:
        notes.append(tr("These terms do not occur in the corpus: {terms}", terms=join_list(absent)))
    basis = tr(
        "The model scored {pairs:,} pairs, among {terms:,} terms from {texts:,} texts.",
        terms=terms,
        texts=len(index.texts),
        pairs=pairs,
    )
    return Trust("poor" if warnings else "fair", basis, tuple(notes))
