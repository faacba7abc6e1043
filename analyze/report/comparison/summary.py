"""The sentences of a comparison."""

from collections.abc import Sequence

from analyze.compare.differences import SplitComparison
from analyze.compare.runs import Run
from analyze.report.blocks import labels
from analyze.report.comparison.tables import METRICS
from dumper.format import CORPUS
from reports.document import Block, Bullets, Callout, Level, Paragraph
from reports.locale import Phrase, join_clauses, join_sentences, tr
from reports.text import format_number

_UNEQUAL = 1.1  # a ratio of two runs' lengths
_OUTCOMES = {
    "better": tr("Better"),
    "worse": tr("Worse"),
    "unclear": tr("No significant difference"),
    "untested": tr("Too few examples to tell"),
    "same": tr("Identical"),
}
SEEDS = tr(
    "The confidence intervals come from resampling examples. They do not cover variance between "
    "seeds: two runs that differ only in their seed can differ by more. Confirm a small "
    "improvement with other seeds."
)
VOCABULARIES = tr(
    "The runs have different vocabularies, so accuracy, loss and ranks per token cannot be "
    "compared. Bits per byte and BLEU are compared instead, because they are measured on the text. "
    "Teacher-forced BLEU still favours shorter tokens, and unknown tokens make both metrics look "
    "better."
)
INCOMPARABLE = tr(
    "Only settings and findings are compared, because the runs have different tasks or "
    "vocabularies. Bits per byte cannot be used instead: that metric needs a recorded tokenizer "
    "and a model that predicts the whole text."
)


def verdict(runs: Sequence[Run], result: SplitComparison) -> Callout:
    """Whether a run is better than the baseline on one split, and in which metrics."""
    name, baseline = runs[result.run].name, runs[0].name
    outcomes = {difference.outcome for difference in result.differences}
    is_same_run = runs[0].is_same_run(runs[result.run])
    level: Level = "note"
    if result.non_finite[1] > result.non_finite[0]:
        level = "warning"
        title = tr("{name} has NaN or infinite losses", name=name)
    elif outcomes & {"better", "worse"} and not (result.paired or is_same_run):
        # Without shared examples, the data can explain the difference as well as the model can.
        title = tr(
            "{name} and {baseline} cannot be ranked, because they were measured on different "
            "examples",
            name=name,
            baseline=baseline,
        )
    elif {"better", "worse"} <= outcomes:
        title = tr(
            "{name} is better than {baseline} on some metrics and worse on others",
            name=name,
            baseline=baseline,
        )
    elif "better" in outcomes:
        title = tr("{name} is better than {baseline}", name=name, baseline=baseline)
    elif "worse" in outcomes:
        level = "warning"
        title = tr("{name} is worse than {baseline}", name=name, baseline=baseline)
    elif outcomes == {"same"}:
        title = tr("No difference between {name} and {baseline}", name=name, baseline=baseline)
    else:
        title = tr(
            "No significant difference between {name} and {baseline}", name=name, baseline=baseline
        )
    blocks: list[Block] = [Bullets(lines)] if (lines := _by_outcome(result)) else []
    blocks += map(Paragraph, filter(None, [_lengths(runs, result), basis(runs, result)]))
    return Callout(level, title, blocks)


def _by_outcome(result: SplitComparison) -> list[Phrase]:
    """A sign alone misleads: a rise is good in BLEU, bad in loss, and may be noise in both."""
    changes: dict[str, list[Phrase]] = {outcome: [] for outcome in _OUTCOMES}
    for row in result.differences:
        metric, style = METRICS[row.figure]
        before, after = format_number(row.baseline, style), format_number(row.value, style)
        outcome = row.outcome if row.low is not None or row.outcome == "same" else "untested"
        changes[outcome].append(
            tr("{metric} {before} → {after}", metric=metric, before=before, after=after)
        )
    return [
        tr("{outcome}: {changes}.", outcome=_OUTCOMES[outcome], changes=join_clauses(own))
        for outcome, own in changes.items()
        if own
    ]


def _lengths(runs: Sequence[Run], result: SplitComparison) -> Phrase | None:
    """More training explains an improvement as well as any setting does."""
    ends = [(run.trained_steps, run.name) for run in (runs[0], runs[result.run])]
    (short, shorter), (long, longer) = sorted(ends)
    if not short or long < _UNEQUAL * short or runs[0].is_same_run(runs[result.run]):
        return None
    return tr(
        "{longer} trained for {long:,} steps, and {shorter} for only {short:,}. To compare them at "
        "the same step, add --steps :{short}.",
        longer=longer,
        shorter=shorter,
        long=long,
        short=short,
    )


def basis(runs: Sequence[Run], result: SplitComparison) -> Phrase:
    """Which examples were compared, and which targets had no loss."""
    names = runs[0].name, runs[result.run].name
    # The steps of a pass over a corpus only count its batches.
    first, second = (
        split if split == CORPUS else tr("{split}, {steps}", split=split, steps=labels.steps(*span))
        for split, span in zip(result.splits, result.steps, strict=True)
    )
    where = first if first == second else tr("{first} vs. {second}", first=first, second=second)
    a, b = result.examples
    if result.paired:
        compared = tr("Compared on the same {a:,} examples ({where}).", a=a, where=where)
    else:
        compared = tr(
            "Compared on different examples, because too few are shared: {a:,} vs. {b:,} examples "
            "({where}). A difference may come from the data and not from the model.",
            a=a,
            b=b,
            where=where,
        )
    non_finite = [
        tr(
            "In {name}, {count:,} target tokens have a NaN or infinite loss. They count as wrong "
            "predictions, and are excluded from the mean loss.",
            name=name,
            count=count,
        )
        for name, count in zip(names, result.non_finite, strict=True)
        if count
    ]
    return join_sentences([compared, *non_finite])


def method(unit: str | None) -> Phrase:
    """The small print: how the metrics were computed."""
    measured = tr(
        "The metrics come from the last quarter of each run's steps, and use the last occurrence "
        "of up to 20,000 examples. They are teacher-forced, and those of the train split include "
        "dropout."
    )
    counted = tr("BLEU counts {unit}.", unit=labels.UNITS[unit]) if unit else None
    return join_sentences([measured, counted])
