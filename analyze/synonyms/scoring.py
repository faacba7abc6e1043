"""The evidence of the top-k lists: shortlist pairs of words, and weigh their signals.

The weights in weights.json are fitted. The other constants were chosen by hand.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import polars as pl

from analyze.scan import Frames
from analyze.synonyms.cooccurrence import used_differently
from analyze.synonyms.counts import estimate_support
from analyze.synonyms.lexicon import Lexicon
from analyze.synonyms.source_words import (
    similarity,
)
from analyze.text.chinese import is_particle
from analyze.text.relations import are_opposites, relation

# What the model saw when it predicted a word: a source, the word itself, or only its context.
ModelInput = Literal["source", "word", "context"]

LEAST_SUPPORT = 2
_PARTNERS = 30
_BEST_PAIRS = 100
# Added to each word's total, so that two rare words need more than one meeting.
_PRIOR_WEIGHT = 2.0
_PRIOR_MASS = 0.3

WEIGHTS_FILE = Path(__file__).with_name("weights.json")  # written by `make fit-synonyms`
FITTED: dict[str, dict[str, float]] = json.loads(WEIGHTS_FILE.read_bytes())
# These cannot be fitted to a thesaurus. WordNet treats leader and leadership as synonyms, and the
# other two matter only in Chinese, where replacing one character often makes a word by chance.
_CHOSEN_WITH_WORD = {"mutual": 0.3, "one_way": -0.7, "kin": -0.95}


def shortlist(evidence: pl.DataFrame, lexicon: Lexicon, repeats: float) -> pl.DataFrame:
    """The pairs (a < b) that the second pass counts, with their `mutual`, `crowd` and `rank`.

    Args:
        evidence: `Completions.evidence`.
        lexicon: The words of the corpus.
        repeats: How many times each example was recorded, on average.
    """
    both_ways = pl.concat([evidence, evidence.rename({"a": "b", "b": "a"})], how="diagonal")
    totals = both_ways.group_by("a").agg(total=pl.col("weight").sum() + _PRIOR_WEIGHT * repeats)
    entries = lexicon.entries
    # Squaring the sum of roots counts evidence double when it comes from both directions.
    pairs = (
        both_ways.group_by("a", "b")
        .agg(pl.col("count").sum(), weight=pl.col("weight").sqrt().sum() ** 2)
        .filter(pl.col("count") >= LEAST_SUPPORT / 2)
        .join(totals, on="a")
        .join(totals.rename({"a": "b"}), on="b")
        .with_columns(mutual=pl.col("weight") / (pl.col("total") * pl.col("total_right")).sqrt())
    )
    # Where every noun has a capital, it tells the part of speech.
    either_term = entries["term"].gather(pairs["a"]) | entries["term"].gather(pairs["b"])
    alike = entries["capital"].gather(pairs["a"]) == entries["capital"].gather(pairs["b"])
    pairs = (
        pairs.filter(alike | either_term)
        .with_columns(pl.col("mutual").round_sig_figs(8))
        .with_columns(
            rank=pl.col("mutual").rank("min", descending=True).over("a"),
            other_rank=pl.col("mutual").rank("min", descending=True).over("b"),
            crowd=pl.col("mutual").sum().over("a") * pl.col("mutual").sum().over("b"),
        )
        .filter(pl.col("a") < pl.col("b"), pl.min_horizontal("rank", "other_rank") <= _PARTNERS)
    )
    rank = pl.col("rank").cast(pl.Float64) * pl.col("other_rank")
    return pairs.select("a", "b", "mutual", "crowd", rank=rank).sort("a", "b")


def with_signals(
    pairs: pl.DataFrame,
    contexts: Frames,
    lexicon: Lexicon,
    profiles: pl.DataFrame | None,
    repeats: float,
) -> pl.DataFrame:
    """The shortlisted `pairs` that have enough support, with the `contexts` from `PairJob`."""
    occurrences = pl.col("forward") + pl.col("backward")
    masses = contexts["entries"]
    pairs = (
        pairs.join(contexts["pairs"], on=["a", "b"])
        .with_columns(support=estimate_support(occurrences, pl.col("seen"), repeats))
        .filter(pl.col("support") >= LEAST_SUPPORT)
        .join(masses.select(a="entry", a_mass="mass", a_lists="lists"), on="a")
        .join(masses.select(b="entry", b_mass="mass", b_lists="lists"), on="b")
        .with_columns(
            pl.col("overlap", "shared", "follows", "near", "lists", "^[ab]_.*$") / repeats
        )
    )
    entries, language = lexicon.entries, lexicon.language
    words, others = entries["shown"].gather(pairs["a"]), entries["shown"].gather(pairs["b"])
    spelled = list(zip(words, others, strict=True))
    same_source, second_source = similarity(pairs, profiles)
    return pairs.with_columns(
        word=words,
        synonym=others,
        relation=pl.Series([relation(*pair, language) for pair in spelled], dtype=pl.String),
        opposed=pl.Series([are_opposites(*pair, language) for pair in spelled], dtype=pl.Boolean),
        grammar=pl.Series([any(map(is_particle, pair)) for pair in spelled], dtype=pl.Boolean),
        used_differently=used_differently(pairs, contexts, repeats),
        same_source=same_source,
        second_source=second_source,
    ).filter(pl.col("relation").is_in(["none", "same_root"]))


def features() -> dict[str, pl.Expr]:
    """The inputs of the score. Each is bounded, so that a larger dump does not inflate scores."""
    masses = (pl.col("a_mass") + _PRIOR_MASS) * (pl.col("b_mass") + _PRIOR_MASS)
    lists = (pl.col("a_lists") + 5) * (pl.col("b_lists") + 5)
    return {
        "bias": pl.lit(1.0),
        "mutual": (pl.col("mutual") + 0.002).log(),
        "one_way": (pl.min_horizontal("forward", "backward") == 0).cast(pl.Float64),
        "overlap": (pl.col("overlap") / masses.sqrt() + 0.005).log(),
        "lists": (pl.col("lists") / lists.sqrt() + 0.01).log(),
        "spread": (pl.col("shared") / (pl.col("shared") + 30) + 0.01).log(),
        "rank": pl.col("rank").log(),
        "crowd": (pl.col("crowd") + 0.01).log(),
        "contrast": (1 + 20 * pl.col("follows") / (pl.col("overlap") + 0.5)).log(),
        "near": (1 + 20 * pl.col("near") / (pl.col("support") + 5)).log(),
        "source": (pl.col("same_source").fill_null(0.1) + 0.05).log(),
        "kin": (pl.col("relation") == "same_root").cast(pl.Float64),
    }


def source_agreement(pairs: pl.DataFrame) -> float | None:
    """The fraction of the model's most confused `pairs` that translate the same source words."""
    best = pairs.drop_nulls("same_source").top_k(_BEST_PAIRS, by=["mutual", "a", "b"])
    # A small vocabulary has few synonyms, and after them come pairs that are barely confused.
    weights = best["mutual"]
    if not weights.sum():
        return None
    return float(weights.filter(best["same_source"] >= 0.3).sum()) / float(weights.sum())


