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
    lexicon, completions = thesaurus.lexicon, thesaurus.completions
    if pairs is None:
        listed = thesaurus.pairs.select("score", "trusted", a="word_entry", b="synonym_entry")
    else:
        entries = [tuple(map(lexicon.entry_of, pair)) for pair in pairs]
        listed = pl.DataFrame(entries, {"a": pl.UInt32, "b": pl.UInt32}, orient="row")
        listed = listed.with_columns(score=1.0, trusted=True)
    # A prefix counts where it is safely the synonym, and is divided among that word's forms. For
    # the user's pairs it also counts where it spells all of the synonym.
    completion = ["a", "prefix", "complete", "b"]
    of_form = pl.col("fraction") * pl.col("count") / pl.col("count").sum().over(completion)
    spelled = (pl.col("prefix") == pl.col("candidate")) & (pairs is not None)
    options = (
        pl.concat([listed, listed.rename({"a": "b", "b": "a"})], how="diagonal")
        .unique(["a", "b"])
        .filter(pl.col("a") != pl.col("b"))
        .join(completions.words.rename({"word": "candidate"}), on="b")
        .join(completions.safe, on=completion, how="left")
        .with_columns(fraction=of_form.fill_null(pl.when(spelled).then(1.0)))
        .drop_nulls("fraction")
    )
    found = thesaurus.reader.read(records)
    swaps = (
        found.candidates.join(lexicon.forms.select("word", a="entry"), on="word")
        .join(options, on=["a", "prefix", "complete"])
        .group_by("occurrence", "candidate")
        .agg(
            (pl.col("probability") * pl.col("fraction")).sum().round_sig_figs(6),
            pl.col("score", "trusted").first(),
        )
        .sort("occurrence", "probability", "candidate", descending=[False, True, False])
    )
    words = found.words.select("position", "tokens", record="line", word="written")
    return swaps.drop("occurrence").hstack(words[swaps["occurrence"]])
