"""Each group's share of the mix, and how it fared."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.report.blocks import labels
from analyze.report.section import ReportContext, ReportOptions, SectionResult, TimelineEvent
from analyze.scan import Job
from analyze.stats import groups as stats
from analyze.stats.groups import Group, Groups, Trend
from dumper import format as fmt
from reports.document import (
    Block,
    Cell,
    Chart,
    Code,
    Column,
    Event,
    Paragraph,
    Public,
    Series,
    Sparkline,
    Table,
)
from reports.locale import Phrase, join_clauses, join_sentences, tr, trc
from reports.text import format_number

_DRAWN, _STACKED, _SEARCHED_FROM, _TOLD = 12, 7, 16, 2
_STATUSES = {
    "forgotten": tr("forgotten"),
    "worse": tr("worse"),
    "better": tr("better"),
    "unclear": tr("no clear change"),
}
_LEFT, _JOINED = tr("left the mix"), tr("joined the mix")


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return stats.jobs(dump)


def section(run: ReportContext) -> SectionResult | None:
    groups = run.groups
    if not groups.each:
        return None
    blocks: list[Block] = [*_mix_chart(run), *_multiples(run), _table(run)]
    if groups.count > len(groups.each):
        cut = tr(
            "Only the {n:,} largest of {count:,} groups are judged and listed.",
            n=len(groups.each),
            count=groups.count,
        )
        blocks.append(Paragraph(cut, muted=True))
    more = Code(Public("analyze report --group NAME")), tr(" gives every figure for one group.")
    blocks.append(Paragraph(more, muted=True))
    shares = groups.shares.partition_by("group", as_dict=True, include_key=False)
    data = {group.name: _data(group, shares.get((group.name,))) for group in groups.each}
    moments = [*_declines(groups.declining), *_departures(groups), *_arrivals(groups)]
    return SectionResult(trc("data", "Groups"), blocks, data=data, moments=moments)


def _data(group: Group, shares: pl.DataFrame | None) -> dict[str, Any]:
    mix = None
    if group.presence and shares is not None:
        mix = asdict(group.presence) | {"curve": shares.to_dicts()}
    splits = {
        course.split: {
            "curve": list(map(asdict, course.windows)),
            "risen_from": course.best and asdict(course.best),
        }
        for course in group.courses
    }
    return {"status": group.status, "mix": mix, "splits": splits}


def _mix_chart(run: ReportContext) -> list[Block]:
    shares = run.groups.shares
    steps = shares["step"].unique().sort().to_list()
    if len(steps) < 2 or run.split != fmt.TRAIN:
        return []
    names = [group.name for group in run.groups.each if group.presence][:_STACKED]
    series = [
        Series(
            name, steps, shares.filter(group=name)["share"].to_list(), split=run.split, group=name
        )
        for name in names
    ]
    rest = [max(1 - sum(filter(None, ys)), 0) for ys in zip(*(s.y for s in series), strict=True)]
    if max(rest) > 1e-6:
        series.append(Series(tr("others"), steps, rest, split=run.split))
    caption = tr("Of the examples of every step, recorded or not, since the point before.")
    title = tr("Share of the mix")
    return [
        Chart(title, series, "areas", format="percent", wide=True, of_ranks=False),
        Paragraph(caption, muted=True),
    ]


def _multiples(run: ReportContext) -> list[Block]:
    moving = [g for g in run.groups.each if any(len(c.windows) > 1 for c in g.courses)]
    charts = [_multiple(run, group) for group in moving[:_DRAWN]]
    notes = [tr("NLL of each group. A point pools recorded steps, and stands at the last of them.")]
    if moving[_DRAWN:]:
        notes.append(
            tr(
                "{drawn} of {count:,} are drawn: those that got worse, left or joined, then the "
                "largest.",
                drawn=_DRAWN,
                count=len(moving),
            )
        )
    return [*charts, Paragraph(join_sentences(notes), muted=True)] if charts else []


def _multiple(run: ReportContext, group: Group) -> Chart:
    courses = {course.split: course.windows for course in group.courses}
    found = {c.split for one in run.groups.each for c in one.courses} - {fmt.CORPUS}
    # Every chart lists every split, so that a split has one colour.
    series = [
        Series(
            split,
            [window.step for window in courses.get(split, ())],
            [window.nll for window in courses.get(split, ())],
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
        "share": Column(tr("Share of the mix"), "percent"),
        "status": Column(tr("Verdict")),
        "split": Column(labels.SPLIT, names=True),
        "curve": Column(tr("Rank over time")),
        "when": Column(tr("Last figures from")),
        "examples": Column(trc("count", "Examples"), "integer"),
        "top1": Column(tr("Top-1"), "percent"),
        "nll": Column(labels.NLL, "number"),
    }
    if not any(len(course.windows) > 1 for group in each for course in group.courses):
        del columns["status"], columns["curve"], columns["when"]
    rows: list[list[Cell]] = []
    for group in each:
        share = group.presence.share if group.presence else None
        cells: dict[str, Cell] = {"name": group.name, "share": share, "status": _status(run, group)}
        if course := group.decline or next(iter(group.courses), None):
            end = course.end
            cells |= asdict(end) | {
                "split": course.split,
                "curve": Sparkline([window.mean_rank for window in course.windows]),
                "when": labels.steps(end.first_step, end.step),
            }
        rows.append([cells.get(name) for name in columns])
    return Table(list(columns.values()), rows, searchable=len(rows) >= _SEARCHED_FROM)


def _status(run: ReportContext, group: Group) -> Phrase:
    own = group.presence
    return join_clauses(
        [
            _STATUSES[group.status] if run.supervised else None,
            _JOINED if own and own.joined else None,
            _LEFT if own and own.left else None,
        ]
    )


def _declines(declining: Sequence[Group]) -> list[TimelineEvent]:
    told = declining if len(declining) <= _TOLD + 1 else declining[:_TOLD]
    moments = [_decline(group, group.decline) for group in told if group.decline]
    if rest := declining[len(told) :]:
        courses = [group.decline for group in rest if group.decline]
        text = tr("NLL has also risen for {groups}.", groups=labels.quoted([g.name for g in rest]))
        first = min(course.best.step for course in courses if course.best)
        last = max(course.end.step for course in courses)
        moments.append(TimelineEvent(first, text, last_step=last, level="warning"))
    return moments


def _decline(group: Group, course: Trend) -> TimelineEvent:
    best, end, name = course.best or course.windows[0], course.end, group.name
    headline = tr("“{name}” is getting worse", name=name)
    advice = tr(
        "Read the late examples of “{name}”, and check its data and its share of the mix.",
        name=name,
    )
    if group.status == "forgotten":
        headline = tr("“{name}” is being forgotten", name=name)
        advice = tr(
            "If the model must keep “{name}”, keep some of it in the mix, or use a checkpoint near "
            "step {step:,}.",
            name=name,
            step=best.step,
        )
    text = tr(
        "{headline}: on “{split}”, its NLL rose from {low} to {now}, and its top-1 accuracy went "
        "from {before} to {after}.",
        headline=headline,
        split=course.split,
        low=format_number(best.nll),
        now=format_number(end.nll),
        before=format_number(best.top1, "percent"),
        after=format_number(end.top1, "percent"),
    )
    if group.status == "forgotten" and group.presence:
        headline = tr(
            "“{name}” left the mix after step {step:,}, and is being forgotten",
            name=name,
            step=group.presence.last_step,
        )
    return TimelineEvent(
        best.step, text, last_step=end.step, level="warning", headline=headline, advice=advice
    )


def _departures(groups: Groups) -> list[TimelineEvent]:
    gone = [(g, g.presence) for g in groups.each if g.presence and g.presence.left]
    if not gone:
        return []
    names, steps = labels.quoted([g.name for g, _ in gone]), [own.last_step for _, own in gone]
    text = headline = tr("{names} left the mix", names=names)
    if len(gone) == 1:
        share = format_number(gone[0][1].share_while_in, "percent")
        text = tr("{names} left the mix, of which it had been {share}", names=names, share=share)
    unseen = [g.name for g, own in gone if all(c.end.step <= own.last_step for c in g.courses)]
    advice = tr(
        "Nothing recorded shows whether the model still knows {names}: evaluate on that data.",
        names=labels.quoted(unseen),
    )
    return [
        TimelineEvent(
            min(steps),
            tr("{title}.", title=text),
            last_step=max(steps),
            headline=headline,
            advice=advice if unseen else None,
        )
    ]


def _arrivals(groups: Groups) -> list[TimelineEvent]:
    new = {g.name: g.presence.first_step for g in groups.each if g.presence and g.presence.joined}
    if not new:
        return []
    headline = tr("{names} joined the mix", names=labels.quoted(list(new)))
    text = tr("{title}.", title=headline)
    return [TimelineEvent(min(new.values()), text, last_step=max(new.values()), headline=headline)]
