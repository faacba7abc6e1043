"""The one scorer: from all the evidence on a pair to its score, and whether it is trusted.

Each kind of evidence has a strength from 0 to 1, and the score is the chance that at least one is
right. Evidence against the pair then lowers it. The constants were chosen by hand.
"""

import math
from typing import NamedTuple

from analyze.synonyms import contrasts
from analyze.synonyms.abbreviations import abbreviates, is_short_form
from analyze.synonyms.evidence import Evidence
from analyze.text import chinese
from analyze.text.language import Language

_LEAST_SCORE = 0.1  # of a pair that has no top-k evidence
# By the kind of a definition, and whether it is exact.
_DEFINED = {
    ("abbreviation", True): 0.95, ("abbreviation", False): 0.6,
    ("alias", True): 0.9, ("alias", False): 0.5,
    ("gloss", True): 0.4, ("gloss", False): 0.18,
}  # fmt: skip
_INITIALS = 0.3
_FAR, _CLOSE, _VERY_CLOSE = 0.35, 0.6, 0.7  # cosines of vectors


class Verdict(NamedTuple):
    """`kinds` names the evidence for the pair, the strongest first."""

    score: float
    trusted: bool
    abbreviation: bool
    kinds: list[str]


def judge(evidence: Evidence, language: Language, rank_by_field: bool) -> Verdict | None:
    """Score a pair. None if it is ruled out, or has too little support.

    Args:
        evidence: What is known about the pair.
        language: The language of its terms.
        rank_by_field: Whether a pair of everyday words gets a lower score.
    """
    if _is_ruled_out(evidence, language):
        return None
    strengths = {kind: value for kind, value in _strengths(evidence).items() if value > 0}
    score = (1 - math.prod(1 - value for value in strengths.values())) * _discount(
        evidence, language
    )
    if score < _LEAST_SCORE and not evidence.top_k:
        return None
    if rank_by_field and not (evidence.a.field or evidence.b.field):
        score *= 0.8
    kinds = sorted(strengths, key=strengths.__getitem__, reverse=True)
    trusted = _is_trusted(evidence, language)
    return Verdict(round(score, 4), trusted, _is_abbreviation(evidence), kinds)


def _is_stated(evidence: Evidence) -> bool:
    """Whether a row says that the two are one thing. That outweighs what counts against them."""
    return any(definition.kind != "gloss" for definition in evidence.definitions)


def _is_abbreviation(evidence: Evidence) -> bool:
    short, long = sorted((evidence.a.text, evidence.b.text), key=len)
    if evidence.initials or any(own.kind == "abbreviation" for own in evidence.definitions):
        return True
    if is_short_form(short) != is_short_form(long):
        return abbreviates(short, long) or chinese.has_han(short + long)
    return chinese.is_han(short) and abbreviates(short, long)


def _is_ruled_out(evidence: Evidence, language: Language) -> bool:
    keys = evidence.a.key, evidence.b.key
    if any(own.kind == "abbreviation" for own in evidence.definitions) or evidence.initials:
        return False
    if evidence.definitions:
        narrower = contrasts.contains(*keys) and not _is_stated(evidence)
        return narrower or contrasts.conflicts(*keys, language, strict=False)
    if evidence.top_k:
        # Single words were judged when the dump was mined. Listed terms may be phrases.
        is_phrase = any(" " in key or not key.isalpha() for key in keys)
        return is_phrase and (contrasts.contains(*keys) or contrasts.conflicts(*keys, language))
    # A name that was left untranslated is no synonym of its translation.
    in_two_scripts = any(map(str.isascii, keys)) and any(map(chinese.is_han, keys))
    if in_two_scripts and not any(is_short_form(term.text) for term in (evidence.a, evidence.b)):
        return True
    if evidence.translation:
        return False
    # Close vectors alone do not outweigh a writer or a translator who tells the two apart.
    if evidence.listed_together or evidence.translated_apart:
        return True
    # The vectors of any two names are close: "Bell's palsy", "Erb's palsy".
    if all(contrasts.has_name(term.text, language) for term in (evidence.a, evidence.b)):
        return True
    # Everyday words and siblings ("lung cancer", "skin cancer") are all fairly close.
    is_field = evidence.a.field or evidence.b.field
    cosines = evidence.part_similarity, None if is_field else evidence.similarity
    return any(cosine is not None and cosine < _VERY_CLOSE for cosine in cosines)


def _similarity(evidence: Evidence) -> float | None:
    if evidence.similarity is None or evidence.part_similarity is None:
        return evidence.similarity
    return min(evidence.similarity, (evidence.similarity + evidence.part_similarity) / 2)


