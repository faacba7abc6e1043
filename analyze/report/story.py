"""The run in a few lines, in order of time: what was learned, and what changed at which step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import polars as pl

from analyze.report.section import ReportContext, SectionResult, TimelineEvent
from analyze.stats.learning import Learning
from analyze.stats.tokens import BANDS
from analyze.stats.trend import Trend
from reports.document import Level, Public
from reports.locale import tr
from reports.text import format_number

_LEVELS: tuple[Level, ...] = ("error", "warning", "note", "ok")
_MOST_OF_THE_GAIN = 0.8
_BAND_TARGETS = 50  # a stage with fewer is noise
_CURVES = Public("convergence")


def moments(
    run: ReportContext, parts: Mapping[str, SectionResult], learning: Learning
) -> list[TimelineEvent]:
    """Causes come before their effects: findings, then groups, then whole splits."""
    told = [
        replace(moment, link=moment.link or Public(name))
        for name, part in parts.items()
        for moment in part.moments
    ]
    told += _troubles(run, learning)
    if learning.trend and run.supervised:
        told += _progress(learning.trend, run)
        told += _learned_tokens(run) if "tokens" in parts else []
    return told


def by_weight(told: Sequence[TimelineEvent]) -> list[TimelineEvent]:
    return sorted(told, key=lambda moment: (_LEVELS.index(moment.level), not moment.headline))


def in_order(told: Sequence[TimelineEvent]) -> list[TimelineEvent]:
    return sorted(told, key=lambda moment: (moment.step, moment.last_step or moment.step))


def to_data(moment: TimelineEvent) -> dict[str, Any]:
    steps = {"first_step": moment.step, "last_step": moment.last_step or moment.step}
    return steps | {"level": moment.level, "text": moment.text}


def _link(run: ReportContext, split: str) -> str:
    if split in run.other_splits:
        return Public(f"split-{run.other_splits.index(split) + 1}")
    return _CURVES if split == run.split else Public("probes")


def _troubles(run: ReportContext, learning: Learning) -> Iterator[TimelineEvent]:
    for split in [run.split] if learning.status == "non-finite" else learning.broken:
        headline = tr("The logits on “{split}” are no longer finite", split=split)
        step, text = run.non_finite_since(split) or 0, tr("{title}.", title=headline)
        yield TimelineEvent(step, text, level="error", headline=headline, link=_link(run, split))
    own = learning.trend
    fell_back = own and own.split == run.split and learning.status in ("worse", "setback")
    for found in (*([own] if own and fell_back and run.supervised else []), *learning.worsened):
        low, end = found.risen_from or found.start, found.end
        text = tr(
            "NLL on “{split}” rose from {low} to {now}.",
            split=found.split,
            low=format_number(low.nll),
            now=format_number(end.nll),
        )
        advice = tr(
            "For the lowest NLL on “{split}”, use a checkpoint near step {step:,}.",
            split=found.split,
            step=low.step,
        )
        yield TimelineEvent(
            low.step,
            text,
            last_step=end.step,
            level="warning",
            headline=tr(
                "“{split}” got worse after step {step:,}", split=found.split, step=low.step
            ),
            advice=advice if low is not found.start and not run.groups.declining else None,
            link=_link(run, found.split),
        )


def _progress(own: Trend, run: ReportContext) -> Iterator[TimelineEvent]:
    """The fall in NLL, in two parts where most of it came early."""
    start, peak = own.start, own.risen_from or own.end
    if (
        not (own.overall == "better" or own.best)
        or peak.step <= start.step
        or peak.nll >= start.nll
    ):
        if not own.risen_from:
            text = tr(
                "NLL on “{split}” showed no clear change, and ended at {nll}.",
                split=own.split,
                nll=format_number(own.end.nll),
            )
            yield TimelineEvent(
                start.first_step, text, last_step=own.end.step, link=_link(run, own.split)
            )
        return
    line = start.nll - _MOST_OF_THE_GAIN * (start.nll - peak.nll)
    between = pl.col("step").is_between(start.step, peak.first_step, closed="none")
    # A lucky batch is no milestone: most of the points after it must be as good.
    below = (pl.col("nll") <= line).cast(pl.Float64)
    staying = below.reverse().rolling_mean(5, min_samples=1).reverse() > 0.7
    turns = (
        run.curve(own.split).filter(between).filter(below > 0, staying, pl.col("nll") > peak.nll)
    )
    legs = [start.figures, *turns.head(1).to_dicts(), peak.figures]
    for before, after in pairwise(legs):
        values = {
            "split": own.split,
            "high": format_number(before["nll"]),
            "low": format_number(after["nll"]),
            "before": format_number(before["top1"], "percent"),
            "after": format_number(after["top1"], "percent"),
        }
        text = tr(
            "NLL on “{split}” fell from {high} to {low}, and top-1 accuracy went from {before} to "
            "{after}.",
            **values,
        )
        if before is not start.figures:
            text = tr("NLL went on to {low}, and top-1 accuracy to {after}.", **values)
        yield TimelineEvent(
            before["first_step"], text, last_step=after["step"], link=_link(run, own.split)
        )


def _learned_tokens(run: ReportContext) -> list[TimelineEvent]:
    """The rarest band of tokens that went from mostly missed to mostly right, and stayed so."""
    bands = run.stats.bands.filter(pl.col("targets") >= _BAND_TARGETS, split=run.split)
    for band in reversed(list(BANDS.values())[:-1]):
        stages = bands.filter(band=band).sort("step")
        missed = stages.filter(pl.col("top1") < 0.5)["step"].max()
        if missed is None or (since := stages.filter(pl.col("step") > missed)).height < 2:
            continue
        text = tr(
            "From here on, top-1 accuracy is 50% or more on tokens {band} by frequency.",
            band=Public(band),
        )
        return [TimelineEvent(since["step"][0], text, link=Public("tokens"))]
    return []
