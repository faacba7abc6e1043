"""Which source and target tokens occur together: a dictionary learned from the dump itself.

It needs no model, so it finds misaligned pairs where the model is too weak to.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from analyze.dump.ragged import Array, Ragged, expand_ranges, look_up
from analyze.suspects.trigrams import CELLS, count_ids, of_ids

# A long text is represented by its opening: pairs grow with the square of the length.
MAX_TOKENS = 48
MAX_PAIRS = 8_000_000
PAIRS_AT_ONCE = 1 << 16  # few enough for the processor's cache
_INDEX_BITS = 20
# A token in this share of the sources is a task prefix or a chat template.
TEMPLATE_SHARE = 0.9
# Imagined examples in which a token went with nothing in particular.
PRIOR = 3.0
# What a rare token on both sides, such as a name or a number, is worth as a Dice coefficient.
SHARED_TOKEN = 0.4


@dataclass(frozen=True)
class Gaps:
    """Per example, how badly one side's tokens lack their usual partners on the other."""

    odds: Array  # log odds that the sides are unrelated
    shortfall: Array  # how far the best partners fall short of those that the tokens usually have


@dataclass(frozen=True)
class Lexicon:
    examples: int
    shared_ids: bool  # both sides have one vocabulary
    counts: tuple[Array, Array]  # in how many sources, and how many targets, each token occurs
    totals: tuple[Array, Array]  # the sum of its Dice coefficients with its best partner in those
    pairs: Array
    pair_counts: Array

    @classmethod
    def fit(cls, source: Ragged, target: Ragged, chosen: Array, shared_ids: bool) -> Lexicon:
        """Learn from the chosen rows, which `affordable` has bounded."""
        sides = (
            _opening(source.where(chosen[source.row])),
            _opening(target.where(chosen[target.row])),
        )
        counts = count_ids(sides[0].values), count_ids(sides[1].values)
        keys = [_pair_keys(*sides, a, b) for a, b in _meetings(*sides)]
        pairs, pair_counts = np.unique(np.concatenate(keys), return_counts=True)
        blank = cls(int(chosen.sum()), shared_ids, counts, counts, pairs, pair_counts)
        sides = blank._without_template(sides[0]), sides[1]
        best, _ = blank._partners(sides, chosen)
        totals = count_ids(sides[0].values, best[0]), count_ids(sides[1].values, best[1])
        return replace(blank, totals=totals)

    def is_template(self, source_ids: Array) -> Array:
        return of_ids(self.counts[0], source_ids) > max(TEMPLATE_SHARE * self.examples, PRIOR)

    def _without_template(self, source: Ragged) -> Ragged:
        return source.where(~self.is_template(source.values))

    def gaps(self, source: Ragged, target: Ragged, learned: Array) -> tuple[Gaps, Gaps]:
        """The source's gaps and the target's. Rows that were `learned` from do not vouch for
        themselves: every count leaves them out."""
        sides = self._without_template(_opening(source)), _opening(target)
        best, lift = self._partners(sides, learned)
        found = []
        for index, side in enumerate(sides):
            count = of_ids(self.counts[index], side.values)
            total = of_ids(self.totals[index], side.values)
            own = learned[side.row]
            usual = (total - own * best[index]).clip(0) / (count - own + 1).clip(1)
            shortfall = side.sum(usual - best[index]) / np.sqrt(side.sum(usual**2) + 0.05)
            odds = -side.sum(np.log(0.25 + 0.75 * lift[index])) / np.sqrt(side.lengths.clip(1))
            found.append(Gaps(odds, shortfall))
        return found[0], found[1]

    def _partners(
        self, sides: tuple[Ragged, Ragged], learned: Array
    ) -> tuple[list[Array], list[Array]]:
        """For each token of each side: its best Dice coefficient, and its mean lift."""
        source, target = sides
        in_source, in_target = (
            (of_ids(counts, side.values) - learned[side.row]).clip(0)
            for counts, side in zip(self.counts, sides, strict=True)
        )
        own = learned[source.row]
        best = [np.zeros(len(side.row)) for side in sides]
        lift = [np.zeros(len(side.row)) for side in sides]
        for a, b in _meetings(source, target):
            # Searching in order keeps to the processor's cache. Each key is sorted with its
            # index in the low bits, which is several times faster than argsort.
            keys = np.sort(_pair_keys(source, target, a, b) << _INDEX_BITS | np.arange(len(a)))
            together = np.empty(len(a))
            together[keys & (1 << _INDEX_BITS) - 1] = look_up(
                self.pairs, self.pair_counts, keys >> _INDEX_BITS
            )
            together = (together - own[a]).clip(0)
            seen_a, seen_b = in_source[a], in_target[b]
            dice = 2 * together / (seen_a + seen_b + 2)
            chance = (seen_b + 1) / (self.examples + 1)
            ratio = ((together - 0.5).clip(0) / chance + PRIOR) / (seen_a + PRIOR)
            if self.shared_ids:
                same = np.flatnonzero((source.values[a] == target.values[b]) & (chance < 0.05))
                dice[same] = dice[same].clip(SHARED_TOKEN)
                ratio[same] = ratio[same].clip(SHARED_TOKEN / chance[same].clip(0.005))
            for index, places in enumerate((a, b)):
                np.maximum.at(best[index], places, dice)
                np.add.at(lift[index], places, ratio)
        others = target.lengths[source.row], source.lengths[target.row]
        return best, [
            np.where(n > 0, sums / n.clip(1), 1) for sums, n in zip(lift, others, strict=True)
        ]


def affordable(source: Ragged, target: Ragged, wanted: Array) -> Array:
    """The first of the wanted rows whose pairs of tokens fit in memory."""
    pairs = source.lengths.clip(max=MAX_TOKENS) * target.lengths.clip(max=MAX_TOKENS)
    return wanted & (np.cumsum(pairs * wanted) <= MAX_PAIRS)


def _pair_keys(source: Ragged, target: Ragged, a: Array, b: Array) -> Array:
    return (source.values[a] & (CELLS - 1)) * CELLS + (target.values[b] & (CELLS - 1))


def _opening(side: Ragged) -> Ragged:
    return side.where(side.index < MAX_TOKENS).distinct()


def _meetings(source: Ragged, target: Ragged) -> Iterator[tuple[Array, Array]]:
    """Every source token with every target token of its row, as indices, a part at a time."""
    partners = target.lengths[source.row]
    ends = np.cumsum(partners)
    cuts = np.searchsorted(ends, np.arange(PAIRS_AT_ONCE, partners.sum(), PAIRS_AT_ONCE))
    for part in np.split(np.arange(len(partners)), cuts):
        places, owner = expand_ranges(target.starts[source.row[part]], partners[part])
        yield part[owner], places
