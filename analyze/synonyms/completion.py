"""Complete each top-k prefix to the word of the corpus that the model was most likely starting."""

from dataclasses import dataclass

import polars as pl

from analyze.synonyms.lexicon import Lexicon
from analyze.synonyms.source_words import similarity

_COMPLETIONS = 30  # the commonest words that a prefix may lead to
_UNSEEN_COUNT = 0.5
_LEAST_AFFINITY = 0.02
# The weight of all the words that the corpus lacks, as completions of a prefix that is no word.
_UNKNOWN_CLAIM = 0.06
# A completion is safe when the word has at least this fraction of its prefix's weight.
_SAFE_FRACTION = 0.5


@dataclass(frozen=True)
class Completions:
    """`a` is the lexicon entry of a label, and `b` is that of a completion."""

    words: pl.DataFrame  # prefix, complete, word, b, count: the words that each prefix begins
    safe: pl.DataFrame  # a, prefix, complete, b, fraction: where a is the label, prefix means b
    unambiguous: pl.DataFrame  # prefix, complete, entry: what a prefix means, whatever the label
    evidence: pl.DataFrame  # a, b, weight, count: the sums over all prefixes, each by its fraction


def complete_prefixes(
    candidates: pl.DataFrame,
    prefixes: pl.DataFrame,
    lexicon: Lexicon,
    profiles: pl.DataFrame | None,
) -> Completions:
    """Divide each candidate's weight among the words that begin with its prefix.

    Args:
        candidates: The counts of each word's top-k candidates, from `WordCountJob`.
        prefixes: The counts of each word's own prefixes, from the same job.
        lexicon: The words of the corpus.
        profiles: For a translator, the source words of each entry.
    """
    usable = pl.col("b").is_in(lexicon.usable["entry"].implode())
    candidates = (
        candidates.join(lexicon.usable.select("word", a="entry"), on="word")
        .group_by("a", "prefix", "complete")
        .agg(pl.col("weight", "count").sum())
    )
    completions = _completions(prefixes, lexicon)
    choices = (
        completions.group_by("prefix", "complete", "b")
        .agg(uses=pl.col("count").sum(), spelled=(pl.col("prefix") == pl.col("word")).any())
        .with_columns(prior=pl.col("uses") / pl.col("uses").sum().over("prefix", "complete"))
        .sort("uses", "b", descending=True)
        .group_by("prefix", "complete")
        .head(_COMPLETIONS)
    )
    options = candidates.with_row_index("candidate").join(choices, on=["prefix", "complete"])
    options = options.join(_affinities(options, candidates, profiles), on=["a", "b"])
    weight = pl.col("affinity") * pl.col("uses")
    total = weight.sum().over("candidate") + _UNKNOWN_CLAIM * ~pl.col("spelled")
    options = options.with_columns(fraction=weight / total).filter(
        pl.col("a") != pl.col("b"), usable
    )
    evidence = options.group_by("a", "b").agg(
        (pl.col("weight", "count") * pl.col("fraction")).sum()
    )
    safe = options.filter(pl.col("fraction") >= _SAFE_FRACTION)
    unambiguous = (
        completions.group_by("prefix", "complete", "b")
        .agg(pl.col("count").sum())
        .filter(2 * pl.col("count") > pl.col("count").sum().over("prefix", "complete"), usable)
        .select("prefix", "complete", entry="b")
    )
    safe = safe.select("a", "prefix", "complete", "b", "fraction")
    return Completions(completions, safe, unambiguous, evidence)


def _completions(prefixes: pl.DataFrame, lexicon: Lexicon) -> pl.DataFrame:
    forms = lexicon.forms.select("word", b="entry", count=pl.col("count").cast(pl.Float64))
    whole = forms.with_columns(pl.col("count").clip(_UNSEEN_COUNT), prefix="word")
    unseen = whole.filter(pl.col("count") < 1)
    started = prefixes.cast({"count": pl.Float64}).join(forms.drop("count"), on="word")
    open_ended = pl.concat([started, unseen], how="diagonal").with_columns(complete=False)
    return pl.concat([open_ended, whole.with_columns(complete=True)], how="diagonal")


def _affinities(
    options: pl.DataFrame, candidates: pl.DataFrame, profiles: pl.DataFrame | None
) -> pl.DataFrame:
    """How likely b replaces a: higher if a is a candidate for b, or they share source words."""
    totals = candidates.group_by("a").agg(total=pl.col("weight").sum())
    pairs = (
        options.group_by("a", "b")
        .agg((pl.col("weight") * pl.col("prior").sqrt()).sum())
        .join(totals, on="a")
    )
    answers = pairs.select(a="b", b="a", answer=pl.col("weight") / pl.col("total"))
    pairs = pairs.join(answers, on=["a", "b"], how="left")
    same_source = similarity(pairs, profiles)["same_source"].fill_null(0)
    affinity = _LEAST_AFFINITY + pl.col("answer").fill_null(0) + pl.lit(same_source)
    # A prefix that the label's own word can follow is most likely an inflection of it.
    own = pl.col("a") == pl.col("b")
    return pairs.select("a", "b", affinity=pl.when(own).then(1.0).otherwise(affinity))
