"""How one run differs from the baseline on one split, with bootstrap confidence intervals.

Whole examples are resampled, because the tokens of one example are not independent.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from analyze.compare import final_examples
from analyze.examples.decoded import key_column
from analyze.stats.tokens import BANDS
from analyze.text.bleu import COUNT_COLUMNS, Unit, bleu_from_counts

# The sums that are each metric's numerator and denominator. BLEU has its own formula.
_RATIOS = {
    "top1": ("hits", "targets"),
    "nll": ("nll", "scored"),
    "bits_per_byte": ("bits", "bytes"),
}
_LOWER_IS_BETTER = ("nll", "bits_per_byte")
_RESAMPLES, _RESAMPLES_AT_ONCE = 1_000, 100
_CONFIDENCE = 0.95
_MIN_EXAMPLES = 8  # with fewer, the resamples are too similar to give an interval
_MIN_PAIRS = 20
_MIN_TOKEN_COUNT = 5
_SHOWN_TOKENS, _SHOWN_EXAMPLES = 8, 4

Outcome = Literal["better", "worse", "same", "unclear"]


@dataclass(frozen=True)
class Difference:
    """One metric in both runs. `low` and `high` are the interval of `difference`."""

    figure: str  # the metric; the JSON output has these names
    baseline: float
    value: float
    difference: float
    low: float | None
    high: float | None
    outcome: Outcome
    band: str | None = None  # only the tokens in this range of frequency ranks


@dataclass(frozen=True, eq=False)
class SplitComparison:
    """One run against the baseline. Each pair has the baseline's value first."""

    run: int  # its index; the baseline's is 0
    splits: tuple[str, ...]
    paired: bool
    examples: tuple[int, ...]
    steps: tuple[tuple[int, int], ...]
    non_finite: tuple[int, ...]  # targets whose loss is NaN or infinite
    differences: list[Difference]
    bands: list[Difference]
    # The tokens and the examples that changed most, from the most improved to the most worsened.
    tokens: pl.DataFrame
    changed: pl.DataFrame


def compare_split(
    run: int, baseline: pl.DataFrame, other: pl.DataFrame, metrics: list[str], unit: Unit
) -> SplitComparison:
    """Compare two runs' results of `final_examples.read`.

    Args:
        run: The index of the other run.
        baseline: The baseline's examples.
        other: The other run's examples.
        metrics: What to compare. With "nll" the runs share a vocabulary, so tokens are compared.
        unit: What BLEU counts.
    """
    pairs = final_examples.match(baseline, other)
    paired = pairs[0].height >= min(_MIN_PAIRS, min(baseline.height, other.height) / 2)
    sides = pairs if paired else (baseline, other)
    targets = [final_examples.targets(side) for side in sides]
    sums = [final_examples.sums(*own, unit) for own in zip(sides, targets, strict=True)]
    if by_token := "nll" in metrics:
        sums = [own.hstack(banded) for own, banded in zip(sums, _band_sums(targets), strict=True)]
    bootstrap = Bootstrap(sums[0], sums[1], paired)
    bands = [(metric, band) for band in BANDS.values() for metric in ("top1", "nll") if by_token]
    loss = _ratio("nll" if by_token else "bits_per_byte")
    return SplitComparison(
        run,
        splits=tuple(side["split"][0] for side in sides),
        paired=paired,
        examples=tuple(map(len, sides)),
        steps=tuple((min(side["step"]), max(side["step"])) for side in sides),
        non_finite=tuple(own["nll"].null_count() for own in targets),
        differences=list(filter(None, map(bootstrap.difference, metrics))),
        bands=list(filter(None, (bootstrap.difference(*band) for band in bands))),
        tokens=_changed_tokens(targets) if by_token else pl.DataFrame(),
        changed=_changed_examples(sides, sums, loss) if paired else pl.DataFrame(),
    )


