"""`synonyms --model`: a field's thesaurus, from a model that is at hand.

Terms whose mean vectors in the text lie close are paired. Each is then put in the other's
sentences, and the model scores it there.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from analyze.errors import RanklensError
from analyze.models.substitutes import SAFE, SURE
from analyze.models.substitutes.finder import Finder
from analyze.models.substitutes.masked import Masked
from analyze.models.substitutes.slots import Slot, Substitute
from analyze.models.substitutes.words import unit
from analyze.progress import track
from analyze.synonyms.field import Field, Term, Use
from analyze.synonyms.trust import Trust
from analyze.text import chinese
from analyze.text.opposites import opposed
from analyze.text.protected import protected_words
from analyze.text.relations import relation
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
Trial = tuple[Use, Slot, Substitute]


@dataclass(frozen=True)
class Asked:
    """`pairs` has the columns of a mined thesaurus."""

    pairs: pl.DataFrame
    trust: Trust


def ask(finder: Finder, field: Field, focus: Sequence[str], most: int) -> Asked:
    """Up to `most` pairs, each with one of the `focus` terms if there are any."""
    if finder.translates and any(text.source is None for text in field.texts):
        raise RanklensError(tr("this model is a translator, and needs the sentence's source"))
    wanted = list(dict.fromkeys(map(field.key, focus)))
    common = [key for key, term in field.terms.items() if term.count > 1][: _TERMS_PER_PAIR * most]
    terms = {key: field.terms[key] for key in (*wanted, *common)}
    pairs = (
        _close(finder.model, field, terms, wanted)[:most]
        if isinstance(finder.model, Masked)
        else []
    )
    # A list's terms may have synonyms that the text lacks, and a translator has no vectors. The
    # commonest terms have many senses, so their mean vectors lie close to nothing.
    for key, offer in _offered(
        finder, field, wanted or common[: most if finder.translates else most // 4]
    ):
        other = field.key(offer)
        if other not in field.terms and not (wanted or finder.translates):
            continue
        terms.setdefault(other, field.terms.get(other) or Term(_headword(field, offer)))
        if (key, other) not in pairs and (other, key) not in pairs:
            pairs.append((key, other))
    trials = _tried(finder, field, terms, pairs)
    rows = [
        _row(
            field, terms, pair if pair[0] in wanted else _commoner_first(pair, terms), trials, apart
        )
        for pair, apart in zip(pairs, field.told_apart(pairs), strict=True)
        if trials[pair] or trials[pair[::-1]]
    ]
    table = pl.DataFrame(rows, _SCHEMA).sort(
        "score", "word", "synonym", descending=[True, False, False]
    )
    return Asked(table, _trust(finder, field, len(terms), len(pairs), focus))


def _slot(field: Field, use: Use) -> Slot:
    _, text, source = field.texts[use.line]
    return Slot(text, use.start, use.end, field.language, source)


def _headword(field: Field, offer: str) -> str:
    lemma = field.language.lemma(offer)
    return lemma if field.language.capitalises_nouns else lemma.lower()


def _close(model: Masked, field: Field, terms: dict[str, Term], wanted: list[str]) -> list[Pair]:
    """Near neighbours by their mean vectors, the closest first."""
    slots = [
        (key, slot)
        for key, term in terms.items()
        for slot in [_slot(field, use) for use in term.uses[:_TRIED_IN]]
        or [Slot(term.shown, 0, len(term.shown), field.language)]
        if model.can_read(slot)
    ]
    vectors: dict[str, list[np.ndarray]] = defaultdict(list)
    for first in track(range(0, len(slots), _AT_ONCE), tr("reading batches of terms")):
        keys, batch = zip(*slots[first : first + _AT_ONCE], strict=True)
        for key, vector in zip(keys, model.vectors(batch), strict=True):
            vectors[key].append(vector)
    if len(vectors) < 2:
        return []
    names, means = list(vectors), np.stack([np.mean(own, 0) for own in vectors.values()])
    directions = unit((means - means.mean(0)) / (means.std(0) + 1e-6))
    found: dict[Pair, float] = {}
    for index, key in enumerate(names):
        if wanted and key not in wanted:
            continue
        cosines = directions @ directions[index]
        nearest = np.argsort(-cosines)[: 4 * _NEIGHBOURS]
        others = [n for n in nearest if _may_pair(field, terms[key].shown, terms[names[n]].shown)]
        for n in others[:_NEIGHBOURS]:
            if (names[n], key) not in found:
                found[key, names[n]] = float(cosines[n])
    return sorted(found, key=found.__getitem__, reverse=True)


def _may_pair(field: Field, term: str, other: str) -> bool:
    """Not forms of one word, nor opposites, dates or units, nor a term and a part of it."""
    language = field.language
    ours, theirs = (
        set(
            chinese.cut(text) if chinese.is_han(text) else field.key(text.replace("-", " ")).split()
        )
        for text in (term, other)
    )
    if (ours ^ theirs) & protected_words(language.code):
        return False
    if ours <= theirs or theirs <= ours or chinese.is_han(term) != chinese.is_han(other):
        return False
    rest = [(a, b) for a in ours - theirs for b in theirs - ours]
    if any(
        opposed(a, b, language) or relation(a, b, language) in ("form", "opposite") for a, b in rest
    ):
        return False
    return len(ours) + len(theirs) > 2 or relation(term, other, language) == "none"


def _offered(finder: Finder, field: Field, keys: list[str]) -> Iterator[tuple[str, str]]:
    uses = [(key, _slot(field, use)) for key in keys for use in field.terms[key].uses[:1]]
    answers = finder([slot for _, slot in uses], _OFFERS)
    for (key, _), offers in zip(
        uses, track(answers, tr("asking for substitutes"), len(uses)), strict=True
    ):
        for offer in offers:
            closed = field.language.is_function_word(offer.text) or chinese.is_particle(offer.text)
            if not closed and _may_pair(field, field.terms[key].shown, offer.text):
                yield key, offer.text


def _tried(
    finder: Finder, field: Field, terms: dict[str, Term], pairs: list[Pair]
) -> dict[Pair, list[Trial]]:
    """By (a, b): how b fared in sentences of a."""
    partners: dict[str, list[str]] = defaultdict(list)
    for a, b in pairs:
        partners[a].append(b)
        partners[b].append(a)
    # One slot for each partner: the passes that they share are made once.
    asked = [
        ((key, other), use, replace(_slot(field, use), among=(terms[other].shown,)))
        for key, others in partners.items()
        for use in terms[key].uses[:_TRIED_IN]
        for other in others
    ]
    answers = track(finder([slot for *_, slot in asked], 1), tr("trying pairs"), len(asked))
    trials: dict[Pair, list[Trial]] = defaultdict(list)
    for (pair, use, slot), found in zip(asked, answers, strict=True):
        trials[pair] += [(use, slot, substitute) for substitute in found]
    return trials


def _commoner_first(pair: Pair, terms: dict[str, Term]) -> Pair:
    a, b = pair
    return (b, a) if terms[b].count > terms[a].count else pair


def _row(
    field: Field, terms: dict[str, Term], pair: Pair, trials: dict[Pair, list[Trial]], apart: bool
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
                "example_id": field.texts[use.line].example_id,
                "word": slot.word,
                "candidate": found.text,
            }
            for use, slot, found in every[:3]
        ],
    }


def _trust(finder: Finder, field: Field, terms: int, pairs: int, focus: Sequence[str]) -> Trust:
    doubts = finder.doubts(field.lexicon.common_words, field.language)
    notes = [
        *doubts,
        tr("A model takes some related terms for synonyms. Read the pairs before use."),
    ]
    if absent := [term for term in focus if not field.terms[field.key(term)].count]:
        notes.append(tr("These terms are not in the text: {terms}", terms=join_list(absent)))
    basis = tr(
        "Of {terms:,} terms in {texts:,} texts, {pairs:,} pairs were tried in context.",
        terms=terms,
        texts=len(field.texts),
        pairs=pairs,
    )
    return Trust("poor" if doubts else "fair", basis, tuple(notes))
