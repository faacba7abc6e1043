"""Which tokens the model gets right: by frequency, by position, and one by one."""

import polars as pl

from analyze.report.blocks import labels, token_table
from analyze.report.blocks.charts import line
from analyze.report.section import ReportContext, SectionResult
from analyze.stats import token_lists
from analyze.stats.positions import pooled_positions
from reports.document import (
    Block,
    Chart,
    Column,
    Paragraph,
    Piece,
    Public,
    Series,
    Table,
    private,
)
from reports.locale import Phrase, join_list, tr, trc, trn

_LISTED = 10


def section(run: ReportContext) -> SectionResult | None:
    stats, split = run.stats, run.split
    bands = stats.late_bands.filter(split=split).drop("split")
    if bands.is_empty():
        return None
    late = stats.late.filter(split=split).row(0, named=True)
    positions = pooled_positions(stats.positions.filter(split=split))
    when = labels.late_steps(run)
    scope = tr(
        "Unless drawn over steps or marked otherwise, these figures are from {when} of “{split}”. "
        "Mean ranks are geometric.",
        when=when,
        split=split,
    )
    hardest, confusions = token_lists.hardest(run, mostly_missed=True), token_lists.confusions(run)
    entries = token_lists.tokens_and_words(run)
    blocks: list[Block] = [
        Paragraph(scope, muted=True),
        _frequency_chart(run, bands),
        _position_chart(run, positions),
        _frequency_table(bands),
        *_hardest(hardest, when),
        *_confusions(confusions, when),
        *token_table.blocks(run, entries),
    ]
    data = {
        "first_step": late["first_step"],
        "last_step": late["step"],
        "by_frequency": bands.to_dicts(),
        "by_position": positions.to_dicts(),
        "hardest": token_lists.hardest(run).to_dicts(),
        "confusions": confusions.to_dicts(),
        "table": entries.to_dicts(),
    }
    if next_step := _pointer(hardest, entries):
        next_step = private(next_step, tr("Accuracy by frequency and by position."))
    return SectionResult(tr("Tokens"), blocks, data=data, next_step=next_step, urgency=2)


def _frequency_chart(run: ReportContext, late: pl.DataFrame) -> Chart:
    title = tr("Top-1 accuracy by token frequency")
    caption = tr("Tokens are numbered by how often they are the label: 1–10 are the commonest.")
    bands = run.stats.bands.filter(split=run.split)
    if bands["step"].n_unique() > 1:
        parts = bands.partition_by("band", maintain_order=True)
        lines = [line(part, "top1", Public(part["band"][0])) for part in parts]
        return Chart(title, lines, format="percent", caption=caption)
    bars = [Series(labels.TOP1, list(map(Public, late["band"])), late["top1"].to_list())]
    return Chart(title, bars, "bars", x_title=labels.TOKEN, format="percent", caption=caption)


def _frequency_table(bands: pl.DataFrame) -> Table:
    columns = [
        Column(tr("Place by frequency")),
        Column(trc("count", "Tokens"), "integer"),
        Column(tr("Share of targets"), "percent"),
        Column(labels.TOP1, "percent"),
        Column(labels.MEAN_RANK, "number"),
        Column(labels.NLL, "number"),
    ]
    share = pl.col("targets") / pl.col("targets").sum()
    rows = bands.select("band", "tokens", share, "top1", "mean_rank", "nll").rows()
    return Table(columns, [(Public(band), *figures) for band, *figures in rows])


def _position_chart(run: ReportContext, positions: pl.DataFrame) -> Chart:
    names = [
        Public(f"{first + 1:,}" if first == last else f"{first + 1:,}–{last + 1:,}")
        for first, last in positions["position", "last_position"].rows()
    ]
    axis = tr("Position, from the first target")
    if run.dump.task == "masked":
        axis = tr("Position in the text")
    title = tr("Top-1 accuracy by position")
    bars = [Series(labels.TOP1, names, positions["top1"].to_list())]
    return Chart(title, bars, "bars", x_title=axis, format="percent")


def _hardest(hardest: pl.DataFrame, when: Phrase) -> list[Table]:
    columns = [
        Column(labels.TOKEN),
        Column(labels.COUNT, "integer"),
        Column(labels.MEAN_RANK, "number"),
        Column(labels.TOP1, "percent"),
    ]
    listed = hardest.head(_LISTED).select("token", "count", "mean_rank", "top1")
    rows = [[Piece(token), *figures] for token, *figures in listed.rows()]
    title = tr(
        "The hardest tokens at {when}: seen there 5 times or more, and mostly missed", when=when
    )
    return [Table(columns, rows, title)] if rows else []


def _confusions(confusions: pl.DataFrame, when: Phrase) -> list[Table]:
    columns = [
        Column(tr("Label")),
        Column(tr("Predicted instead")),
        Column(labels.COUNT, "integer"),
        Column(tr("Share of that label"), "percent"),
    ]
    repeated = confusions.filter(pl.col("count") > 1)
    listed = (
        (repeated if repeated.height else confusions)
        .head(_LISTED)
        .select("label", "predicted", "count", "share")
    )
    rows = [[Piece(label), Piece(other), *figures] for label, other, *figures in listed.rows()]
    title = tr("The commonest confusions at {when}", when=when)
    return [Table(columns, rows, title)] if rows else []


def _pointer(hardest: pl.DataFrame, entries: pl.DataFrame) -> Phrase | None:
    forgotten = entries.filter("forgotten", kind="token")["text"]
    if count := len(forgotten):
        return trn(
            "It learned, then forgot, {n:,} token: {names}.",
            "It learned, then forgot, {n:,} tokens: {names}.",
            count,
            names=_quoted(forgotten),
        )
    # In a small dump, only the easiest tokens are seen often enough to be listed.
    if (missed := hardest.filter(pl.col("top1") < 1 / 3)).height > 1:
        names = _quoted(missed["token"].head(3))
        return tr("The hardest are {names}.", names=names)
    return None


def _quoted(tokens: pl.Series) -> Phrase:
    names = join_list(
        tr("“{token}”", token=token.strip("␣")[:24] or token) for token in tokens.head(3)
    )
    return tr("{names} and others", names=names) if len(tokens) > 3 else names
