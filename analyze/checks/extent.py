"""How widely something shows, from which step, and whether that is more than chance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Unit = Literal["examples", "tokens", "batches", "steps"]
# A stretch of steps is picked after the fact, so it must be this much stronger, in nats.
_STRETCH_PENALTY = 4.0


@dataclass(frozen=True)
class Extent:
    first_step: int
    last_step: int
    affected: int
    examined: int
    unit: Unit = "examples"

    @property
    def share(self) -> float:
        return self.affected / self.examined


def significance(hits: float, count: float, rate: float) -> float:
    """Nats of evidence that hits come more often than `rate`: the exponent of Chernoff's bound."""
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
    """The stretch of steps where hits exceed the share `floor`, if the run or that stretch does.

    An item is one trial, or `counts` of them. `strength` is the least `significance` that counts.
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
    needed = strength + _STRETCH_PENALTY + math.log(len(distinct))
    if significance(found.sum(), total.sum(), floor) < strength and (
        significance(affected, examined, floor) < needed
    ):
        return None
    return Extent(int(distinct[start]), int(distinct[end - 1]), int(affected), int(examined), unit)
