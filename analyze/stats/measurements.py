"""Each metric over steps, from the most reliable source that a dump has.

The same examples at two steps are better evidence than different batches, and a whole evaluation
set is better than a part of it. `analyze.stats.learning` draws the verdict from these trends.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import polars as pl

from analyze.dump import Dump
from analyze.objectives.curves import Mean, OutcomeCurves
from analyze.scan import scan
from analyze.stats.answers import Answer, read_answers
from analyze.stats.logged import Log
from analyze.stats.probes import ProbeHistory
from analyze.stats.scorings import DefaultProbes
from analyze.stats.trend import M_co, Measurement, MetricName, Trend, Window, loss_trend
from dumper import format as fmt

AnyTrend = Trend[Measurement]

_MIN_GAIN = 0.005  # a smaller fall in the loss of fixed rows, as a fraction, is not learning
MIN_ROWS = 8  # the mean of fewer says little about the others
_SPLIT_ORDER = {fmt.TRAIN: 0, fmt.CORPUS: 1, fmt.EVAL: 2, fmt.PROBE: 4, fmt.PROBE_TRAIN_MODE: 5}
_MIN_PAIRS = 16  # the margin of fewer is too often negative by chance
_BEST_CAUTION = 1.5  # the best of several margins or rewards is also high by luck
_CHOSEN_DROP = 0.15  # in nats per token; healthy preference runs lose a little too


def ordered_splits(splits: Iterable[str]) -> tuple[str, ...]:
    """The splits with training first and probes last. The first one is the main split."""
    return tuple(sorted(set(splits), key=lambda split: (_SPLIT_ORDER.get(split, 3), split)))


def loss_trends(dump: Dump, sums: pl.DataFrame) -> dict[str, Trend[Window]]:
    """Each split's loss on the recorded batches. `sums` is the result of `LossSums`."""
    trends: dict[str, Trend[Window]] = {}
    scored = sums.filter(pl.col("targets") > 0)
    for split in ordered_splits(scored["split"].unique()):
        rows = scored.filter(split=split)
        sizes = rows.group_by("point").agg(pl.sum("examples")).sort("point").tail(2).rows()
        # The last evaluation of a live run may be unfinished.
        if split not in fmt.TRAINING_SPLITS and not dump.ended and sizes[-1][1] < sizes[0][1]:
            rows = rows.filter(pl.col("point") < sizes[-1][0])
        trends[split] = loss_trend(rows)
    return trends


def held_out_losses(
    recorded: Mapping[str, Trend[Window]], log: Log, probes: DefaultProbes
) -> dict[str, list[AnyTrend]]:
    """Each held-out split's measurements: of the whole set, its recorded part and the probes."""
    own, logged = (*fmt.TRAINING_SPLITS, fmt.PROBE), log.evaluated_splits()
    fixed = probes.trends.get(fmt.EVAL)
    splits = ordered_splits(s for s in (*recorded, *logged) if s not in own)
    found: dict[str, list[AnyTrend]] = {}
    for split in splits or [fmt.EVAL] * bool(fixed):
        samples = [recorded[split]] if split in recorded else []
        if fixed and not found:  # the probes come from the first evaluation set
            samples.append(replace(fixed, split=split))
        whole = [log.evaluation_trend(split, next(iter(samples), None))] if split in logged else []
        found[split] = [*whole, *samples]
    return found


def most_telling(trends: list[AnyTrend]) -> AnyTrend:
    """The most reliable trend, unless the probes saw a rise at steps that it does not cover."""
    first, last = next((t for t in trends if len(t.windows) > 1), trends[-1]), trends[-1]
    if last.best and not first.best:
        is_outside = last.best.last_step < first.start.last_step
        if (is_outside and not first.improved) or last.end.last_step > first.end.last_step:
            return last
    return _with_small_gain(first)


