"""Score the probes with the export, and measure how far it is from each recorded checkpoint."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from analyze.dump.ragged import Array
from analyze.errors import RanklensError
from analyze.models.engines.base import Engine
from analyze.progress import track
from analyze.verify.recording import Probe, Recording, Weights, narrowed
from reports.locale import tr

# Engines cut off very low log-probabilities at different places.
_LOWEST_LOGPROB = -40.0
# Keeps the log-odds of a nearly certain label from depending on the last digits of its probability.
_ODDS_FLOOR = 0.002


@dataclass(frozen=True)
class Scores:
    """The labels' log-probabilities and the top tokens, at each target. NaN where unknown."""

    logprobs: Array
    top_ids: Array

    @cached_property
    def log_odds(self) -> Array:
        """A log-probability cannot rise above 0. The log-odds go on growing with the weights."""
        return self.logprobs - np.log(_ODDS_FLOOR - np.expm1(self.logprobs))


@dataclass(frozen=True)
class Slope:
    """Where the export lies on the line from one model, at 0, to another, at 1."""

    value: float
    error: float  # its standard error; infinite if the two models do not differ


@dataclass(frozen=True)
class Replay:
    """What the export gave for the sampled targets.

    Attributes:
        targets: Each target that was scored: its probe, and its index among the probe's targets.
        exported: The export's scores.
        unscored: How many more targets the engine was asked for, and could not score.
    """

    targets: list[tuple[Probe, int]]
    exported: Scores
    unscored: int

    @cached_property
    def labels(self) -> Array:
        return np.array([probe.request.targets[at] for probe, at in self.targets])

    def recorded(self, weights: Weights) -> Scores:
        """The scores that these weights had at the same targets."""
        logprobs = weights.values("label_logprob", self.targets)
        return Scores(
            logprobs.clip(_LOWEST_LOGPROB, 0), weights.values("predicted_id", self.targets)
        )


def replay(engine: Engine, recording: Recording) -> Replay:
    """Give the recorded ids to the export, so that its tokenizer plays no part."""
    targets, logprobs, top_ids, asked = [], [], [], 0
    for probe, chosen in track(recording.sample(), tr("scoring the probes")):
        asked += len(chosen)
        for at, score in zip(chosen, engine.score(narrowed(probe.request, chosen)), strict=True):
            if score is not None:
                targets.append((probe, at))
                logprobs.append(score.logprob)
                top_ids.append(score.top_id)
    if not targets:
        raise RanklensError(tr("cannot verify: {engine} scored no token", engine=engine.name))
    scores = Scores(np.array(logprobs, float).clip(_LOWEST_LOGPROB, 0), np.array(top_ids, float))
    return Replay(targets, scores, asked - len(targets))


def mean(values: Array) -> float:
    """The mean of the values that are known. NaN if there is none."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def same_top(one: Scores, other: Scores) -> float:
    """The fraction of targets at which two models rank the same token first."""
    return mean(1 - np.sign(np.abs(one.top_ids - other.top_ids)))


def slope(exported: Scores, start: Scores, end: Scores, where: Array) -> Slope:
    """How far the export has moved from `start` towards `end`, as a fraction of the whole way.

    Each target's move counts in the direction in which it moved from `start` to `end`. Rounding
    errors have nothing to do with that direction, so they cancel out.
    """
    x, y = ((scores.log_odds - start.log_odds)[where] for scores in (end, exported))
    known = ~np.isnan(x + y)
    x, y = x[known], y[known]
    if len(x) < 2 or not (distance := np.abs(x).sum()):
        return Slope(np.nan, np.inf)
    value = np.sign(x) @ y / distance
    return Slope(float(value), float(np.linalg.norm(y - value * x) / distance))
