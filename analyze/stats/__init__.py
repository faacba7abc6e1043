"""How a run converged: by step, frequency, position and token."""

from dataclasses import dataclass, field

import polars as pl

from analyze.dump import Dump
from analyze.scan import Frames, Job, scan_many
from analyze.stats import curves, scalars, tokens
from analyze.stats.axis import restage, stage_widths
from analyze.stats.scalars import Events
from analyze.stats.sums import BLEU_TARGETS, BleuSample, RankSums
from analyze.text.bleu import Unit
from dumper.format import TRAINING_SPLITS

__all__ = ["Events", "Statistics", "jobs", "statistics"]

_DEFAULT_TOP_K = 10


@dataclass(frozen=True, eq=False)
class Statistics:
    """The tables behind the report. docs/reference/files.md lists their columns.

    Only scheduled steps count, and a token that ties with the label counts as ranked above it.
    "Late" is about the second half of a split's steps.

    Attributes:
        curves: Metrics at each recorded step. `totals` and `late` pool all steps and late steps.
        frequent: The ten most frequent labels.
        bands: Metrics by token frequency and stage of the run. `late_bands` pools late steps.
        positions: Late metrics by position in the target.
        tokens: Metrics for each label. `hardest` has the worst of them.
        confusions: The most frequent late errors, as pairs of a label and a prediction.
        scalars: The loss, the learning rate and other logged values, by step.
        events: Restarts, skipped updates, the end of warm-up and loss spikes.
    """

    curves: pl.DataFrame
    totals: pl.DataFrame
    late: pl.DataFrame
    frequent: pl.DataFrame
    bands: pl.DataFrame
    late_bands: pl.DataFrame
    positions: pl.DataFrame
    tokens: pl.DataFrame
    hardest: pl.DataFrame
    confusions: pl.DataFrame
    scalars: pl.DataFrame
    events: Events
    top_k: int
    bleu_unit: Unit
    bleu_sampled: bool
    _by_point: Frames = field(repr=False)

    def pooled(self, split: str, first_step: int, last_step: int) -> pl.DataFrame:
        """The metrics of `curves` as one row, for `split` from `first_step` to `last_step`."""
        inside = pl.col("step").is_between(first_step, last_step)
        points = self._by_point["points"].filter(inside, split=split)
        return curves.pooled(self._by_point, self.frequent, points)


def jobs(dump: Dump) -> list[Job]:
    top_k = dump.header.top_k or _DEFAULT_TOP_K
    first, task = dump.first_step, dump.task
    return [RankSums(first, top_k, task), BleuSample(first, task), scalars.ScalarSums(first)]


def statistics(dump: Dump, segment: bool = False) -> Statistics:
    """Compute accuracy, loss, ranks and BLEU: by step, by position and by token.

    Args:
        dump: A run, from `analyze.load`.
        segment: Whether BLEU counts Chinese in words instead of characters.

    Example:
        curves = analyze.statistics(analyze.load("dumps")).curves
        print(curves.select("split", "step", "top1", "nll"))
    """
    sums, sampled, scalar_sums = scan_many(dump, jobs(dump))
    stages = restage(sums["stages"], stage_widths(sums["stages"]))
    by_token = sums["tokens"].join(stages.drop("width", "first_step"), on=["split", "stage"])
    frequent = curves.frequent_tokens(by_token)
    bleu, unit = curves.text_counts(sampled["texts"], dump.vocabulary, segment)

    starts = stages.filter("late").group_by("split").agg(start=pl.col("first_step").min())
    late_points = sums["points"].join(starts, on="split").filter(pl.col("step") >= pl.col("start"))

    by_point = {name: sums[name] for name in ("points", "ranks", "predicted")} | {"bleu": bleu}
    confusions = tokens.confusion_counts(sums["confusions"])
    table = tokens.token_table(by_token, confusions)
    # A restart may begin by evaluating the checkpoint, which belongs to the step before it.
    firsts = (
        a.first_step + bool(a.header and a.header.first_split not in TRAINING_SPLITS)
        for a in dump.attempts[1:]
    )
    restarts = tuple(step for step in firsts if dump.first_step <= step <= dump.last_step)
    return Statistics(
        curves=curves.metrics(by_point, frequent, ("split", "point")),
        totals=curves.metrics(by_point, frequent, ("split",)),
        late=curves.pooled(by_point, frequent, late_points),
        frequent=frequent,
        bands=tokens.bands(by_token, ("step",)),
        late_bands=tokens.bands(by_token, (), late_only=True),
        positions=tokens.positions(sums["positions"]),
        tokens=table,
        hardest=tokens.hardest(table),
        confusions=tokens.commonest_confusions(confusions, table),
        scalars=scalars.scalar_curves(scalar_sums),
        events=scalars.events(scalar_sums, restarts, tuple(sums["spikes"]["step"])),
        top_k=dump.header.top_k or _DEFAULT_TOP_K,
        bleu_unit=unit,
        bleu_sampled=bool((sampled["texts"]["quota"] < BLEU_TARGETS).any()),
        _by_point=by_point,
    )
