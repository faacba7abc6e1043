"""DPO and KTO: the reward margin over steps, and chosen and rejected answers side by side."""

import polars as pl

from analyze.dump import Dump
from analyze.objectives import kind_of
from analyze.objectives.answers import LastAnswers, last_answers
from analyze.objectives.curves import OutcomeCurves, OutcomeSums
from analyze.report.blocks import labels, outcomes
from analyze.report.blocks.outcomes import chart, text_cell
from analyze.report.section import ReportContext, ReportOptions, SectionResult
from analyze.scan import Job
from dumper.format import PREFERENCE
from reports.document import Block, Cell, Column, Paragraph, Table, Text
from reports.locale import tr

_CHOSEN, _REJECTED, _MARGIN = tr("Chosen"), tr("Rejected"), tr("Reward margin")
_ROWS = 12


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return [OutcomeSums(dump.first_step), LastAnswers()] if kind_of(dump) == PREFERENCE else []


def section(run: ReportContext) -> SectionResult | None:
    if kind_of(run.dump) != PREFERENCE:
        return None
    curves, answers = OutcomeCurves.of(run.dump), last_answers(run.dump).head(_ROWS)
    paired, accuracy = "identical" in curves.sums["name"], tr("Reward accuracy")
    names: outcomes.MetricNames = {
        "margin": (_MARGIN, "number"),
        "wins": (accuracy, "percent"),
        "chosen": (tr("Chosen reward"), "number"),
        "rejected": (tr("Rejected reward"), "number"),
    }
    method = tr(
        "An answer’s reward is β × (its log-probability under the model − its log-probability "
        "under the reference model). The margin is the chosen reward minus the rejected reward. "
        "Reward accuracy is the fraction of pairs with a positive margin, or of unpaired answers "
        "whose reward has the right sign. A tie counts as half."
    )
    blocks: list[Block] = [
        *outcomes.start_and_end(curves, names, tr("Pairs") if paired else tr("Answers")),
        *chart(curves, _MARGIN, "number", {"margin": ""}),
        *chart(curves, accuracy, "percent", {"wins": ""}),
        *chart(curves, tr("Rewards"), "number", {"chosen": _CHOSEN, "rejected": _REJECTED}),
        Paragraph(method, muted=True),
    ]
    if answers.height:
        title = tr("Training examples at step {step:,}", step=answers["step"][0])
        blocks.append(answers_table(answers, title))
    next_step = tr("Read the chosen and rejected answers side by side.")
    data = outcomes.to_data(curves, names)
    return SectionResult(tr("Preferences"), blocks, data=data, next_step=next_step)


def answers_table(answers: pl.DataFrame, title: Text = "") -> Table:
    """Show pairs with their `margin`, or unpaired answers with their `reward`.

    Args:
        answers: Rows from `analyze.objectives.answers`. A `score` column is shown if there is one.
        title: The table's title.
    """
    paired, scored = answers["paired"].any(), "score" in answers.columns
    columns = [Column(labels.EXAMPLE), *[Column(tr("Score"), "number")] * scored]
    if paired:
        columns += [Column(_MARGIN, "number"), *map(Column, (labels.PROMPT, _CHOSEN, _REJECTED))]
    else:
        columns += [Column(tr("Label")), Column(tr("Reward"), "number")]
        columns += [Column(labels.PROMPT), Column(tr("Answer"))]
    rows = []
    for row in answers.iter_rows(named=True):
        cells: list[Cell] = [row["example_id"], *[row.get("score")] * scored]
        texts = [text_cell(row["source"], keep_end=True), text_cell(row["text"], row["key"])]
        if paired:
            cells += [row["margin"], *texts, text_cell(row["rejected"], row["rejected_key"])]
        else:
            cells += [_CHOSEN if row["chosen"] else _REJECTED, row["reward"], *texts]
        rows.append(cells)
    return Table(columns, rows, title)
