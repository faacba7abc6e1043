"""Two or more runs as one document. The first is the baseline."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import polars as pl

from analyze.compare.comparison import Comparison, bits_per_byte, compare
from analyze.compare.differences import SplitComparison
from analyze.compare.runs import Run
from analyze.dump import Dump, load
from analyze.errors import RanklensError
from analyze.report.blocks import labels
from analyze.report.comparison import summary, tables, token_changes
from analyze.report.privacy import for_sharing
from dumper import format as fmt
from reports.document import (
    Block,
    Callout,
    Chart,
    Document,
    Event,
    Language,
    Paragraph,
    Section,
    Series,
)
from reports.locale import join_list, tr

# Raised when a key of the JSON changes its meaning or goes away.
_JSON_VERSION = 1


def build_comparison(
    dumps: Sequence[Dump | str | os.PathLike[str]],
    *,
    lang: Language = "en",
    text: bool = True,
    bleu_unit: Literal["characters", "words"] = "characters",
) -> Document:
    """Build the document that `analyze compare` prints or saves.

    Args:
        dumps: Two or more dumps or their paths, the baseline first.
        lang: The language of the document.
        text: False removes all text, tokens and ids, for sharing.
        bleu_unit: The unit of BLEU for Chinese text.
    """
    if isinstance(dumps, str) or len(dumps) < 2:
        raise RanklensError(tr("a comparison takes two or more dumps, the baseline first"))
    loaded = [dump if isinstance(dump, Dump) else load(dump) for dump in dumps]
    segment = bleu_unit == "words"
    found = compare(loaded, segment)
    runs, metrics, by_run = found.runs, found.metrics, found.results
    blocks: list[Block] = [summary.verdict(runs, own[0]) for own in by_run]
    if "nll" not in metrics:
        why = Paragraph(summary.VOCABULARIES if metrics else summary.INCOMPARABLE)
        blocks.append(Callout("note", tr("Some metrics cannot be compared"), [why]))
    if metrics and not all(map(runs[0].is_same_run, runs)):
        blocks.append(Paragraph(summary.SEEDS))
    if drawn := _curves(found):
        blocks.append(Section("curves", tr("Curves"), drawn))
    examples = []
    for own in by_run:
        paired = next((one for one in own if one.paired), own[0])
        changes, shown = token_changes.token_by_token(runs, paired, segment) if text else ({}, [])
        blocks.append(_section(runs, own, paired, changes))
        examples += shown
    blocks += [
        Section("settings", tr("Settings"), [tables.settings(runs, found.settings)]),
        Section("findings", tr("Findings"), [tables.findings(runs)]),
    ]
    if metrics:
        blocks.append(Paragraph(summary.method(found.bleu_unit), muted=True))
    data = {"version": _JSON_VERSION, **found.to_data(), "caveat": summary.SEEDS.say(lang)}
    names = [run.name for run in runs]
    title = tr("{others} compared with {name}", others=join_list(names[1:]), name=names[0])
    chosen = loaded[0].groups
    subtitle = tr("Groups: {groups}", groups=labels.quoted(chosen)) if chosen else ""
    document = Document(title, blocks, subtitle, examples=examples, language=lang, data=data)
    if text:
        return document
    return for_sharing(document, [run.statistics for run in runs], names, chosen or ())


def _section(
    runs: list[Run],
    results: list[SplitComparison],
    paired: SplitComparison,
    changes: dict[str, Section],
) -> Section:
    main = results[0]
    names = runs[0].name, runs[main.run].name
    blocks: list[Block] = []
    for one in results:
        split = join_list(dict.fromkeys(one.splits))
        basis = Paragraph(summary.basis(runs, one), muted=True)
        blocks += [tables.differences(names, one.differences, split), basis]
    if any(band.outcome != "same" for band in main.bands):
        title = tr("By token frequency ({split})", split=main.splits[0])
        blocks.append(tables.differences(names, main.bands, title))
    anchors = {key: section.id for key, section in changes.items()}
    blocks += [*tables.tokens(names, main, runs[0]), *tables.examples(names, paired, anchors)]
    if changes:
        explained: list[Block] = [token_changes.legend(runs, paired), *changes.values()]
        blocks.append(Section(f"run-{main.run + 1}-tokens", tr("Token by token"), explained))
    heading = tr("Differences") if len(runs) == 2 else names[1]
    return Section(f"run-{main.run + 1}", heading, blocks)


def _curves(found: Comparison) -> list[Chart]:
    runs, metrics = found.runs, found.metrics
    # One run at several steps has one curve, on which those steps are marked.
    marked = runs if all(map(runs[0].is_same_run, runs)) else []
    if marked:
        runs = [replace(max(runs, key=lambda run: run.dump.last_step), name=runs[0].dump.run)]
    curves = [run.statistics.curves for run in runs]
    bits = [bits_per_byte(run) for run in runs] if "bits_per_byte" in metrics else []
    charts = []
    # A pass over a corpus does not change over its steps, and probes are too few for a curve.
    for split in (split for split in found.splits if split not in (fmt.CORPUS, fmt.PROBE)):
        marks = [Event(run.name, max(run.steps(split))) for run in marked]
        for metric in [*metrics, "median_rank"] if "nll" in metrics else metrics:
            name, style = tables.METRICS[metric]
            title = tr("{name}, {split}", name=name, split=split)
            frames = bits if metric == "bits_per_byte" else curves
            series = _series(runs, [frame.filter(split=split) for frame in frames], metric)
            log_y = metric == "median_rank"
            charts.append(Chart(title, series, format=style, log_y=log_y, events=marks))
    rates = [run.statistics.scalars.filter(name=fmt.LEARNING_RATE, split=fmt.TRAIN) for run in runs]
    marks = [Event(run.name, run.dump.last_step) for run in marked]
    charts.append(Chart(tr("Learning rate"), _series(runs, rates, "value"), events=marks))
    return [chart for chart in charts if any(len(series.x) > 1 for series in chart.series)]


def _series(runs: Sequence[Run], points: Sequence[pl.DataFrame], column: str) -> list[Series]:
    # An empty series keeps its place, so that a run has one colour in every chart. The baseline is
    # drawn first, and shows through the dashes of a run that has the same values.
    return [
        Series(run.name, rows["step"].to_list(), rows[column].to_list(), run is not runs[0])
        for run, rows in zip(runs, (frame.sort("step") for frame in points), strict=True)
    ]
