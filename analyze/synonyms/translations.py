"""Evidence from a parallel corpus: synonyms share a translation, and related terms do not."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

import polars as pl

from analyze.synonyms.contrasts import contains, has_name
from analyze.synonyms.evidence import Pair, Place, SharedTranslation, pair_of
from analyze.text.terms import TermIndex, everyday_frequency

_LEAST_CONFIDENCE = 0.5
_TERMS_PER_TRANSLATION = 8
_LEAST_ROWS_APART = 2
_RARE = 1e-5  # a fraction of all words in everyday language


class _Uses(NamedTuple):
    """The rows in which a term has one translation, and the clearest of them."""

    rows: int
    confidence: float
    place: Place
    text: str


class Translations:
    """The translations of the terms of one side.

    Args:
        matches: From `align_terms`.
        side: Which side the terms are of: "source" or "target".
        own: The terms of that side.
        other: The terms of the other side.
        long_forms: For keys of the other side's abbreviations, those of their long forms. The
            two count as one translation.
    """

    def __init__(
        self,
        matches: pl.DataFrame,
        side: str,
        own: TermIndex,
        other: TermIndex,
        long_forms: Mapping[str, str],
    ) -> None:
        matches = matches.filter(pl.col("confidence") >= _LEAST_CONFIDENCE)
        theirs = other.terms[matches["target_term" if side == "source" else "source_term"]]
        uses = (
            matches.select(
                "confidence", "line", start=f"{side}_start", end=f"{side}_end",
                key=own.terms["key"].gather(matches[f"{side}_term"]),
                translation=theirs["key"].replace(dict(long_forms)), text=theirs["text"],
            )
            .sort("confidence", "line", "start", descending=[True, False, False])
            .group_by("key", "translation", maintain_order=True)
            .agg(pl.col("confidence", "line", "start", "end", "text").first(),
                 rows=pl.col("line").n_unique())
        )  # fmt: skip
        self._language = other.language
        self._nouns = dict(other.terms.filter(pl.col("role") != "modifier")["key", "size"].rows())
        self._uses: dict[str, dict[str, _Uses]] = defaultdict(dict)
        for key, translation, confidence, line, start, end, text, rows in uses.iter_rows():
            self._uses[key][translation] = _Uses(rows, confidence, Place(line, start, end), text)

    def pairs(self) -> Iterator[Pair]:
        """The pairs of terms that share a translation."""
        terms: dict[str, list[tuple[int, str]]] = defaultdict(list)
        for key, own in self._uses.items():
            for translation, uses in own.items():
                terms[translation].append((-uses.rows, key))
        for sharing in terms.values():
            commonest = sorted(sharing)[:_TERMS_PER_TRANSLATION]
            yield from (pair_of(a, b) for (_, a), (_, b) in combinations(commonest, 2))

    def shared(self, key: str, other: str) -> SharedTranslation | None:
        ours, theirs = self._uses.get(key, {}), self._uses.get(other, {})
        products = {both: ours[both].rows * theirs[both].rows for both in ours if both in theirs}
        if not products:
            return None
        norms = (math.hypot(*(uses.rows for uses in own.values())) for own in (ours, theirs))
        best = max(products, key=products.__getitem__)
        a, b = ours[best], theirs[best]
        cosine = sum(products.values()) / math.prod(norms)
        confidence = min(a.confidence, b.confidence)
        text = max(a.text, b.text, key=len)
        rows, places = (a.rows, b.rows), (a.place, b.place)
        specific = self._is_specific(best) and not has_name(text, self._language)
        return SharedTranslation(cosine, text, specific, rows, confidence, places)

    def _is_specific(self, key: str) -> bool:
        if key not in self._nouns:
            return False
        return self._nouns[key] > 1 or (everyday_frequency(key, self._language) or 0) < _RARE

    def differ(self, key: str, other: str) -> bool:
        """Whether both terms have translations in several rows, and none is like another's."""
        ours, theirs = self._uses.get(key, {}), self._uses.get(other, {})
        rows = min(sum(uses.rows for uses in own.values()) for own in (ours, theirs))
        if rows < _LEAST_ROWS_APART:
            return False
        return not any(a == b or contains(a, b) for a in ours for b in theirs)
