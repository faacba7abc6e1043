"""GRPO and RLOO: rewards over steps, and the completions of a few prompts."""

import polars as pl

from analyze.dump import Dump
from analyze.objectives import kind_of
from analyze.objectives.answers import LastAnswers, last_answers
from analyze.objectives.curves import OutcomeCurves, OutcomeSums
from analyze.report.blocks import labels, outcomes
from analyze.report.section import ReportContext, ReportOptions, SectionResult
from analyze.scan import Job
from dumper.format import REWARD
from reports.document import Block, Cell, Column, Paragraph, Strong, Table
from reports.locale import tr

_NAMES: outcomes.MetricNames = {
    "reward": (tr("Reward"), "number"),
    "flat": (tr("Completions in groups with equal rewards"), "percent"),
    "cut": (tr("Truncated completions"), "percent"),
    "entropy": (tr("Entropy"), "number"),
    "length": (tr("Completion length in tokens"), "number"),
}
_PROMPTS, _COMPLETIONS = 4, 16


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return [OutcomeSums(dump.first_step), LastAnswers()] if kind_of(dump) == REWARD else []


def section(run: ReportContext) -> SectionResult | None:
    if kind_of(run.dump) != REWARD:
        return None
    curves = OutcomeCurves.of(run.dump)
    blocks: list[Block] = [*outcomes.start_and_end(curves, _NAMES, tr("Completions"))]
    for name, (title, format) in _NAMES.items():
        blocks += outcomes.chart(curves, title, format, {name: ""})
    method = tr(
        "The completions of one prompt form a group. A completion whose reward is above its "
        "group’s mean has a positive advantage, and training makes it more likely. A group whose "
        "rewards are all equal gives no gradient."
    )
    blocks.append(Paragraph(method, muted=True))
    for completions in last_answers(run.dump).partition_by("example_id")[:_PROMPTS]:
        blocks += _prompt_blocks(completions)
    next_step = tr("Read the completions that got high and low rewards.")
    data = outcomes.to_data(curves, _NAMES)
    return SectionResult(tr("Rewards"), blocks, data=data, next_step=next_step)


def _prompt_blocks(completions: pl.DataFrame) -> list[Block]:
    columns = [Column(tr("Reward"), "number"), Column(tr("Advantage"), "change")]
    columns += [Column(tr("Completion")), Column(tr("Truncated"))]
    best_first = completions.sort(
        "reward", "advantage", descending=True, nulls_last=True, maintain_order=True
    )
    shown = best_first.head(_COMPLETIONS)["reward", "advantage", "text", "key", "cut"]
    rows: list[list[Cell]] = [
        [reward, advantage, outcomes.text_cell(text, key), tr("yes") if cut else ""]
        for reward, advantage, text, key, cut in shown.rows()
    ]
    name, step, prompt = completions["example_id", "step", "source"].row(0)
    heading = Strong(tr("Prompt {name} at step {step:,}: ", name=name, step=step))
    return [
        Paragraph((heading, labels.shortened(prompt or "", keep_end=True))),
        Table(columns, rows),
    ]
