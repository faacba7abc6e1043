"""Turn a judged pair into its row of the thesaurus: why it is listed, and rows that show it."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from analyze.synonyms.evidence import Evidence, Place
from analyze.synonyms.scorer import Verdict
from reports.locale import Phrase, join_clauses, tr, trn

_CONTEXT = 80  # characters on either side of a term
_EXAMPLE = dict.fromkeys(("example_id", "before", "word", "after", "candidate"), pl.String)
SCHEMA: dict[str, Any] = {
    "word": pl.String, "synonym": pl.String, "score": pl.Float64, "support": pl.Int64,
    "trusted": pl.Boolean, "same_source": pl.Float64, "word_count": pl.Int64,
    "synonym_count": pl.Int64, "field": pl.Boolean, "abbreviation": pl.Boolean,
    "evidence": pl.String, "why": pl.String, "examples": pl.List(pl.Struct(_EXAMPLE)),
}  # fmt: skip


def pair_row(
    evidence: Evidence, verdict: Verdict, swapped: bool, texts: Sequence[str], ids: Sequence[str]
) -> dict[str, Any]:
    """A row with the columns of `SCHEMA`.

    Args:
        evidence: What is known about the pair.
        verdict: Its score.
        swapped: Whether `evidence.b` is the row's `word`.
        texts: The corpus.
        ids: The id of each of its texts.
    """
    word, synonym = (evidence.b, evidence.a) if swapped else (evidence.a, evidence.b)
    top_k, shared = evidence.top_k or {}, evidence.translation
    rows = len({own.line for own in evidence.definitions}) + (min(shared.rows) if shared else 0)
    examples = [
        _example(texts[at.line], ids[at.line], at, other) for at, other in _places(evidence, texts)
    ]
    return {
        "word": word.text,
        "synonym": synonym.text,
        "score": verdict.score,
        "support": max(rows + top_k.get("support", 0), 1),
        "trusted": verdict.trusted,
        "same_source": round(shared.cosine, 2) if shared else top_k.get("same_source"),
        "word_count": word.uses,
        "synonym_count": synonym.uses,
        "field": word.field or synonym.field,
        "abbreviation": verdict.abbreviation,
        "evidence": ", ".join(verdict.kinds),
        "why": str(_why(evidence, verdict)),
        "examples": [
            {name: example[name] for name in _EXAMPLE}
            for example in (*examples, *(top_k.get("examples") or ()))
        ][:3],
    }


def _why(evidence: Evidence, verdict: Verdict) -> Phrase:
    reasons = [_reason(evidence, kind) for kind in verdict.kinds]
    if evidence.ambiguous:
        reasons.append(tr("but the text may also use that name for something else"))
    if evidence.translated_apart and not evidence.definitions:
        reasons.append(tr("but their translations differ"))
    if evidence.listed_together and not evidence.definitions:
        reasons.append(tr("but the text lists them side by side"))
    return join_clauses(reasons)


def _reason(evidence: Evidence, kind: str) -> Phrase:
    if kind == "top-k" and evidence.top_k:
        count = evidence.top_k["support"]
        return tr("one is in the other's top-k list in {count:,} examples", count=count)
    if kind == "translation" and (shared := evidence.translation):
        return tr("both correspond to “{text}” in the other language", text=shared.text)
    if kind == "initials":
        return tr("one is made of the other's initials")
    if kind == "vectors":
        return tr("their vectors have a cosine of {cosine:.2f}", cosine=evidence.similarity)
    kinds = {own.kind for own in evidence.definitions}
    rows = trn("{n:,} row", "{n:,} rows", len({own.line for own in evidence.definitions}))
    if "abbreviation" in kinds:
        return tr("defined as an abbreviation in {rows}", rows=rows)
    if "alias" in kinds:
        return tr("given as another name in {rows}", rows=rows)
    return tr("one explains the other in {rows}", rows=rows)


def _places(evidence: Evidence, texts: Sequence[str]) -> list[tuple[Place, str]]:
    """Occurrences that show the evidence, each with the term that could stand there."""
    a, b = evidence.a, evidence.b
    defined = sorted(evidence.definitions, key=lambda own: (own.kind == "gloss", not own.exact))
    places = [
        (Place(own.line, *own.first), texts[own.line][slice(*own.second)]) for own in defined[:1]
    ]
    if evidence.translation:
        translated = zip(evidence.translation.places, (b.text, a.text), strict=True)
        shown = {place.line for place, _ in places}
        places += [(place, other) for place, other in translated if place.line not in shown]
    if places or evidence.top_k:
        return places
    return [(term.place, other.text) for term, other in ((a, b), (b, a)) if term.place]


def _example(text: str, example_id: str, place: Place, candidate: str) -> dict[str, str]:
    return {
        "example_id": example_id,
        "before": text[max(place.start - _CONTEXT, 0) : place.start],
        "word": text[place.start : place.end],
        "after": text[place.end : place.end + _CONTEXT],
        "candidate": candidate,
    }
