"""From heads to whole words: which word the model was starting, where the corpus can tell."""

from dataclasses import dataclass

import polars as pl

from analyze.synonyms.lexicon import Lexicon
from analyze.synonyms.sources import Sources, similarity

_COMPLETIONS = 30  # the commonest words that a head may lead to
_UNSEEN_COUNT = 0.5
_LEAST_AFFINITY = 0.02
# The claim of all the words that the corpus lacks, on a head that is only a beginning.
_UNKNOWN_CLAIM = 0.06
# A completion is safe when the word takes at least this share of its head.
_SAFE_SHARE = 0.5


@dataclass(frozen=True)
class Links:
    # head, closed, word, b (its entry) and count: the words that each head begins.
    completions: pl.DataFrame
    # a, head, closed, b and share: in the place of entry a, this head safely stands for entry b.
    safe: pl.DataFrame
    # a, b, weight and count: all the evidence for b in the place of a, each head by its share.
    backing: pl.DataFrame


def link(
    edges: pl.DataFrame, heads: pl.DataFrame, lexicon: Lexicon, sources: Sources | None
) -> Links:
    usable = lexicon.entries.filter("usable")["entry"].implode()
    edges = (
        edges.join(lexicon.forms.select("word", a="entry"), on="word")
        .filter(pl.col("a").is_in(usable))
        .group_by("a", "head", "closed")
        .agg(pl.col("weight", "count").sum())
    )
    completions = _completions(heads, lexicon)
    choices = (
        completions.group_by("head", "closed", "b")
        .agg(uses=pl.col("count").sum(), spelled=(pl.col("head") == pl.col("word")).any())
        .with_columns(prior=pl.col("uses") / pl.col("uses").sum().over("head", "closed"))
        .sort("uses", "b", descending=True)
        .group_by("head", "closed")
        .head(_COMPLETIONS)
    )
    options = edges.with_row_index("edge").join(choices, on=["head", "closed"])
    options = options.join(_affinities(options, edges, sources), on=["a", "b"])
    claim = pl.col("affinity") * pl.col("uses")
    rivals = claim.sum().over("edge") + _UNKNOWN_CLAIM * ~pl.col("spelled")
    options = options.with_columns(share=claim / rivals).filter(
        pl.col("a") != pl.col("b"), pl.col("b").is_in(usable)
    )
    backing = options.group_by("a", "b").agg((pl.col("weight", "count") * pl.col("share")).sum())
    safe = options.filter(pl.col("share") >= _SAFE_SHARE)
    return Links(completions, safe.select("a", "head", "closed", "b", "share"), backing)


def _completions(heads: pl.DataFrame, lexicon: Lexicon) -> pl.DataFrame:
    forms = lexicon.forms.select("word", b="entry", count=pl.col("count").cast(pl.Float64))
    whole = forms.with_columns(pl.col("count").clip(_UNSEEN_COUNT), head="word")
    unseen = whole.filter(pl.col("count") < 1)
    started = heads.cast({"count": pl.Float64}).join(forms.drop("count"), on="word")
    open_ended = pl.concat([started, unseen], how="diagonal").with_columns(closed=False)
    return pl.concat([open_ended, whole.with_columns(closed=True)], how="diagonal")


def _affinities(
    options: pl.DataFrame, edges: pl.DataFrame, sources: Sources | None
) -> pl.DataFrame:
    """How likely b is in a's place, apart from this head: b calls a up, or translates the same."""
    totals = edges.group_by("a").agg(total=pl.col("weight").sum())
    pairs = (
        options.group_by("a", "b")
        .agg((pl.col("weight") * pl.col("prior").sqrt()).sum())
        .join(totals, on="a")
    )
    answers = pairs.select(a="b", b="a", answer=pl.col("weight") / pl.col("total"))
    pairs = pairs.join(answers, on=["a", "b"], how="left")
    affinity = _LEAST_AFFINITY + pl.col("answer").fill_null(0)
    if sources:
        affinity += pl.lit(similarity(pairs, sources.profiles).fill_null(0))
    # A head that the label's own word can follow is most likely an inflection of it.
    own = pl.col("a") == pl.col("b")
    return pairs.select("a", "b", affinity=pl.when(own).then(1.0).otherwise(affinity))
