"""Each group's fraction of the training data, and its loss over steps."""

from dataclasses import asdict
from typing import Any

import polars as pl

from analyze.report.blocks import labels
from analyze.report.section import ReportContext, SectionResult, TimelineEvent
from analyze.stats.groups import Group, Groups
from dumper import format as fmt
from reports.document import (
    Block,
    Cell,
    Chart,
    Code,
    Column,
    Event,
    GroupLink,
    Paragraph,
    Public,
    Series,
    Table,
)
from reports.locale import Phrase, join_clauses, join_sentences, tr, trc

_MAX_CHARTS, _MAX_AREAS, _MIN_SEARCHABLE = 12, 7, 16
_STATUSES = {
    "forgotten": tr("forgotten"),
    "worse": tr("got worse"),
    "better": tr("improved"),
    "unclear": tr("no clear change"),
}
_LEFT, _JOINED = tr("removed from training"), tr("added to training")


def section(run: ReportContext) -> SectionResult | None:
    groups = run.groups
    if not groups.each:
        return None
    blocks: list[Block] = [*_mix_chart(run), *_loss_charts(run), _table(run)]
    if groups.count > len(groups.each):
        cut = tr(
            "Only the {n:,} largest of {count:,} groups are checked and listed.",
            n=len(groups.each),
            count=groups.count,
        )
        blocks.append(Paragraph(cut, muted=True))
    more = tr("For a full report on one group, run "), Code(Public("analyze report --group NAME"))
    blocks.append(Paragraph(more, muted=True))
    shares = groups.shares.partition_by("group", as_dict=True, include_key=False)
    data = {group.name: _data(group, shares.get((group.name,))) for group in groups.each}
    moments = [*_departures(groups), *_arrivals(groups)]
    return SectionResult(trc("data", "Groups"), blocks, data=data, moments=moments)


def _data(group: Group, shares: pl.DataFrame | None) -> dict[str, Any]:
    mix = None
    if group.presence and shares is not None:
        mix = asdict(group.presence) | {"curve": shares.to_dicts()}
    splits = {
        trend.split: {
            "curve": list(map(asdict, trend.windows)),
            "risen_from": trend.best and asdict(trend.best),
        }
        for trend in group.trends
    }
    return {"status": group.status, "mix": mix, "splits": splits}


def _mix_chart(run: ReportContext) -> list[Block]:
    shares = run.groups.shares
    steps = shares["step"].unique().sort().to_list()
    if len(steps) < 2 or run.split != fmt.TRAIN:
        return []
    names = [group.name for group in run.groups.each if group.presence][:_MAX_AREAS]
    series = [
        Series(
            name, steps, shares.filter(group=name)["share"].to_list(), split=run.split, group=name
        )
        for name in names
    ]
    rest = [max(1 - sum(filter(None, ys)), 0) for ys in zip(*(s.y for s in series), strict=True)]
    if max(rest) > 1e-6:
        series.append(Series(tr("other groups"), steps, rest, split=run.split))
    title = tr("Fraction of the training examples in each group")
    caption = tr("This chart counts the examples of all steps, not only the recorded steps.")
    chart = Chart(title, series, "areas", format="percent", wide=True, of_ranks=False)
    return [chart, Paragraph(caption, muted=True)]


def _loss_charts(run: ReportContext) -> list[Block]:
    moving = [g for g in run.groups.each if any(len(c.windows) > 1 for c in g.trends)]
    charts = [_loss_chart(run, group) for group in moving[:_MAX_CHARTS]]
    notes = [
        tr(
            "The small charts show each group’s loss (NLL). A point is the mean over the "
            "recorded steps since the previous point."
        )
    ]
    if moving[_MAX_CHARTS:]:
        notes.append(
            tr(
                "{drawn} of {count:,} groups are drawn: first those that got worse, were removed "
                "or were added, then the largest.",
                drawn=_MAX_CHARTS,
                count=len(moving),
            )
        )
    return [*charts, Paragraph(join_sentences(notes), muted=True)] if charts else []


