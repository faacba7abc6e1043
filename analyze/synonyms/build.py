"""Build one thesaurus from a dump's top-k lists, a corpus and a sentence encoder, in any mix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from analyze.progress import working
from analyze.synonyms.explain import SCHEMA, pair_row
from analyze.synonyms.gather import Candidates, keys_of
from analyze.synonyms.mine import Thesaurus
from analyze.synonyms.scorer import judge
from analyze.synonyms.translations import Translations
from analyze.synonyms.trust import Trust, judge_corpus
from analyze.synonyms.vectors import Encode
from analyze.text.language import UNKNOWN
from analyze.text.term_alignment import align_terms, too_long
from analyze.text.terms import TermIndex, corpus_language, index_terms
from reports.locale import tr


class Text(NamedTuple):
    """A row of a corpus. `source` is the text that it translates or answers, if there is one."""

    example_id: str
    text: str
    source: str | None = None


@dataclass(frozen=True)
class Synonyms:
    """A thesaurus.

    Attributes:
        pairs: A row per pair, best first, with the columns that `analyze synonyms` writes.
        trust: What the pairs come from, and how reliable they are.
        absent: The terms of `focus` that the corpus lacks.
    """

    pairs: pl.DataFrame
    trust: Trust
    absent: tuple[str, ...]


def find_synonyms(
    texts: Sequence[Text] = (),
    mined: Thesaurus | None = None,
    encoder: Encode | None = None,
    *,
    terms: Sequence[str] = (),
    focus: Sequence[str] | None = None,
    language: str | None = None,
) -> Synonyms:
    """Find near-synonyms. A parallel corpus gives pairs in both of its languages.

    Args:
        texts: The corpus. Sources in another language than the texts count as translations.
        mined: The pairs in a dump's top-k lists, from `analyze.synonyms.mine.mine`.
        encoder: A sentence encoder, from `analyze.models.embeddings.load_encoder`.
        terms: The user's terms. They count as the field's, and are never split.
        focus: If given, every pair has one of these terms, in the `word` column.
        language: The language of the texts, such as "zh". By default it is detected.

    Example:
        >>> rows = [Text("1", "Magnetic resonance imaging (MRI) is painless.")]
        >>> find_synonyms(rows).pairs.filter("trusted")
    """
    if mined and not (texts or language):
        language = mined.lexicon.language.code
    with working(tr("finding terms")):
        sides, ids = _indexed_sides(texts, (*terms, *(focus or ())), language)
        keys = [
            {key: term for term in focus or () for key in keys_of(term, side.language)}
            for side in sides
        ]
        found = [
            Candidates(side, None if focus is None else own)
            for side, own in zip(sides, keys, strict=True)
        ]
    if mined:
        same = (own for own in found if own.language == mined.lexicon.language)
        next(same, found[0]).add_top_k(mined)
    tables = []
    for candidates, translations, wanted in zip(found, _translations(found), keys, strict=True):
        rows = []
        for evidence in candidates.complete(translations, encoder):
            if verdict := judge(evidence, candidates.language, rank_by_field=bool(texts)):
                # A term that was asked for comes first, or else the more frequent one.
                first = evidence.top_k and evidence.top_k["word"]
                a, b = (
                    (t.key in wanted, t.uses, t.text == first) for t in (evidence.a, evidence.b)
                )
                rows.append(pair_row(evidence, verdict, b > a, candidates.index.texts, ids))
        tables.append(
            pl.DataFrame(rows, SCHEMA).with_columns(language=pl.lit(candidates.language.code))
        )
    pairs = pl.concat(tables).sort(
        "score", "support", "word", "synonym", descending=[True, True, False, False]
    )
    present = {
        term
        for candidates, own in zip(found, keys, strict=True)
        for key, term in own.items()
        if key in candidates.terms
    }
    absent = tuple(term for term in focus or () if term not in present)
    if mined and not texts:
        return Synonyms(pairs, mined.trust, absent)
    unaligned = int(too_long(*sides).sum()) if len(sides) == 2 else None
    dump = mined.trust if mined else None
    trust = judge_corpus(
        len(ids), [side.language for side in sides], unaligned, bool(encoder), dump
    )
    return Synonyms(pairs, trust, absent)


def _indexed_sides(
    texts: Sequence[Text], terms: Sequence[str], language: str | None
) -> tuple[list[TermIndex], list[str]]:
    """The terms of the texts, then those of their sources if they are translations; and the ids.

    A repeated row counts once, since it is no new evidence.
    """
    rows = list({row[1:]: row for row in reversed(texts)}.values())[::-1]
    sides = [row.text for row in rows], [row.source or "" for row in rows]
    if any(sides[1]):
        ours, theirs = map(corpus_language, sides)
        if ours != theirs or ours.code == UNKNOWN:
            indexes = [index_terms(sides[0], terms, language), index_terms(sides[1], terms)]
            return indexes, [row.example_id for row in rows]
    ids = {text: row.example_id for row in reversed(rows) for text in row[:0:-1] if text}
    return [index_terms(list(ids)[::-1], terms, language)], list(ids.values())[::-1]


def _translations(found: list[Candidates]) -> Iterator[Translations | None]:
    if len(found) == 1:
        yield None
        return
    target, source = found
    with working(tr("aligning words")):
        matches = align_terms(source.index, target.index)
    yield Translations(matches, "target", target.index, source.index, source.long_forms)
    yield Translations(matches, "source", source.index, target.index, target.long_forms)
