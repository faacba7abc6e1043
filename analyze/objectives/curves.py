"""Margins, rewards and their like over steps, with the errors of their means."""

import math
from dataclasses import dataclass

import polars as pl

from analyze.dump import Dump
from analyze.scan import Frames, Job, scan
from analyze.scan.sampling import step_span
from dumper.format import TRAIN

_POINT_BITS = 10  # a point is a step for the first 1,024, and then about 0.1% of the steps so far
_STANDARD_ERRORS = 2.5
_LEAST_POINTS = 3  # for their scatter to say anything
_FLAT = 1e-6
LOW_ENTROPY = 0.15  # in nats per token

_CHOSEN, _REWARD = pl.col("chosen"), pl.col("reward")
# An unpaired answer has a margin of its own, against the reference.
SIGNED = pl.when(pl.col("pair").is_null()).then(pl.when(_CHOSEN).then(_REWARD).otherwise(-_REWARD))
# Without the spread, an advantage of 0 has to tell.
IS_FLAT = pl.coalesce("spread", pl.col("advantage").abs()) < _FLAT
_MARGIN = pl.when(_CHOSEN).then("margin")
_DRIFT = pl.when(_CHOSEN).then(
    (pl.col("logprob") - pl.col("reference_logprob")) / pl.col("targets")
)
_FIGURES = {
    "chosen": pl.when(_CHOSEN).then(_REWARD),
    "rejected": pl.when(~_CHOSEN).then(_REWARD),
    "margin": _MARGIN,
    "wins": (pl.coalesce(_MARGIN, SIGNED).sign() + 1) / 2,  # a tie counts half
    "identical": pl.when(_CHOSEN).then("identical"),
    "unmoved": pl.col("logprob") == pl.col("reference_logprob"),
    "chosen_drift": _DRIFT,
    "reward": pl.when(_CHOSEN.is_null()).then(_REWARD),
    "flat": IS_FLAT,
    "cut": pl.col("cut"),
    "entropy": pl.col("entropy"),
    "certain": pl.col("entropy").fill_nan(None) < LOW_ENTROPY,
    "length": pl.when(pl.col("targets") > 0).then("targets"),
}


@dataclass(frozen=True)
class OutcomeSums(Job):
    origin: int
    kind = "outcomes"

    def map(self, frame: pl.DataFrame) -> Frames:
        figures = (figure.cast(pl.Float64).alias(name) for name, figure in _FIGURES.items())
        values = (
            frame.select("split", "step", *figures)
            .unpivot(index=["split", "step"], variable_name="name")
            .filter(pl.col("value").is_finite())
        )
        sums = values.select(
            *("split", "name", "step"),
            point=step_span(self.origin, _POINT_BITS),
            first_step="step",
            count=pl.lit(1, pl.Int64),
            sum="value",
            squares=pl.col("value") ** 2,
            highest="value",
            lowest="value",
        )
        return self.merge({"sums": sums})

    def merge(self, parts: Frames) -> Frames:
        points = parts["sums"].group_by("split", "name", "point")
        return {
            "sums": points.agg(
                pl.col("first_step", "lowest").min(),
                pl.col("step", "highest").max(),
                pl.col("count", "sum", "squares").sum(),
            )
        }


@dataclass(frozen=True)
class Mean:
    """A figure over some steps."""

    value: float
    error: float
    count: int
    first_step: int
    last_step: int

    def exceeds(self, other: "Mean | float", caution: float = 1.0) -> bool:
        """Whether it is higher by more than chance."""
        value, error = (other.value, other.error) if isinstance(other, Mean) else (other, 0.0)
        noise = caution * _STANDARD_ERRORS * math.hypot(self.error, error)
        return self.value - value > max(noise, _FLAT)

    def is_below(self, value: float) -> bool:
        return value - self.value > max(_STANDARD_ERRORS * self.error, _FLAT)


@dataclass(frozen=True, eq=False)
class OutcomeCurves:
    sums: pl.DataFrame

    @classmethod
    def of(cls, dump: Dump) -> "OutcomeCurves":
        return cls(scan(dump, OutcomeSums(dump.first_step))["sums"].sort("point"))

    @property
    def splits(self) -> list[str]:
        return sorted(self.sums["split"].unique(), key=lambda split: (split != TRAIN, split))

    def points(self, name: str, split: str = TRAIN) -> pl.DataFrame:
        points = self.sums.filter(name=name, split=split)
        return points.with_columns(mean=pl.col("sum") / pl.col("count"))

    def steps(self, split: str = TRAIN) -> pl.DataFrame:
        """The first and last step of each point that has any figure."""
        points = self.sums.filter(split=split).group_by("point", maintain_order=True)
        return points.agg(pl.min("first_step"), pl.max("step"))

    def windows(self, split: str = TRAIN, parts: int = 5) -> list[tuple[int, int]]:
        """Stretches of a like number of steps: so many in training, and each evaluation."""
        steps = self.steps(split)
        if split == TRAIN and steps.height:
            age = pl.col("step") - pl.min("step")
            steps = steps.group_by(age * parts // (age.max() + 1), maintain_order=True).agg(
                pl.min("first_step"), last=pl.max("step")
            )
        return [(first, last) for _, first, last in steps.iter_rows()]

    def mean(self, name: str, window: tuple[int, int], split: str = TRAIN) -> Mean | None:
        if name == "margin" and self.points(name, split).is_empty():
            return self._unpaired_margin(window, split)
        points = self.points(name, split).filter(pl.col("step").is_between(*window))
        if points.is_empty():
            return None
        count, total, squares = points.select("count", "sum", "squares").sum().row(0)
        value = total / count
        error = math.inf
        if count > 1:
            error = math.sqrt(max(squares / count - value**2, 0) / (count - 1))
        # The answers to one prompt are not independent, which shows between the steps.
        if points.height >= _LEAST_POINTS:
            jumps = points["mean"].diff().drop_nulls().to_numpy()
            error = max(error, math.sqrt((jumps**2).mean() / 2 / points.height))
        return Mean(value, error, count, *window)

    def _unpaired_margin(self, window: tuple[int, int], split: str) -> Mean | None:
        good, bad = (self.mean(name, window, split) for name in ("chosen", "rejected"))
        if not good or not bad:
            return None
        error = math.hypot(good.error, bad.error)
        return Mean(good.value - bad.value, error, good.count + bad.count, *window)

    def series(self, name: str, split: str = TRAIN, parts: int = 5) -> list[Mean]:
        means = (self.mean(name, window, split) for window in self.windows(split, parts))
        return [mean for mean in means if mean]

    def first(self, name: str, split: str = TRAIN) -> Mean | None:
        windows = self.windows(split)
        return self.mean(name, windows[0], split) if windows else None

    def last(self, name: str, split: str = TRAIN) -> Mean | None:
        windows = self.windows(split)
        return self.mean(name, windows[-1], split) if windows else None
