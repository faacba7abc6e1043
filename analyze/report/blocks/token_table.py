"""The searchable table of tokens and words: how each one fared through the run."""

import polars as pl

from analyze.report.blocks import labels
from analyze.stats.run_metrics import RunMetrics
from analyze.stats.token_lists import MAX_TOKENS
from reports.document import (
    Block,
    Cell,
    Column,
    Paragraph,
    Piece,
    Sparkline,
    Table,
    Text,
    private,
)
from reports.locale import join_sentences, tr

_KINDS = {"token": tr("token"), "word": tr("word")}
_FORGOTTEN = tr("forgotten")


def blocks(run: RunMetrics, listed: pl.DataFrame) -> list[Block]:
    tokens = run.stats.tokens.filter(split=run.split).height
    notes = []
    if run.moves():
        notes.append(
            tr(
                "Learned: the step from which it ranks first at least half of the time. "
                "Forgotten: that share later fell by half or more."
            )
        )
    if tokens > MAX_TOKENS:
        notes.append(
            tr(
                "It lists {max_tokens:,} of {tokens:,} tokens, the commonest first.",
                max_tokens=MAX_TOKENS,
                tokens=tokens,
            )
        )
    if (listed["kind"] == "word").any():
        notes.append(
            tr("A word is listed if it takes several tokens, and has the rank of its worst.")
        )
        if run.sample.filter(split=run.split).height < run.total()["examples"]:
            notes.append(tr("Words are counted in a sample."))
    made = table(run, listed, tr("Tokens and words"))
    return [made, Paragraph(private(join_sentences(notes)), muted=True)] if notes else [made]


def table(run: RunMetrics, listed: pl.DataFrame, title: Text) -> Table:
    stages = listed["curve_steps"].explode().drop_nulls().unique().sort().to_list()
    when = labels.late_steps(run)
    columns = {
        "text": Column(tr("Text")),
        "kind": Column(tr("Kind")),
        "count": Column(tr("Count, whole run"), "integer"),
        "curve": Column(tr("Rank over time")),
        "late_count": Column(tr("Count, {when}", when=when), "integer"),
        "mean_rank": Column(tr("Mean rank there"), "number"),
        "top1": Column(tr("Top-1 there"), "percent"),
        "learned_step": Column(tr("Learned at step"), "integer"),
        "forgotten": Column(tr("Forgotten")),
        "confused_with": Column(tr("Confused with")),
    }
    if listed["kind"].n_unique() < 2:
        del columns["kind"]
    if not run.moves():
        del columns["curve"], columns["learned_step"], columns["forgotten"]
    if (listed["count"] == listed["late_count"]).all():
        del columns["late_count"]
        columns["count"] = Column(labels.COUNT, "integer")
        columns["mean_rank"] = Column(labels.MEAN_RANK, "number")
        columns["top1"] = Column(tr("Top-1"), "percent")
    rows: list[list[Cell]] = []
    for row in listed.iter_rows(named=True):
        ranks = dict(zip(row["curve_steps"], row["curve_ranks"], strict=True))
        others = [span for token in row["confused_with"] for span in (" ", Piece(token))]
        cells = row | {
            "text": Piece(row["text"]) if row["kind"] == "token" else row["text"],
            "kind": _KINDS.get(row["kind"]),
            "curve": Sparkline([ranks.get(step) for step in stages]),
            "forgotten": _FORGOTTEN if row["forgotten"] else "",
            "confused_with": tuple(others[1:]),
        }
        rows.append([cells[name] for name in columns])
    return Table(list(columns.values()), rows, title, searchable=True)
