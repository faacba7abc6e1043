"""Evidence against a pair, from how the corpus uses its two words.

Related terms fit the same sentences as synonyms do. But two words that often share a sentence mean
two things (prevalence, incidence), and so do words with different fixed neighbours (acute
respiratory, adverse effects).
"""

import polars as pl

from analyze.scan import Frames, sum_by

_TIMES_CHANCE, _LEAST_TOGETHER = 10, 0.05  # the second is a fraction of the rarer word's texts
_BOUND_FRACTION, _BOUND_USES = 1 / 3, 3
# Past this many, each word keeps its commonest neighbours, to bound memory.
_MOST_NEIGHBOURS, _NEIGHBOURS_PER_WORD = 2_000_000, 50


def count_cooccurrence(words: pl.DataFrame, pairs: pl.DataFrame, texts: int) -> Frames:
    """Count which words share a text, and which are neighbours. `merge_cooccurrence` sums parts.

    Args:
        words: The content words: `line`, `occurrence` (their position in order) and `entry`.
        pairs: The entries `a` and `b` of the pairs to count.
        texts: The number of texts.
    """
    present = words.select("line", "entry").unique()
    together = (
        present.join(pairs.select("a", "b"), left_on="entry", right_on="a")
        .join(present, left_on=["line", "b"], right_on=["line", "entry"], how="semi")
        .select("b", a="entry", together=1.0)
    )
    uses = words.group_by("entry").agg(uses=pl.len() * 1.0, lines=pl.col("line").n_unique() * 1.0)
    # The row without an entry counts the texts.
    uses = pl.concat([uses, pl.DataFrame({"lines": [float(texts)]})], how="diagonal")
    following = words.select("line", occurrence=pl.col("occurrence") - 1, other="entry")
    beside = words.join(following, on=["line", "occurrence"])
    neighbours = [
        beside.select("entry", "other", after=True, count=1.0),
        beside.select(entry="other", other="entry", after=False, count=1.0),
    ]
    return merge_cooccurrence(
        {"together": together, "uses": uses, "neighbours": pl.concat(neighbours)}
    )


def merge_cooccurrence(parts: Frames) -> Frames:
    neighbours = sum_by(parts["neighbours"], "entry", "other", "after")
    if neighbours.height > _MOST_NEIGHBOURS:
        ordered = neighbours.sort("count", "other", "after", descending=True)
        neighbours = ordered.group_by("entry").head(_NEIGHBOURS_PER_WORD)
    return {
        "together": sum_by(parts["together"], "a", "b"),
        "uses": sum_by(parts["uses"], "entry"),
        "neighbours": neighbours,
    }


def used_differently(pairs: pl.DataFrame, counts: Frames, repeats: float = 1.0) -> pl.Series:
    """For each of `pairs`, whether the text uses its words for two things."""
    uses, neighbours = counts["uses"], counts["neighbours"]
    texts = uses.filter(pl.col("entry").is_null())["lines"].sum()
    pairs = pairs.select("a", "b").with_row_index("pair")
    together = pl.col("together")
    met = (
        pairs.join(counts["together"], on=["a", "b"])
        .join(uses.select(a="entry", a_lines="lines"), on="a")
        .join(uses.select(b="entry", b_lines="lines"), on="b")
        .filter(
            together * texts >= _TIMES_CHANCE * pl.col("a_lines") * pl.col("b_lines"),
            together >= _LEAST_TOGETHER * pl.min_horizontal("a_lines", "b_lines"),
        )
    )
    bound = neighbours.join(uses, on="entry").filter(
        pl.col("count") >= _BOUND_FRACTION * pl.col("uses"),
        pl.col("count") >= _BOUND_USES * repeats,
    )
    apart = [
        pairs.join(bound, left_on=own, right_on="entry").join(
            neighbours,
            left_on=[other, "other", "after"],
            right_on=["entry", "other", "after"],
            how="anti",
        )
        for own, other in ("ab", "ba")
    ]
    return pairs["pair"].is_in(pl.concat(part["pair"] for part in (met, *apart)).implode())