class Bootstrap:
    """Resamples of two runs' sums.

    Args:
        baseline: The baseline's sums, with a row per example.
        other: The other run's sums.
        paired: Whether both have the same examples in the same order. They are then drawn together.
    """

    def __init__(self, baseline: pl.DataFrame, other: pl.DataFrame, paired: bool) -> None:
        self._totals = _resample(baseline, seed=0), _resample(other, seed=0 if paired else 1)
        self._enough = min(baseline.height, other.height) >= _MIN_EXAMPLES

    def difference(self, metric: str, band: str | None = None) -> Difference | None:
        """How a metric differs, or None if it is undefined in one of the runs."""
        baseline, other = (_metric(totals, metric, band) for totals in self._totals)
        change, *resampled = (other - baseline).tolist()
        if not np.isfinite(change):
            return None
        finite = [value for value in resampled if np.isfinite(value)]
        low = high = None
        outcome: Outcome = "unclear"
        if self._enough and len(finite) >= _CONFIDENCE * _RESAMPLES:
            low, high = np.quantile(finite, [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2]).tolist()
            if low > 0 or high < 0:
                outcome = "better" if (high < 0) == (metric in _LOWER_IS_BETTER) else "worse"
        if not (change or low or high):
            outcome = "same"
        values = float(baseline[0]), float(other[0])
        return Difference(metric, *values, change, low, high, outcome, band)


def _resample(sums: pl.DataFrame, seed: int) -> pl.DataFrame:
    """A row with the totals of all examples, then a row for each resample."""
    values, rng = sums.to_numpy().astype(float), np.random.default_rng(seed)
    count, totals = len(values), [values.sum(axis=0, keepdims=True)]
    for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE):
        draws = rng.integers(count, size=(_RESAMPLES_AT_ONCE, count))
        totals.append(np.stack([np.bincount(row, minlength=count) for row in draws]) @ values)
    return pl.DataFrame(np.concatenate(totals), schema=sums.columns, orient="row")


def _ratio(metric: str, band: str | None = None) -> pl.Expr:
    above, below = (pl.col(f"{name} {band}" if band else name) for name in _RATIOS[metric])
    return pl.when(below > 0).then(above / below)


def _metric(totals: pl.DataFrame, metric: str, band: str | None) -> np.ndarray:
    if metric == "bleu":
        return np.array(list(map(bleu_from_counts, totals.select(COUNT_COLUMNS).rows())), float)
    return totals.select(_ratio(metric, band)).to_series().to_numpy()


def _band_sums(targets: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """Each run's sums again, for each band of token frequency."""
    counts = pl.concat(targets).group_by("label_id").len()
    places = counts.sort("len", "label_id", descending=[True, False]).with_row_index("place", 1)
    order = pl.sum_horizontal(pl.col("place") > edge for edge in BANDS)
    columns = [
        column
        for index, band in enumerate(BANDS.values())
        for column in final_examples.target_sums(order == index, f" {band}")
    ]
    return [
        own.join(places, on="label_id", maintain_order="left")
        .group_by("example", maintain_order=True)
        .agg(columns)
        .drop("example")
        for own in targets
    ]


def _changed_tokens(targets: list[pl.DataFrame]) -> pl.DataFrame:
    nll = pl.col("nll")
    baseline, other = (
        own.group_by("label_id").agg(count=nll.count(), value=nll.mean()) for own in targets
    )
    both = baseline.join(other, on="label_id", suffix="_run").select(
        "label_id",
        count=pl.min_horizontal("count", "count_run"),
        baseline="value",
        value="value_run",
    )
    common = both.filter(pl.col("count") >= _MIN_TOKEN_COUNT).sort("label_id")
    return _largest_changes(common, _SHOWN_TOKENS)


def _changed_examples(
    sides: tuple[pl.DataFrame, pl.DataFrame], sums: list[pl.DataFrame], loss: pl.Expr
) -> pl.DataFrame:
    examples = sides[0].select(
        "example_id",
        "source",
        baseline_key=key_column(),
        key=sides[1].select(key_column()).to_series(),
        text="labelled",
        baseline_prediction="predicted",
        prediction=sides[1]["predicted"],
        count=sums[0]["targets"],
        baseline=sums[0].select(loss).to_series(),
        value=sums[1].select(loss).to_series(),
    )
    return _largest_changes(examples, _SHOWN_EXAMPLES)


def _largest_changes(rows: pl.DataFrame, shown: int) -> pl.DataFrame:
    """A change is weighted by its number of targets, or noise would fill the list."""
    change = pl.col("difference")
    rows = rows.with_columns(difference=pl.col("value") - pl.col("baseline"))
    # Stored log-probabilities are no more precise than this.
    ordered = rows.filter(change.is_finite(), change.abs() > 0.005).sort(
        change * pl.col("count").sqrt(), maintain_order=True
    )
    extremes = [ordered.filter(change < 0).head(shown), ordered.filter(change > 0).tail(shown)]
    return pl.concat(extremes).sort("difference", maintain_order=True)