def _strengths(evidence: Evidence) -> dict[str, float]:
    strengths = {"top-k": evidence.top_k["score"] if evidence.top_k else 0.0}
    if evidence.definitions:
        strengths["definition"] = max(_DEFINED[own.kind, own.exact] for own in evidence.definitions)
    if evidence.initials:
        strengths["initials"] = _INITIALS
    if shared := evidence.translation:
        repeated = 0.9 if min(shared.rows) > 1 else 0.7
        strengths["translation"] = repeated * math.sqrt(shared.cosine) * shared.confidence
    if (similarity := _similarity(evidence)) is not None:
        strengths["vectors"] = 0.55 * max((similarity - _FAR) / (1 - _FAR), 0) ** 1.5
    return strengths


def _discount(evidence: Evidence, language: Language) -> float:
    """The factor by which the evidence against a pair lowers its score."""
    if _is_stated(evidence):
        # In a parallel corpus, a name that was cut out rightly mostly shares a translation too.
        is_exact = any(own.exact for own in evidence.definitions)
        return 1.0 if is_exact or evidence.translation or not evidence.has_translations else 0.4
    a, b, similarity = evidence.a, evidence.b, _similarity(evidence)
    unmatched = not (evidence.definitions or evidence.top_k)
    factors = (
        (0.4, evidence.listed_together and not evidence.definitions),
        (0.4, evidence.translated_apart and not evidence.definitions),
        (0.6, unmatched and similarity is not None and similarity < _FAR),
        (0.5, evidence.definitions and not (a.field and b.field)),
        (
            0.4,
            unmatched
            and not evidence.initials
            and contrasts.differ_in_kind(a.key, b.key, language),
        ),
        (0.6, not (a.whole and b.whole)),
        (0.7, unmatched and any(term.uses == 1 and term.size > 1 for term in (a, b))),
    )
    return math.prod(factor for factor, applies in factors if applies)


def _is_trusted(evidence: Evidence, language: Language) -> bool:
    """Whether one term may replace the other. Close vectors alone never show that."""
    if evidence.ambiguous:
        return False
    if _is_stated(evidence):
        return _is_clearly_defined(evidence)
    if evidence.listed_together or evidence.translated_apart:
        return False
    if evidence.top_k and evidence.top_k["trusted"]:
        return True
    return _is_clearly_translated(evidence, language)


def _is_clearly_defined(evidence: Evidence) -> bool:
    stated = [own for own in evidence.definitions if own.kind != "gloss"]
    a, b, shared = evidence.a, evidence.b, evidence.translation
    if shared and shared.cosine >= 0.7 and shared.confidence >= 0.7:
        return True
    exact = {own.kind for own in stated if own.exact}
    if "abbreviation" in exact:
        # Only its letters or a translation show where the long form of an abbreviation begins.
        spelled = abbreviates(a.text, b.text) or abbreviates(b.text, a.text)
        return spelled or not evidence.has_translations
    # "kidney disease, also called chronic kidney disease" is loose talk. 合同法 is a short form.
    shortens = chinese.is_han(a.key + b.key) and all(
        own.second.end - own.second.start < own.first.end - own.first.start for own in stated
    )
    return bool(exact) and (shortens or not contrasts.contains(a.key, b.key))


def _is_clearly_translated(evidence: Evidence, language: Language) -> bool:
    a, b, shared = evidence.a, evidence.b, evidence.translation
    if not (shared and a.whole and b.whole) or shared.cosine < 0.7 or shared.confidence < 0.75:
        return False
    if contrasts.differ_in_kind(a.key, b.key, language) or evidence.together > 0.1 * min(
        a.uses, b.uses
    ):
        return False
    if any(contrasts.has_name(term.text, language) for term in (a, b)):
        return False
    # A term that is mostly left unaligned has this translation by accident.
    if any(rows < 0.3 * term.uses for rows, term in zip(shared.rows, (a, b), strict=True)):
        return False
    similarity, repeated = _similarity(evidence), min(shared.rows) > 1
    # Two senses of one word share a translation too, but seldom their spelling.
    alike = contrasts.differing_parts(a.key, b.key) != (a.key, b.key) or _is_abbreviation(evidence)
    if repeated and shared.specific and alike:
        return similarity is None or similarity >= 0.45
    # The vectors of Chinese terms are close even if one is a loose translation, or another sense.
    if chinese.is_han(a.key[-1]) and not (repeated and shared.specific):
        return False
    least = _CLOSE + 0.2 * (not shared.specific) + 0.1 * (not repeated)
    return similarity is not None and similarity >= least
