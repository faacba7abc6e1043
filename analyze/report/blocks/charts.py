"""Chart lines and marks that several sections share."""

import polars as pl

from analyze.examples.ranks import BUCKETS
from analyze.report.blocks import labels
from analyze.report.section import ReportContext
from dumper.format import CLASS_TASKS
from reports.document import Chart, Event, Public, Series, Text
from reports.locale import tr

_MAX_MARKS = 30


def line(curve: pl.DataFrame, column: str, name: Text, dashed: bool = False) -> Series:
    """Return one column of a split's curve as a line over steps."""
    split = next(iter(curve.get_column("split", default=[])), "")
    return Series(name, curve["step"].to_list(), curve[column].to_list(), dashed, split=split)


def ranks_title(run: ReportContext) -> Text:
    is_class = run.dump.task in CLASS_TASKS
    return tr("Rank of the correct class") if is_class else tr("Rank of the correct token")


def rank_bars(run: ReportContext, split: str) -> Chart:
    """Chart the fraction of a split's labels at each rank, over all its steps."""
    fractions = [*map(run.total(split).get, BUCKETS)]
    bars = Series(labels.TARGETS, [*map(Public, BUCKETS.values())], fractions)
    return Chart(ranks_title(run), [bars], "bars", x_title=labels.RANK, format="percent")


def bleu_chart(run: ReportContext, curve: pl.DataFrame) -> list[Chart]:
    """Chart BLEU for a sequence-to-sequence model. It says little about a chat's free answers."""
    if run.dump.task != "seq2seq" or not curve["bleu"].count():
        return []
    caption: Text = ""
    if curve["bleu"].count() < curve["top1"].count():
        caption = tr("Steps at which the model only repeats its input token have no BLEU.")
    series = [line(curve, "bleu", tr("with teacher forcing"))]
    unit = labels.UNITS[run.stats.bleu_unit]
    title = tr("BLEU with teacher forcing ({unit})", unit=unit)
    if curve["generated_bleu"].count():
        series.append(line(curve, "generated_bleu", tr("generated text")))
        title = tr("BLEU ({unit})", unit=unit)
    return [Chart(title, series, format="score", caption=caption)]


def events(run: ReportContext) -> list[Event]:
    """Return the warm-up, restarts and skipped updates as marks for a chart."""
    found, first = run.stats.events, run.dump.first_step
    marks = []
    if found.warmup_end is not None:
        marks.append(Event(tr("warm-up"), first, found.warmup_end))
    marks += [Event(tr("restart"), step) for step in found.restarts[:_MAX_MARKS]]
    ranges: list[list[int]] = []
    for step in found.skipped_steps:
        if ranges and ranges[-1][1] == step - 1:
            ranges[-1][1] = step
        else:
            ranges.append([step, step])
    skipped = tr("update skipped")
    return marks + [Event(skipped, a, b if b > a else None) for a, b in ranges[:_MAX_MARKS]]