def training_trend(
    probes: DefaultProbes, batches: AnyTrend, logged: AnyTrend | None, declined: bool
) -> tuple[AnyTrend, bool]:
    """The best measurement of the training loss, and whether the model got worse by it.

    Args:
        probes: The default probes. Their training rows are the same at every step.
        batches: The recorded batches. They also show what happened between two scorings.
        logged: The logged loss, which has every step.
        declined: Whether the batches show that the model got worse.
    """
    fell = logged if logged and logged.improved else None
    fixed = probes.trends.get(fmt.TRAIN)
    if not fixed or len(fixed.windows) < 2 or 2 * fixed.end.step < batches.end.last_step:
        return batches if declined or batches.improved else fell or batches, declined
    if fixed.worsened and not (fell or batches.improved):
        return fixed, True
    if declined and batches.best:
        # Unless the probes were scored near the best batches, they cannot show what came after.
        near = [w for w in fixed.windows[1:-1] if batches.best.first_step <= 2 * w.step]
        if fixed.best or not near:
            return (fixed if fixed.best else batches), True
    # The rows of the first batches are the easiest right after the model was trained on them.
    fixed = _with_small_gain(replace(fixed, best=None))
    return fixed if fixed.improved else fell or fixed, False


def _with_small_gain(trend: Trend[M_co]) -> Trend[M_co]:
    """On the same examples, a gain can be clear although it is too small to see in batches."""
    gain, error = trend.start.value - trend.end.value, trend.error(trend.start, trend.end)
    is_clear = error is not None and gain > max(_MIN_GAIN * trend.start.value, 2 * error)
    return replace(trend, improved=trend.improved or is_clear)


def outcome_trends(dump: Dump, metric: MetricName) -> dict[str, AnyTrend]:
    """Each split's margin or reward."""
    curves, trends = OutcomeCurves.of(dump), dict[str, AnyTrend]()
    for split in curves.splits:
        if not (series := curves.series(metric, split)):
            continue
        start, end, best = series[0], series[-1], max(series, key=lambda mean: mean.value)
        improved, worsened = end.exceeds(start), start.exceeds(end)
        # Against a reference model, the margin of a model that has learned nothing is 0.
        if curves.last("unmoved", split) and (len(series) > 1 or split != fmt.TRAIN):
            improved, worsened = end.exceeds(0.0), end.count >= _MIN_PAIRS and end.is_below(0.0)
        declined = worsened or best.exceeds(end, _BEST_CAUTION)
        trend = Trend(split, tuple(series), best if declined else None, improved, worsened)
        trends[split] = replace(trend, metric=metric)
    return trends


def chosen_trend(dump: Dump, probes: DefaultProbes) -> AnyTrend | None:
    """How likely the chosen answers are: the first measurement that shows a fall, if one does."""
    trends = [Trend(fmt.TRAIN, tuple(OutcomeCurves.of(dump).series("chosen_drift")))]
    for fixed in filter(None, map(probes.trends.get, (fmt.TRAIN, fmt.EVAL))):
        if probes.base and (base := fixed.at(probes.base.step)):
            windows = (
                Mean(base.nll - w.nll, fixed.error(base, w) or 0.0, w.examples, w.step, w.step)
                for w in fixed.windows
            )
            trends.insert(0, Trend(fixed.split, tuple(windows), source="probes"))
    trends = [replace(trend, metric="chosen") for trend in trends if len(trend.windows) > 1]
    for trend in trends:
        end = trend.end
        if end.count >= MIN_ROWS and -end.value > max(_CHOSEN_DROP, 2 * end.error):
            return replace(trend, best=trend.start, worsened=True)
    return next(iter(trends), None)


def ability_trend(probes: DefaultProbes) -> Trend[Mean] | None:
    """General ability at each scoring that could be judged."""
    judged = [(scoring.step, scoring.ability) for scoring in probes.scorings if scoring.ability]
    if len(judged) < 2:
        return None
    windows = tuple(
        Mean(a.value, math.sqrt(a.value * (1 - a.value) / a.judged), a.judged, step, step)
        for step, a in judged
    )
    forgot = judged[-1][1].forgot
    best = windows[0] if forgot else None
    return Trend(fmt.GENERAL, windows, best, worsened=forgot, source="probes", metric="ability")


def last_output(dump: Dump, probes: DefaultProbes) -> tuple[int, tuple[Answer, ...]]:
    """The last answers to the training rows, the held-out rows and the user's own probes."""
    records = scan(dump, ProbeHistory(dump.first_step))["records"].drop_nulls("generated_ids")
    records = records.filter(pl.col("step") == pl.max("step"))
    by_step = {step: read_answers(dump, records) for step in records["step"].unique()}
    for scoring in probes.scorings:
        own = tuple(answer for answer in scoring.answers if answer.split != fmt.GENERAL)
        if own and not scoring.is_base:
            by_step[scoring.step] = own + by_step.get(scoring.step, ())
    return max(by_step.items(), default=(0, ()), key=lambda item: item[0])
