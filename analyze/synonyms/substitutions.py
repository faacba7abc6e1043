"""The places where the model's top-k list has a synonym of the label's word."""

from collections.abc import Iterable

import polars as pl

from analyze.synonyms.mine import Thesaurus


def substitutions(
    records: pl.DataFrame,
    thesaurus: Thesaurus,
    pairs: Iterable[tuple[str, str]] | None = None,
) -> pl.DataFrame:
    """Find where a word could be replaced by a synonym.

    Args:
        records: Records that the thesaurus was mined from.
        thesaurus: The mined pairs.
        pairs: The user's pairs, to use instead. All of them are trusted.

    Returns:
        A row per occurrence and `candidate`: `record` (its row), `word`, `position`, `tokens`,
        the candidate's `probability`, and the pair's `score` and `trusted`.
    """
    found = thesaurus.reader.read(records)
    lexicon, completions = thesaurus.evidence.lexicon, thesaurus.evidence.completions
    candidates = found.candidates.join(lexicon.forms.select("word", a="entry"), on="word")
    forms = completions.words.select("prefix", "complete", "b", "count", candidate="word")
    if pairs is None:
        options = (
            completions.safe.join(_mined(thesaurus), on=["a", "b"])
            .join(forms, on=["prefix", "complete", "b"])
            .with_columns(pl.col("fraction") * _fraction_within("a", "prefix", "complete", "b"))
        )
    else:
        options = _given(thesaurus, pairs, forms)
    swaps = (
        candidates.join(options, on=["a", "prefix", "complete"])
        .group_by("occurrence", "candidate")
        .agg(
            (pl.col("probability") * pl.col("fraction")).sum().round_sig_figs(6),
            pl.col("score", "trusted").first(),
        )
        .sort("occurrence", "probability", "candidate", descending=[False, True, False])
    )
    words = found.words.select("position", "tokens", record="line", word="written")
    return swaps.drop("occurrence").hstack(words[swaps["occurrence"]])


def _fraction_within(*group: str) -> pl.Expr:
    return pl.col("count") / pl.col("count").sum().over(group)


def _both_ways(pairs: pl.DataFrame) -> pl.DataFrame:
    both = pl.concat([pairs, pairs.rename({"a": "b", "b": "a"})], how="diagonal")
    return both.unique(["a", "b"]).filter(pl.col("a") != pl.col("b"))


def _mined(thesaurus: Thesaurus) -> pl.DataFrame:
    entries = thesaurus.evidence.lexicon.entries
    pairs = thesaurus.pairs.join(entries.select(word_key="key", a="entry"), on="word_key").join(
        entries.select(synonym_key="key", b="entry"), on="synonym_key"
    )
    return _both_ways(pairs.select("a", "b", "score", "trusted"))


def _given(
    thesaurus: Thesaurus, pairs: Iterable[tuple[str, str]], forms: pl.DataFrame
) -> pl.DataFrame:
    """The user's pairs count where a prefix is safely the word, or spells all of it."""
    numbers = [(thesaurus.entry_of(word), thesaurus.entry_of(other)) for word, other in pairs]
    listed = pl.DataFrame(numbers, schema={"a": pl.UInt32, "b": pl.UInt32}, orient="row")
    options = (
        _both_ways(listed.drop_nulls())
        .join(forms, on="b")
        .join(thesaurus.evidence.completions.safe, on=["a", "prefix", "complete", "b"], how="left")
    )
    completed = pl.col("fraction") * _fraction_within("a", "prefix", "complete", "b")
    fraction = completed.fill_null(pl.when(pl.col("prefix") == pl.col("candidate")).then(1.0))
    return options.with_columns(fraction=fraction, score=1.0, trusted=True).drop_nulls("fraction")
