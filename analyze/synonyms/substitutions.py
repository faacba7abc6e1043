"""Where a word could be replaced: the model backed a synonym of it in that very place."""

from collections.abc import Iterable

import polars as pl

from analyze.synonyms import places
from analyze.synonyms.mine import Thesaurus
from analyze.text.words import with_character_offsets

# What `substitutions` reads.
COLUMNS = places.COLUMNS


def substitutions(
    records: pl.DataFrame,
    thesaurus: Thesaurus,
    pairs: Iterable[tuple[str, str]] | None = None,
) -> pl.DataFrame:
    """A row per occurrence of a word and candidate that forms a pair with it.

    Columns: record (its row), text, start and end (characters), position, tokens, word, candidate,
    exact (not completed from its first piece), probability, label_probability, score and trusted.
    `pairs` stands in for the mined pairs, and all of them are trusted.
    """
    reading = thesaurus.reading
    found = reading.find(records)
    lexicon, links = thesaurus.evidence.lexicon, thesaurus.evidence.links
    backed = reading.backed(found).join(lexicon.forms.select("word", a="entry"), on="word")
    forms = links.completions.select("head", "closed", "b", "count", candidate="word")
    if pairs is None:
        options = (
            links.safe.join(_mined(thesaurus), on=["a", "b"])
            .join(forms, on=["head", "closed", "b"])
            .with_columns(pl.col("share") * _share("a", "head", "closed", "b"))
        )
    else:
        options = _given(thesaurus, pairs, forms)
    swaps = (
        backed.join(options, on=["a", "head", "closed"])
        .group_by("place", "candidate")
        .agg(
            (pl.col("probability") * pl.col("share")).sum().round_sig_figs(6),
            pl.col("score", "trusted").first(),
            exact=(pl.col("head") == pl.col("candidate")).any(),
        )
        .sort("place", "probability", "candidate", descending=[False, True, False])
    )
    words = with_character_offsets(found.texts, found.words[swaps["place"]])
    return swaps.select(
        record=words["line"],
        text=pl.Series(found.texts, dtype=pl.String).gather(words["line"]),
        start=words["start"],
        end=words["end"],
        position=words["position"],
        tokens=words["tokens"],
        word=words["written"],
        candidate="candidate",
        exact="exact",
        probability="probability",
        label_probability=words["label_probability"],
        score="score",
        trusted="trusted",
    )


def _share(*group: str) -> pl.Expr:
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
    """The user's pairs count where a head is safely the word, or spells all of it."""
    numbers = [(thesaurus.entry_of(word), thesaurus.entry_of(other)) for word, other in pairs]
    listed = pl.DataFrame(numbers, schema={"a": pl.UInt32, "b": pl.UInt32}, orient="row")
    options = (
        _both_ways(listed.drop_nulls())
        .join(forms, on="b")
        .join(thesaurus.evidence.links.safe, on=["a", "head", "closed", "b"], how="left")
    )
    completed = pl.col("share") * _share("a", "head", "closed", "b")
    share = completed.fill_null(pl.when(pl.col("head") == pl.col("candidate")).then(1.0))
    return options.with_columns(share=share, score=1.0, trusted=True).drop_nulls("share")
