"""How much of a run a problem affects, and whether that is more than chance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

Unit = Literal["examples", "tokens", "batches", "steps"]
# A range of steps is chosen after seeing the data, so it needs this many more nats of evidence.
_RANGE_PENALTY = 4.0


@dataclass(frozen=True)
class Extent:
    """The steps with a problem, and how many of the examined items in them have it."""

    first_step: int
    last_step: int
    affected: int
    examined: int
    unit: Unit = "examples"

    @property
    def fraction(self) -> float:
        return self.affected / self.examined


def significance(hits: float, count: float, rate: float) -> float:
    """The evidence, in nats, that hits are more frequent than `rate` (Chernoff's bound).

    Args:
        hits: How many trials were hits.
        count: How many trials there were.
        rate: The fraction of hits that chance would give.
    """
    if not count or hits <= rate * count:
        return 0.0
    misses = count - hits
    return hits * math.log(hits / count / rate) + (
        misses * math.log(misses / count / (1 - rate)) if misses else 0.0
    )


def find_extent(
    steps: Sequence[int] | np.ndarray,
    hits: Sequence[float] | np.ndarray,
    floor: float,
    strength: float = 1.2,
    unit: Unit = "examples",
    counts: Sequence[int] | np.ndarray | None = None,
    least: int = 2,
) -> Extent | None:
    """Find the range of steps in which hits are clearly more frequent than `floor`, if any.

    Args:
        steps: The step of each item.
        hits: The number of hits in each item.
        floor: The fraction of hits that a healthy run may have.
        strength: The `significance` that the whole run needs. A part of the run needs more.
        unit: What a trial is.
        counts: The number of trials in each item. By default, one.
        least: The minimum number of hits.
    """
    hits = np.asarray(hits, float)
    if hits.sum() < least:
        return None
    distinct, index = np.unique(steps, return_inverse=True)
    found, total = np.bincount(index, hits), np.bincount(index, counts)
    gain = np.append(0, np.cumsum(found - floor * total))
    end = int(np.argmax(gain - np.minimum.accumulate(gain)))
    if end == 0:
        return None
    start = int(np.argmin(gain[:end]))
    affected, examined = found[start:end].sum(), total[start:end].sum()
    needed = strength + _RANGE_PENALTY + math.log(len(distinct))
    if significance(found.sum(), total.sum(), floor) < strength and (
        significance(affected, examined, floor) < needed
    ):
        return None
    return Extent(int(distinct[start]), int(distinct[end - 1]), int(affected), int(examined), unit)


def until_end(flags: np.ndarray) -> np.ndarray:
    """Keep only the last unbroken run of True, if it reaches the end."""
    return np.logical_and.accumulate(flags[::-1])[::-1]


def extent_of(steps: pl.Series, unit: Unit, examined: int = 0) -> Extent:
    """The extent of hits at these steps, out of `examined`. By default, all that were examined."""
    steps = steps.sort()
    return Extent(steps[0], steps[-1], len(steps), examined or len(steps), unit)


def scalar_extent(scalar: pl.DataFrame, hits: np.ndarray) -> Extent:
    """The extent of hits in a frame from `Evidence.scalar`, out of the steps from the first on."""
    first, last = scalar["first"].to_numpy(), scalar["last"].to_numpy()
    start, affected = int(first[hits][0]), int((last - first + 1)[hits].sum())
    return Extent(start, int(last[hits][-1]), affected, int(last[-1]) - start + 1, "steps")


def steps_extent(first: int, last: int) -> Extent:
    """The extent of a problem that every step of a range has."""
    return Extent(first, last, last - first + 1, last - first + 1, "steps")