def choose_weights(pairs: pl.DataFrame, model_input: ModelInput) -> Mapping[str, float]:
    """The score's weights. Alignment counts for more if a translator ignores its source."""
    fitted = FITTED[model_input]
    if model_input != "source":
        return fitted | _CHOSEN_WITH_WORD if model_input == "word" else fitted
    agreement = source_agreement(pairs)
    neglect = 0.0 if agreement is None else max(0.7 - agreement, 0)
    return fitted | {"source": fitted["source"] + 1.5 * neglect}


def score(weights: Mapping[str, float]) -> pl.Expr:
    terms = features()
    return 1 / (1 + (-pl.sum_horizontal(terms[name] * weights[name] for name in weights)).exp())


def trusted(model_input: ModelInput) -> pl.Expr:
    """Whether `analyze augment` may use a pair. Opposites score high too, so this is stricter."""
    apart = (pl.col("follows") < 0.05 * pl.col("overlap")) & (
        30 * pl.col("near") < pl.col("support")
    )
    # A compound is mostly narrower than its part. Chinese has true pairs of that shape.
    word, synonym = (pl.col(name).str.to_lowercase() for name in ("word", "synonym"))
    inside = word.str.contains(synonym, literal=True) | synonym.str.contains(word, literal=True)
    distinct = (pl.col("relation") == "none") & (~inside | word.str.contains(r"^\p{Han}"))
    both_ways = pl.min_horizontal("forward", "backward") > 0
    # 1 where the model offers the two in the same proportion everywhere.
    proportional = pl.col("overlap") / (pl.col("a_mass") * pl.col("b_mass")).sqrt()
    if model_input == "source":
        supported = (pl.col("support") >= 3) & (both_ways | (pl.col("score") >= 0.65))
        # Two senses of one source word (clock and watch, from "Uhr") share no second one, and
        # the model tells from the sentence which is meant. It cannot tell synonyms apart.
        one_sense = (proportional >= 0.55) | (
            (proportional >= 0.3) & (pl.col("second_source") >= 0.1)
        )
        agree = supported & one_sense & (pl.col("same_source") >= 0.45) & (pl.col("score") >= 0.5)
    else:
        # Members of a set, such as the units of time, are nearly always offered together.
        in_a_set = pl.col("lists") > 0.45 * (pl.col("a_lists") * pl.col("b_lists")).sqrt()
        supported = (pl.col("support") >= 5) & both_ways
        sure = pl.col("score") >= 0.3
        if model_input == "word":
            sure = (pl.col("score") >= 0.4) & (proportional >= 0.33)
        agree = supported & ~in_a_set & (pl.col("rank") <= 2) & sure
    return (
        apart & distinct & agree & ~pl.any_horizontal("opposed", "grammar", "used_differently")
    ).fill_null(False)
