"""Which tokens the model predicts correctly: by frequency, by position, and one by one."""

import math
from typing import Any

import polars as pl

from analyze.objectives import learns_text
from analyze.report.blocks import labels
from analyze.report.blocks.charts import line
from analyze.report.section import ReportContext, SectionResult
from analyze.stats.token_lists import tokens_and_words
from reports.document import (
    Block,
    Cell,
    Chart,
    Column,
    Paragraph,
    Piece,
    Public,
    Series,
    Sparkline,
    Table,
    Text,
    private,
)
from reports.locale import Phrase, join_sentences, tr, trn

_LISTED = 10
_MAX_ROWS = 1_200  # a row takes about 400 bytes of the page
_MIN_BAR_TARGETS, _MAX_BARS = 30, 96
_NOT_LEARNED_Z = 2.33  # one-sided 1%, as for "learned"
_KINDS = {"token": tr("token"), "word": tr("word")}


def section(run: ReportContext) -> SectionResult | None:
    stats, split = run.stats, run.split
    bands = stats.late_bands.filter(split=split).drop("split")
    if bands.is_empty() or not learns_text(run.dump):
        return None
    late, when = stats.late.filter(split=split).row(0, named=True), late_steps(run)
    positions = _pool_positions(stats.positions.filter(split=split))
    hardest = _with_tokens(run, stats.hardest, token="label_id").select(
        "token", "label_id", "top1", "mean_rank", count="late_count"
    )
    confusions = _with_tokens(run, stats.confusions, label="label_id", predicted="predicted_id")
    entries = tokens_and_words(run.dump, stats.tokens, run.sample, split)
    listed = entries.filter(pl.col("forgotten") | (pl.int_range(pl.len()) < _MAX_ROWS))
    scope = tr(
        "These metrics are from the “{split}” split. Mean ranks are geometric means.", split=split
    )
    blocks: list[Block] = [
        Paragraph(scope, muted=True),
        _frequency_chart(run, bands),
        _position_chart(run, positions, when),
        _frequency_table(bands, when),
        *_hardest_table(hardest, when),
        *_confusions_table(confusions, when),
        history_table(run, listed, tr("Tokens and words")),
        Paragraph(private(_table_notes(run, listed)), muted=True),
    ]
    data = {
        "first_step": late["first_step"],
        "last_step": late["step"],
        "by_frequency": bands.to_dicts(),
        "by_position": positions.to_dicts(),
        "hardest": hardest.to_dicts(),
        "confusions": confusions.to_dicts(),
        "table": entries.to_dicts(),
    }
    next_step = _next_step(entries)
    return SectionResult(tr("Tokens"), blocks, data=data, next_step=next_step, urgency=2)


def late_steps(run: ReportContext) -> Phrase:
    """Return the steps that the token metrics cover: about the second half of the run."""
    return labels.steps(*run.stats.late.filter(split=run.split)["first_step", "step"].row(0))


def _with_tokens(run: ReportContext, frame: pl.DataFrame, **id_columns: str) -> pl.DataFrame:
    """Select the main split's rows, and add the text of each column of token ids."""
    frame, token = frame.filter(split=run.split).drop("split"), run.dump.vocabulary.token
    return frame.with_columns(
        pl.Series(name, list(map(token, frame[ids])), pl.String) for name, ids in id_columns.items()
    )


def _frequency_chart(run: ReportContext, late: pl.DataFrame) -> Chart:
    title = tr("Top-1 accuracy by token frequency")
    caption = tr("Tokens are sorted by frequency: 1–10 are the ten most frequent labels.")
    bands = run.stats.bands.filter(split=run.split)
    if bands["step"].n_unique() > 1:
        parts = bands.partition_by("band", maintain_order=True)
        lines = [line(part, "top1", Public(part["band"][0])) for part in parts]
        return Chart(title, lines, format="percent", caption=caption)
    bars = [Series(labels.TOP1, list(map(Public, late["band"])), late["top1"].to_list())]
    return Chart(title, bars, "bars", x_title=labels.TOKEN, format="percent", caption=caption)


def _frequency_table(bands: pl.DataFrame, when: Phrase) -> Table:
    columns = [
        Column(tr("Frequency rank")),
        Column(tr("Distinct tokens"), "integer"),
        Column(tr("Fraction of labels"), "percent"),
        Column(labels.TOP1, "percent"),
        Column(labels.MEAN_RANK, "number"),
        Column(labels.NLL, "number"),
    ]
    fraction = pl.col("targets") / pl.sum("targets")
    rows = bands.select("band", "tokens", fraction, "top1", "mean_rank", "nll").rows()
    title = tr("Frequent and rare tokens, {when}", when=when)
    return Table(columns, [(Public(band), *metrics) for band, *metrics in rows], title)


