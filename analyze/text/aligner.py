"""A word aligner: which source words and target words occur together in parallel text.

It learns from the pairs themselves and needs no model. A "word" is any integer below 2**22, such
as a token id, and each row of a `Ragged` is one side of an example.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from analyze.dump.ragged import Array, Ragged, expand_ranges, look_up

MAX_WORDS = 48  # of each side: the work grows with the square of the length
MAX_LINKS = 8_000_000
# A link's two words and its index in a chunk fit in one int64.
_WORD_BITS, _INDEX_BITS = 22, 19
_CHUNK_LINKS = 1 << 16  # few enough for the processor's cache
# Smoothing: each word counts as if it also occurred in this many unrelated examples.
_PRIOR = 3.0
# The Dice coefficient of a rare word that is on both sides, such as a name or a number.
_COPIED = 0.4
_EM_ROUNDS = 4
# Keeps a rare source word from explaining every word of its sentence (Moore, 2004).
_EM_SMOOTHING = 5.0
# `fit_percentiles` also pairs each target with this many wrong sources, and reads fewer words.
_WRONG_SOURCES, _PERCENTILE_WORDS = 3, 24
_DICE_WEIGHT = 5.0
# `link_probabilities`: how strongly links keep to the diagonal, and the weight of having no link.
_LINK_ROUNDS, _LINK_SMOOTHING = 6, 1.0
_DIAGONAL, _NO_LINK = 2.5, 0.002
_SAME_WORD = 1.0  # the prior count of a link between two copies of a word

Words = Sequence[Hashable]
Sides = tuple[Ragged, Ragged]  # the sources and the targets


@dataclass(frozen=True)
class Match:
    """How well the words of one side are translated on the other side."""

    dice: Array  # for each word: its best Dice coefficient with a word of the other side
    unrelated: Array  # for each example: the log odds that the sides are unrelated


@dataclass(frozen=True)
class WordAligner:
    """In how many examples each word occurs, and each source word with each target word."""

    examples: int
    shared_ids: bool
    counts: tuple[Array, Array]  # by word, for the sources and for the targets
    pairs: Array  # ascending
    pair_counts: Array

    @classmethod
    def fit(cls, source: Ragged, target: Ragged, shared_ids: bool = False) -> WordAligner:
        """Count the words of some examples.

        Args:
            source: The sources, from `distinct_words`. Empty rows are ignored.
            target: Their targets. `within_budget` says how many examples fit in memory.
            shared_ids: Whether an id is the same word on both sides.
        """
        keys = [_pair_keys(source, target, a, b) for a, b in _links(source, target)]
        pairs, pair_counts = np.unique(np.concatenate(keys), return_counts=True)
        counts = np.bincount(_word_keys(source.values)), np.bincount(_word_keys(target.values))
        examples = int(np.count_nonzero(source.lengths + target.lengths))
        return cls(examples, shared_ids, counts, pairs, pair_counts)

    def count(self, side: int, words: Array) -> Array:
        """In how many sources (`side` 0) or targets (`side` 1) each of `words` occurs."""
        counts = self.counts[side]
        return np.append(counts, 0)[_word_keys(words).clip(max=len(counts))]

    def match(self, source: Ragged, target: Ragged, *left_out: Sides) -> tuple[Match, Match]:
        """Score how well each source and its target translate each other.

        Args:
            source: The sources, from `distinct_words`.
            target: Their targets.
            left_out: Examples that were fitted on, and must not be evidence for themselves. Row
                n of each is taken out of the counts while row n is scored. It may be empty.

        Returns:
            The match of the sources' words, and that of the targets' words.
        """
        sides = source, target
        shared = [(_occurs(source, own[0]), _occurs(target, own[1])) for own in left_out]
        in_sources, in_targets = (
            (self.count(n, side.values) - sum(own[n] for own in shared)).clip(0)
            for n, side in enumerate(sides)
        )
        best = [np.zeros(len(side.row)) for side in sides]
        lifts = [np.zeros(len(side.row)) for side in sides]
        for a, b in _links(source, target):
            together = self._together(_pair_keys(source, target, a, b))
            together = (together - sum(ours[a] * theirs[b] for ours, theirs in shared)).clip(0)
            count_a, count_b = in_sources[a], in_targets[b]
            dice = 2 * together / (count_a + count_b + 2)
            chance = (count_b + 1) / (self.examples + 1)
            lift = ((together - 0.5).clip(0) / chance + _PRIOR) / (count_a + _PRIOR)
            if self.shared_ids:
                copied = np.flatnonzero((source.values[a] == target.values[b]) & (chance < 0.05))
                dice[copied] = dice[copied].clip(_COPIED)
                lift[copied] = lift[copied].clip(_COPIED / chance[copied].clip(0.005))
            for n, words in enumerate((a, b)):
                np.maximum.at(best[n], words, dice)
                np.add.at(lifts[n], words, lift)
        return (
            Match(best[0], _unrelated(source, target, lifts[0])),
            Match(best[1], _unrelated(target, source, lifts[1])),
        )

    def _together(self, keys: Array) -> Array:
        # A search for sorted keys stays in the processor's cache. Sorting each key with its
        # index in the low bits is several times faster than argsort.
        keys = np.sort(keys << _INDEX_BITS | np.arange(len(keys)))
        together = np.empty(len(keys))
        together[keys & (1 << _INDEX_BITS) - 1] = look_up(
            self.pairs, self.pair_counts, keys >> _INDEX_BITS
        )
        return together


def distinct_words(side: Ragged, limit: int = MAX_WORDS) -> Ragged:
    """The distinct words among the first `limit` of each row."""
    return side.where(side.index < limit).distinct()


def within_budget(source: Ragged, target: Ragged, wanted: Array) -> Array:
    """A mask of the first `wanted` rows, as many as an aligner can be fitted on."""
    links = source.lengths.clip(max=MAX_WORDS) * target.lengths.clip(max=MAX_WORDS)
    return wanted & (np.cumsum(links * wanted) <= MAX_LINKS)


def fit_percentiles(sources: Sequence[Words], targets: Sequence[Words]) -> Array:
    """Rank each pair among wrong pairs, by its words, its lengths and the words that it copies.

    Args:
        sources: The words of each source, as strings or ids.
        targets: The words of each target.

    Returns:
        For each pair, the fraction of wrong pairs that match worse. It is near 1 for
        translations, and about uniform from 0 to 1 for unrelated texts, in any languages.
    """
    ids: dict[Hashable, int] = {}
    source, target = (
        Ragged.of_ids([[ids.setdefault(word, len(ids)) for word in text] for text in side])
        for side in (sources, targets)
    )
    source_lengths, target_lengths = np.log1p(source.lengths), np.log1p(target.lengths)
    usual = np.median(target_lengths - source_lengths)
    deviation = max(1.5 * np.median(np.abs(target_lengths - source_lengths - usual)), 0.05)
    source, target = (distinct_words(side, _PERCENTILE_WORDS) for side in (source, target))
    aligner = WordAligner.fit(source, target, shared_ids=True)

    def score(shift: int) -> Array:
        moved = source.rolled(shift)
        # A wrong pair leaves two examples out of the counts, so a right pair does so too.
        other = shift or len(sources) // 2
        left_out = (source, target), (source.rolled(other), target.rolled(other))
        gap = (target_lengths - np.roll(source_lengths, shift) - usual) / deviation
        total = -np.log1p(gap**2 / 4)
        matches = aligner.match(moved, target, *left_out)
        for side, match in zip((moved, target), matches, strict=True):
            strong_links = side.sum(match.dice**2) / np.sqrt(side.lengths.clip(1))
            total += _DICE_WEIGHT * strong_links - match.unrelated
        return total

    shifts = [n * len(sources) // (_WRONG_SOURCES + 1) for n in range(_WRONG_SOURCES + 1)]
    scores = np.array([score(shift) for shift in shifts])
    # Some texts score high with any partner. Subtract what the target and the source usually get.
    # Only the other wrong pairs count: a right pair's high score would make wrong pairs look worse.
    by_source = np.sum([np.roll(scores[k], -shifts[k]) for k in range(1, len(shifts))], 0)
    totals = (scores[1:].sum(0) + np.array([np.roll(by_source, n) for n in shifts])) / 2
    scores[0] -= totals[0] / _WRONG_SOURCES
    scores[1:] -= (totals[1:] - scores[1:]) / (_WRONG_SOURCES - 1)
    own, wrong = scores[0].round(9), np.sort(scores[1:].round(9), axis=None)
    return (wrong.searchsorted(own) + wrong.searchsorted(own, "right")) / (2 * len(wrong))


def translation_counts(source: Ragged, target: Ragged) -> tuple[Array, Array, Array]:
    """Align each target word with the words of its source, by IBM model 1.

    Args:
        source: The sources. Add one word to each for target words that translate nothing.
        target: Their targets.

    Returns:
        A source word, a target word, and how often one is expected to translate the other.
    """
    a, b = map(np.concatenate, zip(*_links(source, target), strict=True))
    pairs, pair = np.unique(_pair_keys(source, target, a, b), return_inverse=True)
    source_words = pairs >> _WORD_BITS
    counts: Array = np.ones(len(pairs))
    probability = counts
    for _ in range(_EM_ROUNDS):
        weight = probability[pair]
        counts = np.bincount(pair, weight / np.bincount(b, weight)[b], len(pairs))
        probability = counts / (np.bincount(source_words, counts)[source_words] + _EM_SMOOTHING)
    return source_words, _word_keys(pairs), counts


def link_probabilities(source: Ragged, target: Ragged) -> Iterator[tuple[Array, Array]]:
    """Align the words of each example, by IBM model 1 with a preference for the diagonal.

    The two directions are trained to agree (Liang et al., 2006), which keeps a rare word from
    explaining its whole sentence.

    Args:
        source: The sources, with their words in order.
        target: Their targets. An equal id on both sides is a word that was copied.

    Yields:
        For each example, two matrices with a row per source word and a column per target word:
        the probability that the target word translates the source word, and the reverse.
    """
    size = (source.lengths * target.lengths).astype(np.int64)
    cuts = np.searchsorted(np.cumsum(size), np.arange(_CHUNK_LINKS, size.sum(), _CHUNK_LINKS))
    chunks = [rows for rows in np.split(np.arange(source.rows), cuts) if len(rows)]

    def links(rows: Array) -> tuple[Array, Array]:
        words, _ = expand_ranges(source.starts[rows], source.lengths[rows])
        own = source.row[words]
        partners, owner = expand_ranges(target.starts[own], target.lengths[own])
        return words[owner], partners

    def keys(rows: Array) -> pl.Series:
        return pl.Series(_pair_keys(source, target, *links(rows)))

    pairs = pl.concat([pl.Series(dtype=pl.Int64), *(keys(rows).unique() for rows in chunks)])
    pairs = pairs.unique().sort()
    numbers = [pairs.search_sorted(keys(rows)).to_numpy() for rows in chunks]
    ends = pairs.to_numpy() >> _WORD_BITS, _word_keys(pairs.to_numpy())
    places = [(side.index + 0.5) / side.lengths[side.row] for side in (source, target)]

    def posteriors(rows: Array, pair: Array, tables: list[Array]) -> Iterator[Array]:
        a, b = links(rows)
        prior = np.exp(-_DIAGONAL * np.abs(places[0][a] - places[1][b]))
        for table, word in zip(tables, (b, a), strict=True):
            weight, word = table[pair] * prior, word - word.min(initial=np.iinfo(np.int64).max)
            yield weight / (np.bincount(word, weight)[word] + _NO_LINK)

    tables = [np.ones(len(pairs))] * 2
    for _ in range(_LINK_ROUNDS):
        counts = _SAME_WORD * (ends[0] == ends[1])
        for rows, pair in zip(chunks, numbers, strict=True):
            forward, backward = posteriors(rows, pair, tables)
            np.add.at(counts, pair, np.sqrt(forward * backward))
        tables = [counts / (np.bincount(end, counts)[end] + _LINK_SMOOTHING) for end in ends]
    for rows, pair in zip(chunks, numbers, strict=True):
        both = np.stack(list(posteriors(rows, pair, tables)))
        for row, own in zip(rows, np.split(both, np.cumsum(size[rows])[:-1], 1), strict=True):
            forward, backward = own.reshape(2, source.lengths[row], target.lengths[row])
            yield forward, backward


def _links(source: Ragged, target: Ragged) -> Iterator[tuple[Array, Array]]:
    """Every source word with every target word of its row, as indices, a chunk at a time."""
    partners = target.lengths[source.row]
    ends = np.cumsum(partners)
    cuts = np.searchsorted(ends, np.arange(_CHUNK_LINKS, partners.sum(), _CHUNK_LINKS))
    for chunk in np.split(np.arange(len(partners)), cuts):
        indices, owner = expand_ranges(target.starts[source.row[chunk]], partners[chunk])
        yield chunk[owner], indices


def _word_keys(words: Array) -> Array:
    return words.astype(np.int64) & (1 << _WORD_BITS) - 1


def _pair_keys(source: Ragged, target: Ragged, a: Array, b: Array) -> Array:
    return _word_keys(source.values[a]) << _WORD_BITS | _word_keys(target.values[b])


def _occurs(side: Ragged, other: Ragged) -> Array:
    """1 for each word of `side` that is in the same row of `other`, and 0 for the rest."""
    return look_up(other.keys(), np.ones(len(other.row), np.int8), side.keys())


def _unrelated(side: Ragged, other: Ragged, lifts: Array) -> Array:
    """As in IBM model 1: a word translates one of the other side's words, or none of them."""
    partners = other.lengths[side.row]
    mean = np.where(partners > 0, lifts / partners.clip(1), 1)
    return -side.sum(np.log(0.25 + 0.75 * mean)) / np.sqrt(side.lengths.clip(1))
