"""The saved checkpoints with their held-out loss and general ability, and which is best."""

from typing import Any

from analyze.checks.limits import fault_in_best
from analyze.report.blocks import labels
from analyze.report.section import ReportContext, SectionResult
from analyze.report.sections.findings import leak_warning
from analyze.stats.checkpoints import Checkpoint, Checkpoints
from analyze.stats.forgetting import Ability
from reports.document import (
    Block,
    Cell,
    Code,
    Column,
    Paragraph,
    Public,
    SectionLink,
    Span,
    Strong,
    Table,
)
from reports.locale import Phrase, join_clauses, join_list, join_sentences, tr, trn
from reports.text import format_number

_PAGED_ROWS = 25
_NAMED_TIES = 3
_SOURCES = {
    "log": tr("The held-out loss is the eval loss that the trainer logged."),
    "batches": tr("The held-out loss is that of the recorded evaluation batches."),
    "probes": tr("The held-out loss is that of a few fixed held-out rows."),
}


def section(run: ReportContext) -> SectionResult | None:
    found = run.learning.checkpoints
    if not found.each:
        return None
    blocks: list[Block] = [recommendation(run), *leak_warning(run), _table(run)]
    if notes := _notes(found):
        blocks.append(Paragraph(join_sentences(notes), muted=True))
    data = {
        "checkpoints": [_data(item) for item in found.each],
        "best_checkpoint": _data(found.best) if found.best else None,
    }
    return SectionResult(tr("Checkpoints"), blocks, top_data=data)


def recommendation(run: ReportContext, linked: bool = False) -> Paragraph:
    """Name the best checkpoint by its path, or say why there is none.

    Args:
        run: The run.
        linked: Whether to end with a link to the table of all checkpoints.
    """
    found = run.learning.checkpoints
    spans: list[Span] = [Strong(tr("Best checkpoint: "))]
    said, fault = [found.reason], fault_in_best(found, run.diagnosis.findings)
    if best := found.best:
        step = labels.steps(best.step, best.step)
        path = Code(best.path), tr(" ({step}).", step=step)
        spans += path if run.options.text else [tr("{title}.", title=step)]
        spans.append(Public(" "))
        if not fault and any(item.within_noise for item in found.each):
            said.append(_ties(found))
    else:
        said.insert(0, tr("none chosen."))
    if not found.each and not run.dump.header.settings.get("trainer"):
        said.append(tr("To record one, call dump.checkpoint(step, path) after saving it."))
    spans.append(join_sentences(said))
    if fault:
        spans += [Public(" "), Strong(fault)]
    if linked and found.each:
        spans += [Public(" "), SectionLink(Public("checkpoints"), tr("See all checkpoints."))]
    return Paragraph(tuple(spans))


def _ties(found: Checkpoints) -> Phrase:
    tied = [item.step for item in found.each if item.within_noise]
    if len(tied) > _NAMED_TIES:
        return tr("{count:,} other checkpoints are within noise of it.", count=len(tied))
    return trn(
        "The checkpoint of step {steps} is within noise of it.",
        "The checkpoints of steps {steps} are within noise of it.",
        len(tied),
        steps=join_list(format_number(step, "integer") for step in tied),
    )


def _table(run: ReportContext) -> Table:
    """A row for each checkpoint, between the base model and the final weights, if known."""
    found, probes = run.learning.checkpoints, run.learning.probes

    def unsaved(step: int, note: Phrase, ability: Ability | None) -> list[Cell]:
        window = found.trend.at(step) if found.trend else None
        return [step, Public(""), window.value if window else None, _ability(ability), note]

    rows: list[list[Cell]] = [
        [item.step, Code(item.path), item.loss, _ability(item.ability), _remarks(item, found)]
        for item in found.each
    ]
    if (base := probes.base) and (base.ability or (found.trend and found.trend.at(base.step))):
        rows.insert(0, unsaved(base.step, tr("the base model"), base.ability))
    if probes.scorings and (last := probes.scorings[-1]).step > found.each[-1].step:
        rows.append(unsaved(last.step, tr("the latest weights"), last.ability))
    columns = [
        Column(labels.STEP, "integer"),
        Column(tr("Path")),
        Column(tr("Held-out loss"), "number"),
        Column(tr("General ability"), "number"),
        Column(tr("Remarks")),
    ]
    # Without a held-out set or general prompts, a column would hold only dashes.
    kept = [at for at in range(len(columns)) if any(row[at] is not None for row in rows)]
    shown = [[row[at] for at in kept] for row in rows]
    return Table([columns[at] for at in kept], shown, searchable=len(rows) > _PAGED_ROWS)


def _ability(ability: Ability | None) -> Phrase | None:
    return labels.out_of(ability.kept, ability.judged) if ability else None


def _remarks(item: Checkpoint, found: Checkpoints) -> Span:
    is_best = found.best is not None and item.step == found.best.step
    remarks = join_clauses(
        [
            tr("best") if is_best else None,
            tr("within noise of the best") if item.within_noise else None,
            tr("has forgotten") if item.forgot else None,
            tr("deleted or overwritten") if item.deleted else None,
        ]
    )
    return Strong(remarks) if is_best else remarks


def _notes(found: Checkpoints) -> list[Phrase]:
    notes = []
    if found.trend:
        notes.append(_SOURCES[found.trend.source])
    if any(item.within_noise for item in found.each):
        notes.append(tr("“Within noise” means that chance can explain the difference in loss."))
    if any(item.ability for item in found.each):
        notes.append(
            tr(
                "General ability counts the general prompts that are still answered correctly, of "
                "those that the base model could answer."
            )
        )
    return notes


def _data(item: Checkpoint) -> dict[str, Any]:
    return {
        "step": item.step,
        "path": item.path,
        "held_out_loss": item.loss,
        "general_ability": item.ability.value if item.ability else None,
        "general_prompts": item.ability.judged if item.ability else None,
        "within_noise": item.within_noise,
        "forgot": item.forgot,
        "deleted": item.deleted,
    }
