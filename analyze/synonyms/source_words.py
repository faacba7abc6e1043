"""The source words that each target word translates. Synonyms share them; tea and coffee do not."""

from collections.abc import Iterator
from dataclasses import dataclass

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


@dataclass(frozen=True)
class SourceWords:
    profiles: pl.DataFrame  # entry, item (a source word), value: vectors of length 1
    names: pl.Series  # the entries that translate names


def align_with_source(
    sample: pl.DataFrame, lexicon: Lexicon, vocabulary: Vocabulary
) -> SourceWords | None:
    """Align target words with source words. Returns None if the dump has no source text.

    Args:
        sample: Examples, with their target `words` and their `source` ids.
        lexicon: The target words.
        vocabulary: The vocabulary of the source.
    """
    sample = sample.filter(pl.col("cells") > 0)
    words = split_words(alignment.texts_of(sample["source"], vocabulary))
    if words.is_empty():
        return None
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
    names = profiles["entry"].clear() if language.capitalises_nouns else _names(profiles, source)
    return SourceWords(profiles, names)


def similarity(pairs: pl.DataFrame, profiles: pl.DataFrame) -> pl.Series:
    """The cosine of the profiles of `a` and `b`, for each row. Null where one has none."""
    return pl.Series(sum(_shared(pairs, profiles), np.zeros(pairs.height))).fill_nan(None)


def further_similarity(pairs: pl.DataFrame, profiles: pl.DataFrame) -> pl.Series:
    """The part of the cosine that the second most shared source word gives."""
    terms = np.sort([np.zeros(pairs.height), *_shared(pairs, profiles)], axis=0)
    return pl.Series(terms[-2]).fill_nan(None)


def _shared(pairs: pl.DataFrame, profiles: pl.DataFrame) -> Iterator[np.ndarray]:
    """The cosine's terms: an array for each of a's source words. NaN without a profile."""
    ranked = profiles.sort("entry", maintain_order=True)
    entry = ranked["entry"].to_numpy()
    a, b = pairs["a"].to_numpy(), pairs["b"].to_numpy()
    slot = np.arange(len(entry)) - np.searchsorted(entry, entry)
    shape = (max(part.max(initial=0) for part in (entry, a, b)) + 1, slot.max(initial=0) + 1)
    items, values = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
    items[entry, slot], values[entry, slot] = ranked["item"].to_numpy(), ranked["value"].to_numpy()
    unknown = np.where((items[a, 0] < 0) | (items[b, 0] < 0), np.nan, 0)
    other_items, other_values = items[b], values[b]
    for index in range(shape[1]):
        same = other_items == items[a, index][:, None]
        yield unknown + np.einsum("ij,ij->i", same, other_values) * values[a, index]


def _names(profiles: pl.DataFrame, source: pl.DataFrame) -> pl.Series:
    """Capitals in the source mark names where the target's cannot, as in German or Chinese."""
    items = source.group_by("item").agg(
        name=(pl.col("capital") & pl.col("inner")).any() & (pl.col("capital").mean() > 0.8)
    )
    shares = profiles.join(items.filter("name"), on="item").group_by("entry")
    return shares.agg((pl.col("value") ** 2).sum()).filter(pl.col("value") > 0.6)["entry"]
