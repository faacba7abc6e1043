"""Evidence against a pair: a writer who lists two terms side by side means two things."""

from collections.abc import Iterable

import polars as pl

from analyze.synonyms.evidence import Pair
from analyze.text.terms import TermIndex

_SEPARATOR = r"(?:[,、/，]|\b(?:and|or|nor|vs|versus|than|und|oder|et|ou)\b|[和与及或]|以及|或者)"
_LONGEST_LIST = 60  # characters between two of its items


def count_shared_rows(index: TermIndex, pairs: Iterable[Pair]) -> dict[Pair, tuple[int, int]]:
    """For the `pairs` that share a row: in how many rows, and in how many they are in one list."""
    terms = index.terms.select("key", "term")
    numbered = (
        pl.DataFrame(list(pairs), dict.fromkeys("ab", pl.String), orient="row")
        .join(terms.rename({"key": "a"}), on="a")
        .join(terms.rename({"key": "b"}), on="b")
        # Terms are numbered by frequency, and starting from the rarer keeps the join small.
        .select(
            "a",
            "b",
            term=pl.max_horizontal("term", "term_right"),
            other=pl.min_horizontal("term", "term_right"),
        )
    )
    places = index.occurrences.select("term", "line", "start", "end")
    met = (
        numbered.join(places, on="term")
        .join(places.rename({"term": "other"}), on=["other", "line"])
        .with_columns(
            opens=pl.min_horizontal("end", "end_right"),
            closes=pl.max_horizontal("start", "start_right"),
        )
        .filter(pl.col("opens") <= pl.col("closes"))
    )
    text = pl.lit(pl.Series(index.texts, dtype=pl.String)).gather(pl.col("line"))
    between = text.str.slice("opens", pl.col("closes") - pl.col("opens"))
    listed = (
        (pl.col("closes") - pl.col("opens") <= _LONGEST_LIST)
        & between.str.contains(rf"^\s*{_SEPARATOR}")
        & between.str.contains(rf"{_SEPARATOR}\s*(?:(?:the|an?)\s+)?$")
    )
    counts = (
        met.with_columns(listed=listed)
        .group_by("a", "b")
        .agg(rows=pl.col("line").n_unique(), lists=pl.col("line").filter("listed").n_unique())
    )
    return {(a, b): (rows, lists) for a, b, rows, lists in counts.iter_rows()}
