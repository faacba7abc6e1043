"""Spikes in the loss, and the examples and tokens that caused them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.dump.ragged import Array, Ragged
from analyze.examples.decoded import key_column
from analyze.scan import Frames, Job
from analyze.scan.sampling import step_span
from analyze.suspects import scores
from analyze.suspects.occurrences import COLUMNS, Occurrences, read_occurrences
from analyze.suspects.scorer import SuspectScorer
from dumper import format as fmt

MAX_SHOWN = 5
_MAX_CARRIERS = 3
_LOSS_BITS = 9  # every step up to 512, then 256 bins each time the step doubles

# How the examples were found: by their loss, by logits that were not finite, or by their text.
Basis = Literal["ranks", "non-finite", "text"]


@dataclass(frozen=True)
class SpikeExample:
    """An example that contributed much to a spike."""

    key: str
    example_id: str
    share: float | None  # of the batch's excess loss
    positions: tuple[int, ...]  # worst first
    tokens: tuple[int, ...]


@dataclass(frozen=True)
class Spike:
    step: int
    loss: float | None  # infinite for NaN too
    usual: float | None
    basis: Basis
    examples: int
    carriers: tuple[SpikeExample, ...] = ()
    widespread: bool = False  # most of the batch has a high loss


@dataclass(frozen=True)
class StepLosses(Job):
    """The training loss of each step. In a long run, the highest one of several steps."""

    origin: int

    on_disk = True
    kind = "steps"
    columns = ("step", "split", "scalars")

    def map(self, frame: pl.DataFrame) -> Frames:
        steps = frame.filter(pl.col("split") == fmt.TRAIN, pl.col("scalars").list.len() > 0)
        values = steps.explode("scalars").unnest("scalars").filter(name=fmt.LOSS)
        loss = pl.col("value").fill_nan(float("inf"))
        losses = values.select("step", bin=step_span(self.origin, _LOSS_BITS), loss=loss)
        return self.merge({"losses": losses.drop_nulls()})

    def merge(self, parts: Frames) -> Frames:
        highest = parts["losses"].sort("bin", "loss", "step", descending=[False, True, False])
        return {"losses": highest.filter(pl.col("bin").is_first_distinct())}


def find_jumps(losses: pl.DataFrame, saved: pl.Series) -> pl.DataFrame:
    """`step`, `loss`, `usual` and `saved` for each spike, the largest first.

    Args:
        losses: The result of `StepLosses`.
        saved: The steps that were recorded because their loss jumped.
    """
    loss, usual = pl.col("loss"), pl.col("usual")
    series, recent = losses.sort("step"), fmt.RecentLosses()
    checked = [(recent.usual, recent.add(value)) for value in series["loss"]]
    series = series.hstack(pl.DataFrame(checked, {"usual": float, "jumps": bool}, orient="row"))
    jumps = pl.col("jumps")
    # A loss that stays up is one event.
    found = series.filter(jumps & ~jumps.shift(fill_value=False))["step"]
    steps = pl.concat([found, saved]).unique().sort().to_frame("step")
    near = steps.join_asof(
        series.rename({"step": "near"}), left_on="step", right_on="near", strategy="nearest"
    )
    return near.select(
        "step",
        pl.when(pl.col("near") == pl.col("step")).then(loss).alias("loss"),
        "usual",
        saved=pl.col("step").is_in(saved.to_list()),
    ).sort(loss - usual.fill_null(0), descending=True, nulls_last=True, maintain_order=True)


def explain(dump: Dump, scorer: SuspectScorer, jumps: pl.DataFrame) -> list[Spike]:
    """The largest spikes whose batches are in the dump, in order of step."""
    tried = pl.concat([jumps.head(2 * MAX_SHOWN), jumps.filter("saved").head(MAX_SHOWN)])
    tried = tried.unique("step", maintain_order=True)
    spikes: list[Spike] = []
    for step, loss, usual, _ in tried.iter_rows():
        frames = dump.select(steps=step, splits=fmt.TRAIN).read(columns=(*COLUMNS, "loss"))
        if len(spikes) < MAX_SHOWN and (batch := [frame for frame in frames if frame.height]):
            seen = read_occurrences(pl.concat(batch), scorer.decoder)
            highest = seen.frame.select(pl.col("loss").fill_nan(np.inf).max()).item()
            spikes.append(_explain(scorer, seen, step, highest if loss is None else loss, usual))
    return sorted(spikes, key=lambda spike: spike.step)


def _explain(
    scorer: SuspectScorer, seen: Occurrences, step: int, loss: float | None, usual: float | None
) -> Spike:
    names = seen.frame.select(key_column(), "example_id").rows()

    def carrier(row: int, share: float | None, positions: Array, tokens: Array) -> SpikeExample:
        places, ids = (tuple(a[: scores.MAX_FAULTS].tolist()) for a in (positions, tokens))
        key, name = names[row]
        return SpikeExample(key, name, share, places, ids)

    ranks = Ragged.of(seen.frame["label_rank"])
    broken = ranks.sum(ranks.values == 0) > 0
    if broken.any():
        positions, none = Ragged.of(seen.frame["position"]).values, np.empty(0, int)
        carriers = tuple(
            carrier(row, None, positions[(ranks.row == row) & (ranks.values == 0)], none)
            for row in np.flatnonzero(broken)[:_MAX_CARRIERS]
        )
        return Spike(step, loss, usual, "non-finite", seen.rows, carriers, broken.mean() > 0.5)
    labels = seen.labels
    if not len(labels.row):
        best = scores.score_examples(scorer, scores.score_occurrences(scorer, seen)).head(
            _MAX_CARRIERS
        )
        # Only one guess, unless others look wrong too.
        best = best.filter((pl.col("score") > 0) | (pl.int_range(pl.len()) == 0))
        guesses = tuple(
            SpikeExample(key, name, None, (), ())
            for key, name in best.select("key", "example_id").rows()
        )
        return Spike(step, loss, usual, "text", seen.rows, guesses)

    # Against the stage's mean over all tokens: rare tokens raise a batch's loss like any others.
    excess = seen.loss - scorer.model.loss[scorer.model.stages.of(seen.frame)][labels.row]
    load = labels.sum(excess).clip(0)
    shares = load / max(load.sum(), 1e-9)
    order = np.argsort(-shares, kind="stable")
    needed = int(np.searchsorted(np.cumsum(shares[order]), 0.7)) + 1
    found = []
    for row in order[: min(needed, _MAX_CARRIERS)]:
        own = np.flatnonzero((labels.row == row) & (excess > 0))
        own = own[np.argsort(-excess[own], kind="stable")]
        found.append(carrier(row, float(shares[row]), seen.position[own], labels.values[own]))
    widespread = needed > max(_MAX_CARRIERS, seen.rows / 3)
    return Spike(step, loss, usual, "ranks", seen.rows, tuple(found), widespread)
