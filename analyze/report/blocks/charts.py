"""Lines, charts and marks over steps."""

import polars as pl

from analyze.report.blocks import labels
from analyze.stats.run_metrics import RunMetrics
from reports.document import Chart, Event, Series, Text
from reports.locale import tr

_MAX_MARKS = 30


def line(curve: pl.DataFrame, column: str, name: Text, dashed: bool = False) -> Series:
    split = next(iter(curve.get_column("split", default=[])), "")
    return Series(name, curve["step"].to_list(), curve[column].to_list(), dashed, split=split)


def bleu_chart(run: RunMetrics, curve: pl.DataFrame) -> list[Chart]:
    if not curve["bleu"].count():
        return []
    caption: Text = ""
    if curve["bleu"].count() < curve["top1"].count():
        caption = tr(
            "Left blank where the model only repeats the token it was fed, which BLEU rewards."
        )
    series = [line(curve, "bleu", labels.TEACHER_FORCED)]
    unit = labels.UNITS[run.stats.bleu_unit]
    title = tr("Teacher-forced BLEU ({unit})", unit=unit)
    if curve["generated_bleu"].count():
        series.append(line(curve, "generated_bleu", labels.GENERATED))
        title = tr("BLEU ({unit})", unit=unit)
    return [Chart(title, series, format="score", caption=caption)]


def events(run: RunMetrics) -> list[Event]:
    """Warm-up, restarts and skipped updates, as marks for a chart."""
    found, first = run.stats.events, run.dump.first_step
    marks = []
    if found.warmup_end is not None:
        marks.append(Event(tr("warm-up"), first, found.warmup_end))
    marks += [Event(tr("restart"), step) for step in found.restarts[:_MAX_MARKS]]
    runs: list[list[int]] = []
    for step in found.skipped_steps:
        if runs and runs[-1][1] == step - 1:
            runs[-1][1] = step
        else:
            runs.append([step, step])
    skipped = tr("skipped")
    return marks + [Event(skipped, a, b if b > a else None) for a, b in runs[:_MAX_MARKS]]