def _pool_positions(positions: pl.DataFrame) -> pl.DataFrame:
    """Join neighbouring positions until each bar has enough targets not to be noise."""
    left = int(positions["targets"].sum())
    least = max(_MIN_BAR_TARGETS, left // _MAX_BARS)
    bars, bar, held = [], 0, 0
    for targets in positions["targets"]:
        if held >= least and left >= least:
            bar, held = bar + 1, 0
        bars.append(bar)
        held, left = held + targets, left - targets
    weighted = pl.col("top1", "nll") * pl.col("targets") / pl.sum("targets")
    pooled = positions.group_by(pl.Series("bar", bars, pl.Int64), maintain_order=True).agg(
        pl.min("position"), pl.max("last_position"), pl.sum("targets"), weighted.sum()
    )
    return pooled.drop("bar")


def _position_chart(run: ReportContext, positions: pl.DataFrame, when: Phrase) -> Chart:
    names = [
        Public(f"{first + 1:,}" if first == last else f"{first + 1:,}–{last + 1:,}")
        for first, last in positions["position", "last_position"].rows()
    ]
    axis = tr("Position, counted from the first target token")
    if run.dump.task == "masked":
        axis = tr("Position in the text")
    title = tr("Top-1 accuracy by position, {when}", when=when)
    bars = [Series(labels.TOP1, names, positions["top1"].to_list())]
    return Chart(title, bars, "bars", x_title=axis, format="percent")


def _hardest_table(hardest: pl.DataFrame, when: Phrase) -> list[Table]:
    columns = [
        Column(labels.TOKEN),
        Column(labels.COUNT, "integer"),
        Column(labels.MEAN_RANK, "number"),
        Column(labels.TOP1, "percent"),
    ]
    listed = hardest.head(_LISTED).select("token", "count", "mean_rank", "top1")
    rows = [[Piece(token), *metrics] for token, *metrics in listed.rows()]
    title = tr("The hardest tokens with at least 5 occurrences, {when}", when=when)
    return [Table(columns, rows, title)] if rows else []


def _confusions_table(confusions: pl.DataFrame, when: Phrase) -> list[Table]:
    columns = [
        Column(tr("Correct token")),
        Column(tr("Predicted token")),
        Column(labels.COUNT, "integer"),
        Column(tr("Fraction of the correct token’s occurrences"), "percent"),
    ]
    repeated = confusions.filter(pl.col("count") > 1)
    listed = (repeated if repeated.height else confusions).head(_LISTED)
    rows = [
        [Piece(label), Piece(predicted), *metrics]
        for label, predicted, *metrics in listed["label", "predicted", "count", "share"].rows()
    ]
    title = tr("The most frequent mistakes, {when}", when=when)
    return [Table(columns, rows, title)] if rows else []


def history_table(run: ReportContext, entries: pl.DataFrame, title: Text) -> Table:
    """Return a searchable table of how each token, word or term was learned.

    Args:
        run: The run.
        entries: Rows from `analyze.stats.token_lists`.
        title: The table's title.
    """
    stages = entries["curve_steps"].explode().drop_nulls().unique().sort().to_list()
    when = late_steps(run)
    columns = {
        "text": Column(tr("Text")),
        "kind": Column(tr("Type")),
        "count": Column(tr("Count, all steps"), "integer"),
        "curve": Column(labels.RANK_HISTORY),
        "late_count": Column(tr("Count, {when}", when=when), "integer"),
        "mean_rank": Column(tr("Mean rank, {when}", when=when), "number"),
        "top1": Column(tr("Top-1 accuracy, {when}", when=when), "percent"),
        "status": Column(tr("Status")),
        "learned_step": Column(tr("Learned by step"), "integer"),
        "confused_with": Column(tr("Predicted instead")),
    }
    if entries["kind"].n_unique() < 2:
        del columns["kind"]
    if not run.moves():
        del columns["count"], columns["curve"], columns["status"], columns["learned_step"]
    rows: list[list[Cell]] = []
    for row in entries.iter_rows(named=True):
        ranks = dict(zip(row["curve_steps"], row["curve_ranks"], strict=True))
        others = [span for token in row["confused_with"] for span in (" ", Piece(token))]
        cells = row | {
            "text": Piece(row["text"]) if row["kind"] == "token" else row["text"],
            "kind": _KINDS.get(row["kind"]),
            "curve": Sparkline([ranks.get(step) for step in stages]),
            "status": _status(row),
            "confused_with": tuple(others[1:]),
        }
        rows.append([cells[name] for name in columns])
    return Table(list(columns.values()), rows, title, searchable=True)


def _status(row: dict[str, Any]) -> Phrase:
    if row["forgotten"]:
        return tr("forgotten")
    if row["learned_step"] is not None:
        return tr("learned")
    count = row["late_count"]
    if count and row["top1"] < 0.5 - _NOT_LEARNED_Z / 2 / math.sqrt(count):
        return tr("not learned")
    return tr("not enough evidence")


def _table_notes(run: ReportContext, entries: pl.DataFrame) -> Phrase:
    notes = []
    if run.moves():
        notes.append(
            tr(
                "“Learned” means that top-1 accuracy is above 50% from that step on, over enough "
                "occurrences to rule out chance. “Forgotten” means that it later fell by more than "
                "half."
            )
        )
    shown = entries.filter(kind="token").height
    if (count := run.stats.tokens.filter(split=run.split).height) > shown:
        notes.append(tr("The table lists {shown:,} of {count:,} tokens.", shown=shown, count=count))
    if (entries["kind"] == "word").any():
        notes.append(tr("A word of several tokens has the rank of its worst token."))
        if run.sample.filter(split=run.split).height < run.total()["examples"]:
            notes.append(tr("Words are counted in a sample of the examples."))
    return join_sentences(notes)


def _next_step(entries: pl.DataFrame) -> Phrase | None:
    forgotten = entries.filter("forgotten", kind="token")["text"]
    if forgotten.is_empty():
        return None
    text = trn(
        "The model learned {n:,} token and later forgot it: {names}.",
        "The model learned {n:,} tokens and later forgot them: {names}.",
        len(forgotten),
        names=labels.quoted([token.strip("␣")[:24] or token for token in forgotten]),
    )
    return private(text, tr("See the accuracy by token frequency and by position."))
