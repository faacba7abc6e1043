"""The source words that each target word translates. Synonyms share them; tea and coffee do not."""

import numpy as np
import polars as pl

from analyze.dump.ragged import Ragged
from analyze.dump.vocabulary import Vocabulary
from analyze.examples import alignment
from analyze.synonyms.lexicon import Lexicon
from analyze.text.aligner import translation_counts
from analyze.text.language import detect_language
from analyze.text.words import FOLLOWS_A_WORD, split_words

_PROFILE_SIZE = 8


def align_with_source(
    sample: pl.DataFrame, lexicon: Lexicon, vocabulary: Vocabulary
) -> tuple[pl.DataFrame | None, Lexicon]:
    """Align target words with source words.

    Args:
        sample: Examples, with their target `words` and their `source` ids.
        lexicon: The target words.
        vocabulary: The vocabulary of the source.

    Returns:
        The profiles, or None if the dump has no source text. They have a row per `entry` and
        `item` (a source word), whose `value`s make a vector of length 1 for each entry. Then the
        lexicon, in which the translations of names are marked as names.
    """
    sample = sample.filter(pl.col("cells") > 0)
    words = split_words(alignment.texts_of(sample["source"], vocabulary))
    if words.is_empty():
        return None, lexicon
    commonest = words.group_by("word").len().sort("len", "word", descending=True)["word"]
    language = detect_language(commonest)
    stem = pl.col("word").replace_strict({word: language.stem(word) for word in commonest})
    source = words.select(
        "line",
        item=stem.rank("dense").cast(pl.Int64),
        capital=pl.col("word").str.contains(r"^\p{Lu}\p{Ll}"),
        inner=FOLLOWS_A_WORD,
    )
    target = (
        sample.select(line=pl.int_range(pl.len()), word="words")
        .explode("word")
        .join(lexicon.forms.select("word", "entry"), on="word", maintain_order="left")
    )
    # Item 0 is the empty word, which takes the target words that translate nothing.
    items = pl.concat([source, source.with_columns(pl.col("item") * 0)])
    item, entry, count = translation_counts(
        Ragged(items["item"].to_numpy(), items["line"].to_numpy(), sample.height).distinct(),
        Ragged(target["entry"].to_numpy(), target["line"].to_numpy(), sample.height),
    )
    profiles = (
        pl.DataFrame({"entry": entry.astype(np.uint32), "item": item, "value": count})
        .filter(pl.col("item") > 0)
        .sort("value", "item", descending=True)
        .group_by("entry", maintain_order=True)
        .head(_PROFILE_SIZE)
        .with_columns(pl.col("value") / (pl.col("value") ** 2).sum().over("entry").sqrt())
    )
    if not language.capitalises_nouns:
        lexicon = lexicon.with_names(_names(profiles, source))
    return profiles, lexicon


def similarity(pairs: pl.DataFrame, profiles: pl.DataFrame | None) -> pl.DataFrame:
    """Compare the source words of `a` and `b`, for each row of `pairs`.

    Returns:
        `same_source`, the cosine of their profiles, and `second_source`, the part of it that the
        second most shared source word gives. Both are null where a word has no profile.
    """
    a, b = pairs["a"].to_numpy(), pairs["b"].to_numpy()
    terms = np.full((_PROFILE_SIZE, pairs.height), np.nan)
    if profiles is not None:
        # Arrays with a row per entry are three times faster than a join.
        entry, slot = profiles.select("entry", slot=pl.int_range(pl.len()).over("entry"))
        shape = (max(np.max(part, initial=0) for part in (entry.to_numpy(), a, b)) + 1, len(terms))
        items, values = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
        items[entry, slot], values[entry, slot] = profiles["item"], profiles["value"]
        values[items[:, 0] < 0] = np.nan
        other_items, other_values = items[b], values[b]
        for index in range(_PROFILE_SIZE):
            same = other_items == items[a, index][:, None]
            terms[index] = np.einsum("ij,ij->i", same, other_values) * values[a, index]
    terms.sort(axis=0)
    return pl.DataFrame({"same_source": terms.sum(0), "second_source": terms[-2]}).fill_nan(None)


def _names(profiles: pl.DataFrame, source: pl.DataFrame) -> pl.Series:
    """Capitals in the source mark names where the target's cannot, as in German or Chinese."""
    items = source.group_by("item").agg(
        name=(pl.col("capital") & pl.col("inner")).any() & (pl.col("capital").mean() > 0.8)
    )
    shares = profiles.join(items.filter("name"), on="item").group_by("entry")
    return shares.agg((pl.col("value") ** 2).sum()).filter(pl.col("value") > 0.6)["entry"]