def _loss_chart(run: ReportContext, group: Group) -> Chart:
    trends = {trend.split: trend.windows for trend in group.trends}
    found = {c.split for one in run.groups.each for c in one.trends} - {fmt.CORPUS}
    # Every chart lists every split, so that a split has one colour.
    series = [
        Series(
            split,
            [window.step for window in trends.get(split, ())],
            [window.nll for window in trends.get(split, ())],
            split=split,
            group=group.name,
        )
        for split in run.splits
        if split in found
    ]
    marks = []
    if (own := group.presence) and own.left:
        marks.append(Event(_LEFT, own.last_step))
    if own and own.joined:
        marks.append(Event(_JOINED, own.first_step))
    return Chart(group.name, series, events=marks, small=True)


def _table(run: ReportContext) -> Table:
    each = run.groups.each
    columns = {
        "name": Column(labels.GROUP, names=True),
        "status": Column(tr("Result")),
        "trained": Column(tr("Trained at")),
        "fraction": Column(tr("Fraction of those steps’ examples"), "percent"),
        "split": Column(tr("Measured on"), names=True),
        "when_before": Column(tr("Before")),
        "nll_before": Column(tr("Loss before"), "number"),
        "when": Column(tr("Latest")),
        "nll": Column(tr("Latest loss"), "number"),
        "top1": Column(tr("Latest top-1 accuracy"), "percent"),
    }
    if not any(len(trend.windows) > 1 for group in each for trend in group.trends):
        del columns["status"], columns["when_before"], columns["nll_before"], columns["when"]
        columns |= {"nll": Column(labels.NLL, "number"), "top1": Column(labels.TOP1, "percent")}
    if run.split != fmt.TRAIN:
        del columns["trained"]
        columns["fraction"] = Column(tr("Fraction of “{split}”", split=run.split), "percent")
    rows: list[list[Cell]] = []
    for group in each:
        cells: dict[str, Cell] = {"name": GroupLink(group.name), "status": _status(run, group)}
        if own := group.presence:
            cells["trained"] = labels.steps(own.first_step, own.last_step)
            cells["fraction"] = own.share_while_in if run.split == fmt.TRAIN else own.share
        if trend := group.decline or next(iter(group.trends), None):
            # A group that got worse is compared with its lowest loss, and any other with its first.
            before, end = trend.best or trend.windows[0], trend.end
            cells |= {
                "split": trend.split,
                "when_before": labels.steps(before.first_step, before.step),
                "nll_before": before.nll,
                "when": labels.steps(end.first_step, end.step),
                "nll": end.nll,
                "top1": end.top1,
            }
        rows.append([cells.get(name) for name in columns])
    return Table(list(columns.values()), rows, searchable=len(rows) >= _MIN_SEARCHABLE)


def _status(run: ReportContext, group: Group) -> Phrase:
    own = group.presence
    return join_clauses(
        [
            _STATUSES[group.status] if run.learning.metric == "loss" else None,
            _JOINED if own and own.joined else None,
            _LEFT if own and own.left else None,
        ]
    )


def _departures(groups: Groups) -> list[TimelineEvent]:
    gone = [(g, g.presence) for g in groups.each if g.presence and g.presence.left]
    if not gone:
        return []
    names, steps = labels.quoted([g.name for g, _ in gone]), [own.last_step for _, own in gone]
    headline = tr("Training on {names} stopped", names=names)
    text = tr("{title}.", title=headline)
    if len(gone) == 1:
        text = tr(
            "Training on {names} stopped. Until then, it was {fraction:.1%} of the examples.",
            names=names,
            fraction=gone[0][1].share_while_in,
        )
    unseen = [g.name for g, own in gone if all(c.end.step <= own.last_step for c in g.trends)]
    advice = tr(
        "To see whether the model is forgetting {names}, add that data to the evaluation set.",
        names=labels.quoted(unseen),
    )
    return [
        TimelineEvent(
            min(steps),
            text,
            last_step=max(steps),
            headline=headline,
            advice=advice if unseen else None,
        )
    ]


def _arrivals(groups: Groups) -> list[TimelineEvent]:
    new = {g.name: g.presence.first_step for g in groups.each if g.presence and g.presence.joined}
    if not new:
        return []
    headline = tr("Training on {names} started", names=labels.quoted(list(new)))
    text = tr("{title}.", title=headline)
    return [TimelineEvent(min(new.values()), text, last_step=max(new.values()), headline=headline)]
