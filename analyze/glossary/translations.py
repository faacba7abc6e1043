"""The translations that a parallel corpus gives each source term."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from analyze.progress import working
from analyze.text import chinese
from analyze.text.language import Language
from analyze.text.term_alignment import align_terms, too_long
from analyze.text.terms import TermIndex, index_terms, term_key
from reports.locale import tr

# A translation that occurs in one row is listed if its alignment is at least this clear.
_CLEAR, _CLEAR_IF_LISTED = 0.65, 0.45
_TARGET_SPAN = ("target_start", "target_end")


@dataclass(frozen=True)
class AlignedCorpus:
    """A parallel corpus with its terms, and the `matches` between them from `align_terms`.

    Attributes:
        numbers: The number of each row.
        glossary: The user's terms, each with the translations that are allowed for it, if any.
    """

    numbers: Sequence[int]
    source: TermIndex
    target: TermIndex
    matches: pl.DataFrame
    glossary: Mapping[str, Sequence[str]]

    @classmethod
    def of(
        cls, rows: Sequence[tuple[int, str, str]], glossary: Mapping[str, Sequence[str]]
    ) -> "AlignedCorpus":
        """Align `rows`, each of which is a number, a source and a target."""
        numbers, sources, targets = zip(*rows, strict=True)
        allowed = [translation for own in glossary.values() for translation in own]
        with working(tr("finding terms")):
            source, target = index_terms(sources, list(glossary)), index_terms(targets, allowed)
        with working(tr("aligning words")):
            return cls(numbers, source, target, align_terms(source, target), glossary)

    @property
    def unaligned(self) -> int:
        """The number of rows that were too long to align."""
        return int(too_long(self.source, self.target).sum())

    @property
    def absent(self) -> list[str]:
        """The user's terms that no source has."""
        keys = set(self.source.terms.filter("listed")["key"])
        return [term for term in self.glossary if term_key(term, self.source.language) not in keys]

    def translations(self) -> pl.DataFrame:
        """A row per term and translation, the least consistent term first.

        The terms are the user's, or else the field's repeated terms. `consistency` is the fraction
        of a term's aligned rows that have its commonest translation. `term_count` counts the rows
        that have the term, aligned or not.
        """
        wanted = pl.col("field") & pl.col("whole") & (pl.col("count") > 1)
        wanted &= pl.col("role") != "modifier"
        terms = self.source.terms.filter("listed" if self.glossary else wanted)
        lines = self._outermost(terms).group_by("term").agg(pl.col("line").unique().sort())
        matches = self.matches.rows_by_key("source_term", named=True)
        found = [
            (text, self._target_terms[other][1], len(own), len(all_lines), own)
            for term, text, all_lines in terms.join(lines, on="term")["term", "text", "line"].rows()
            for other, own in self._rows_by_translation(all_lines, matches.get(term, [])).items()
        ]
        schema = {"term": pl.String, "translation": pl.String, "count": pl.Int64}
        columns: dict[str, Any] = schema | {"term_count": pl.Int64, "rows": pl.List(pl.Int64)}
        count = pl.col("count")
        return (
            pl.DataFrame(found, columns, orient="row")
            .with_columns(consistency=(count.max() / count.sum()).over("term").round(2))
            .sort(
                "consistency", -count.sum().over("term"), "term", -count, "translation"
            )
            .select("term", "translation", "count", "term_count", "consistency", "rows")
        )  # fmt: skip

    def departures(self) -> tuple[pl.DataFrame, int]:
        """The rows that lack the glossary's translation of a term, and how many uses were checked.

        `found` is what the term was aligned with, if anything.
        """
        allowed: dict[str, list[str]] = defaultdict(list)
        for term, own in self.glossary.items():
            allowed[term_key(term, self.source.language)] += own
        terms = self.source.terms.filter("listed")
        uses = (
            self._outermost(terms)
            .join(terms["term", "key", "text"], on="term")
            .join(
                self.matches, how="left",
                left_on=["line", "start", "term"], right_on=["line", "source_start", "source_term"],
            )
            .sort("line", "target_start", "start", nulls_last=True)
            .unique(["line", "term"], keep="first", maintain_order=True)
            .filter(pl.col("key").is_in([key for key, own in allowed.items() if own]))
        )  # fmt: skip
        rows = []
        for line, key, text, start, end in uses["line", "key", "text", *_TARGET_SPAN].iter_rows():
            source, target = self.source.texts[line], self.target.texts[line]
            if not any(_occurs(own, target, self.target.language) for own in allowed[key]):
                found = "" if start is None else target[start:end]
                expected = " | ".join(allowed[key])
                rows.append((self.numbers[line], text, expected, found, source, target))
        texts = dict.fromkeys(("term", "expected", "found", "source", "target"), pl.String)
        return pl.DataFrame(rows, {"row": pl.Int64, **texts}, orient="row"), uses.height

    def _outermost(self, terms: pl.DataFrame) -> pl.DataFrame:
        """The occurrences of `terms`. One inside a longer term of the user's does not count."""
        uses = self.source.occurrences.join(terms, on="term", how="semi")
        if not self.glossary:
            return uses
        uses = uses.sort("line", "start", "end", descending=[False, False, True])
        reached = pl.col("end").cum_max().shift(fill_value=0).over("line")
        return uses.filter(pl.col("end") > reached)

    @cached_property
    def _target_terms(self) -> list[tuple[str, str, bool]]:
        return self.target.terms["key", "text", "whole"].rows()

    @cached_property
    def _target_lines(self) -> dict[int, list[int]]:
        """The target terms of each line."""
        return dict(self.target.occurrences.group_by("line").agg("term").iter_rows())

    def _rows_by_translation(self, lines: list[int], matches: list[dict]) -> dict[int, list[int]]:
        """For one term, which occurs in `lines`: the rows of each of its translations."""
        in_lines, least = set(lines), _CLEAR_IF_LISTED if self.glossary else _CLEAR
        matches = [match for match in matches if match["line"] in in_lines]
        counts = Counter(match["target_term"] for match in matches)
        rows: dict[int, set[int]] = defaultdict(set)
        for match in matches:
            line, own = match["line"], match["target_term"]
            usual = (
                other
                for other, _ in counts.most_common()
                if other in self._target_lines[line] and self._is_meant(other, own, counts)
            )
            chosen = next(usual, own)
            is_clear = match["confidence"] >= least and self._target_terms[own][2]
            if counts[chosen] > 1 or is_clear:
                rows[chosen].add(self.numbers[line])
        return {other: sorted(own) for other, own in rows.items()}

    def _is_meant(self, other: int, aligned: int, counts: Counter[int]) -> bool:
        """Whether a row that has both was `aligned` with a word too many, too few, or wrongly."""
        ours, theirs = self._target_terms[aligned][0], self._target_terms[other][0]
        if ours != theirs and theirs in ours:
            # 脑卒中 beside 卒中 is another translation, if it is no single accident.
            return counts[aligned] == 1 or not ours.endswith(theirs)
        return counts[other] > counts[aligned]


def _occurs(term: str, text: str, language: Language) -> bool:
    """Whether `text` has `term`, in any case, script or inflection."""
    if chinese.has_han(term):
        return term_key(term, language).casefold() in term_key(text, language).casefold()
    ours, theirs = (
        " ".join(map(language.stem, re.findall(r"[^\W\u3400-\u9fff]+", own)))
        for own in (term, text)
    )
    # German joins a term into compounds.
    if f" {ours} " in f" {theirs} " or (language.capitalises_nouns and ours in theirs):
        return True
    return f" {term_key(term, language)} " in f" {term_key(text, language)} "
