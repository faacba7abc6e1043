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
from analyze.synonyms.terms import Term, TermIndex, Use
from analyze.synonyms.trust import Trust
from analyze.text import chinese
from analyze.text.function_words import protected_words
from analyze.text.language import Language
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

Pair = tuple[Term, Term]
Trial = tuple[Use, Substitute]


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
    wanted = list(dict.fromkeys(index.terms[index.key(term)] for term in focus))
    common = [term for term in index.terms.values() if term.count > 1][: _TERMS_PER_PAIR * most]
    terms = list(dict.fromkeys((*wanted, *common)))
    # A list's terms may have synonyms that the text lacks, and a translator has no vectors. The
    # commonest terms have many senses, so their mean vectors lie close to nothing.
    if isinstance(finder.model, MaskedModel):
        pairs = _nearest_pairs(finder.model, index.language, terms, wanted)[:most]
        offered = _suggestions(finder, index, wanted or common[: most // 4], outside=bool(wanted))
    else:
        pairs, offered = [], _suggestions(finder, index, wanted or common[:most], outside=True)
    for term, other in offered:
        if (term, other) not in pairs and (other, term) not in pairs:
            pairs.append((term, other))
    trials = _score_pairs(finder, pairs)
    rows = [
        # A listed term comes first, or else the more frequent one.
        _row(*((a, b) if a in wanted or a.count >= b.count else (b, a)), trials, apart)
        for (a, b), apart in zip(pairs, index.used_differently(pairs), strict=True)
        if trials[a, b] or trials[b, a]
    ]
    table = pl.DataFrame(rows, _SCHEMA).sort(
        "score", "word", "synonym", descending=[True, False, False]
    )
    return table, _trust(finder, index, len(set(terms).union(*pairs)), len(pairs), focus)


def _nearest_pairs(
    model: MaskedModel, language: Language, terms: list[Term], wanted: list[Term]
) -> list[Pair]:
    """Near neighbours by their mean vectors, the closest first."""
    slots = [
        (term, slot)
        for term in terms
        for slot in [use.slot for use in term.uses[:_TRIED_IN]]
        or [Slot(term.shown, 0, len(term.shown), language)]
        if model.can_read(slot)
    ]
    vectors: dict[Term, list[np.ndarray]] = defaultdict(list)
    for first in track(range(0, len(slots), _AT_ONCE), tr("embedding batches of terms")):
        owners, batch = zip(*slots[first : first + _AT_ONCE], strict=True)
        for term, vector in zip(owners, model.vectors(batch), strict=True):
            vectors[term].append(vector)
    if len(vectors) < 2:
        return []
    terms, means = list(vectors), np.stack([np.mean(own, 0) for own in vectors.values()])
    directions = unit((means - means.mean(0)) / (means.std(0) + 1e-6))
    found: dict[Pair, float] = {}
    for term, direction in zip(terms, directions, strict=True):
        if wanted and term not in wanted:
            continue
        cosines = directions @ direction
        nearest = np.argsort(-cosines)[: 4 * _NEIGHBOURS]
        others = [n for n in nearest if _may_pair(term.shown, terms[n].shown, language)]
        for n in others[:_NEIGHBOURS]:
            if (terms[n], term) not in found:
                found[term, terms[n]] = float(cosines[n])
    return sorted(found, key=found.__getitem__, reverse=True)


def _may_pair(term: str, other: str, language: Language) -> bool:
    """`can_be_synonyms`, and neither a date or a unit, nor two words with one root."""
    ours, theirs = word_keys(term, language), word_keys(other, language)
    if (ours ^ theirs) & protected_words(language.code):
        return False
    unrelated = len(ours) + len(theirs) > 2 or relation(term, other, language) == "none"
    return unrelated and can_be_synonyms(term, other, language)


def _suggestions(
    finder: Finder, index: TermIndex, terms: list[Term], outside: bool
) -> Iterator[Pair]:
    """The model's substitutes for `terms`. With `outside`, new terms are added to `index`."""
    terms, language = [term for term in terms if term.uses], index.language
    answers = finder([term.uses[0].slot for term in terms], _OFFERS)
    for term, offers in zip(
        terms, track(answers, tr("finding substitutes"), len(terms)), strict=True
    ):
        for text in (offer.text for offer in offers):
            closed = language.is_function_word(text) or chinese.is_particle(text)
            allowed = not closed and (outside or index.key(text) in index.terms)
            if allowed and _may_pair(term.shown, text, language):
                lemma = language.lemma(text)
                new = Term(lemma if language.capitalises_nouns else lemma.lower())
                yield term, index.terms.setdefault(index.key(text), new)


def _score_pairs(finder: Finder, pairs: list[Pair]) -> dict[Pair, list[Trial]]:
    """For each (a, b): the scores of b as a substitute in sentences of a."""
    partners: dict[Term, list[Term]] = defaultdict(list)
    for a, b in pairs:
        partners[a].append(b)
        partners[b].append(a)
    # One slot for each partner: the passes that they share are made once.
    queries = [
        (term, other, use)
        for term, others in partners.items()
        for use in term.uses[:_TRIED_IN]
        for other in others
    ]
    slots = [replace(use.slot, among=(other.shown,)) for _, other, use in queries]
    answers = track(finder(slots, 1), tr("scoring pairs"), len(slots))
    trials: dict[Pair, list[Trial]] = defaultdict(list)
    for (term, other, use), found in zip(queries, answers, strict=True):
        trials[term, other] += [(use, substitute) for substitute in found]
    return trials


def _row(word: Term, synonym: Term, trials: dict[Pair, list[Trial]], apart: bool) -> dict[str, Any]:
    ways = [trials[word, synonym], trials[synonym, word]]
    means = [fmean(substitute.score for _, substitute in way) for way in ways if way]
    every = sorted((trial for way in ways for trial in way), key=lambda trial: -trial[1].score)
    return {
        "word": word.shown,
        "synonym": synonym.shown,
        # Halved where the text tells them apart, so that such a pair sinks in the list too.
        "score": round(fmean(means) / (1 + apart), 4),
        "support": sum(substitute.score >= SAFE for _, substitute in every),
        # Both ways, since a wider term fits wherever a narrower one stands.
        "trusted": len(means) == 2 and min(means) >= SURE and not apart,
        "same_source": None,
        "word_count": word.count,
        "synonym_count": synonym.count,
        "examples": [
            dict(zip(("before", "after"), slot.around(_SHOWN), strict=True))
            | {"example_id": example_id, "word": slot.word, "candidate": found.text}
            for (example_id, slot), found in every[:3]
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
