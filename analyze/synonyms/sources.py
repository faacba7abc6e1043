"""Which source words each target word answers to. Synonyms share them; tea and coffee do not."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from analyze.dump.vocabulary import Vocabulary
from analyze.examples import alignment
from analyze.synonyms.lexicon import Lexicon
from analyze.text.language import detect_language
from analyze.text.words import split_words

_ROUNDS = 4
# Keeps a rare source word from explaining everything in its sentence (Moore, 2004).
_SMOOTHING = 5.0
_PROFILE_SIZE = 8


@dataclass(frozen=True)
class Sources:
    profiles: pl.DataFrame  # entry, item (a source word), value: vectors of length 1
    names: pl.Series  # the entries that translate names


def align(sample: pl.DataFrame, lexicon: Lexicon, vocabulary: Vocabulary) -> Sources | None:
    """IBM model 1 over the sample. None where the dump has no source text."""
    sample = sample.filter(pl.col("cells") > 0)
    words = split_words(alignment.texts_of(sample["source"], vocabulary))
    if words.is_empty():
        return None
    commonest = words.group_by("word").len().sort("len", "word", descending=True)["word"]
    language = detect_language(commonest)
    source = _source_items(words, {word: language.stem(word) for word in commonest})
    target = (
        sample.select(line=pl.int_range(pl.len()), word="words")
        .explode("word")
        .join(lexicon.forms.select("word", "entry"), on="word", maintain_order="left")
    )
    counts = _expected_counts(target, source.select("line", "item").unique(maintain_order=True))
    profiles = (
        counts.sort("value", "item", descending=True)
        .group_by("entry", maintain_order=True)
        .head(_PROFILE_SIZE)
        .with_columns(pl.col("value") / (pl.col("value") ** 2).sum().over("entry").sqrt())
    )
    names = profiles["entry"].clear() if language.capitalises_nouns else _names(profiles, source)
    return Sources(profiles, names)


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


def _source_items(words: pl.DataFrame, stems: dict[str, str]) -> pl.DataFrame:
    """line, item (a number for each stem), capital and inner (not first in its sentence)."""
    follows = pl.col("line") == pl.col("line").shift()
    stem = pl.col("word").replace_strict(stems)
    return words.select(
        "line",
        item=stem.rank("dense").cast(pl.Int64),
        capital=pl.col("word").str.contains(r"^\p{Lu}\p{Ll}"),
        inner=follows & (pl.col("start") - pl.col("end").shift() <= 1),
    )


def _expected_counts(target: pl.DataFrame, source: pl.DataFrame) -> pl.DataFrame:
    # Item 0 is the empty word, which takes what answers to nothing.
    empty = source.select("line").unique(maintain_order=True).with_columns(item=pl.lit(0, pl.Int64))
    cells = (
        target.select("line", "entry")
        .with_row_index("place")
        .join(pl.concat([source, empty]), on="line", maintain_order="left_right")
    )
    code = pl.col("entry").cast(pl.Int64) * 2**32 + pl.col("item")
    codes, link = np.unique(cells.select(code).to_series().to_numpy(), return_inverse=True)
    place, item = cells["place"].to_numpy().astype(np.intp), codes % 2**32
    counts: np.ndarray = np.ones(len(codes))
    chance = counts
    for _ in range(_ROUNDS):
        share = chance[link]
        counts = np.bincount(link, share / np.bincount(place, share)[place], len(codes))
        chance = counts / (np.bincount(item, counts)[item] + _SMOOTHING)
    frame = pl.DataFrame({"entry": (codes >> 32).astype(np.uint32), "item": item, "value": counts})
    return frame.filter(pl.col("item") > 0)


def _names(profiles: pl.DataFrame, source: pl.DataFrame) -> pl.Series:
    """Capitals in the source mark names where the target's cannot, as in German or Chinese."""
    items = source.group_by("item").agg(
        name=(pl.col("capital") & pl.col("inner")).any() & (pl.col("capital").mean() > 0.8)
    )
    shares = profiles.join(items.filter("name"), on="item").group_by("entry")
    return shares.agg((pl.col("value") ** 2).sum()).filter(pl.col("value") > 0.6)["entry"]
