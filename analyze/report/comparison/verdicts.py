"""What a comparison says in words."""

from collections.abc import Sequence

from analyze.compare.contrast import Contrast
from analyze.compare.runs import Run
from analyze.report.blocks.labels import UNITS
from analyze.report.comparison.charts import FIGURES
from reports.document import Block, Bullets, Callout, Level, Paragraph, Public, Text
from reports.locale import Phrase, join_clauses, join_sentences, tr, trn
from reports.text import format_number

_UNEQUAL = 1.1  # a ratio of two runs' lengths
_OUTCOMES = {
    "better": tr("Better"),
    "worse": tr("Worse"),
    "unclear": tr("Within noise"),
    "untested": tr("Too few examples to tell"),
    "same": tr("The same"),
}
SEEDS = tr(
    "The intervals come from resampling examples. They do not cover variance between seeds: two "
    "runs that differ only in their seed can differ by more. Repeat a small gain with other seeds "
    "before you believe it."
)
VOCABULARIES = tr(
    "The runs have different vocabularies, so accuracy, NLL and ranks per token cannot be "
    "compared. Bits per byte and BLEU, which are measured on the text, can. Teacher-forced BLEU "
    "still favours shorter tokens, and unknown tokens flatter both figures."
)
INCOMPARABLE = tr(
    "No figure of these runs can be compared: their tasks or vocabularies differ, and bits per "
    "byte needs a vocabulary and a model that predicts the whole text. Only settings and findings "
    "follow."
)


def verdict(runs: Sequence[Run], contrast: Contrast) -> Callout:
    """The outcome on the most telling split."""
    name, baseline = runs[contrast.run].name, runs[0].name
    outcomes = {difference.outcome for difference in contrast.differences}
    level: Level = "note"
    if contrast.non_finite[1] > contrast.non_finite[0]:
        level = "warning"
        title = tr("{name} has losses that are not finite", name=name)
    elif {"better", "worse"} <= outcomes:
        title = tr(
            "{name} is better than {baseline} on some figures and worse on others",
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
            "No clear difference between {name} and {baseline}", name=name, baseline=baseline
        )
    blocks: list[Block] = [Bullets(said)] if (said := _by_outcome(contrast)) else []
    blocks += [Paragraph(text) for text in (_lengths(runs, contrast), basis(contrast)) if text]
    return Callout(level, title, blocks)


def _by_outcome(contrast: Contrast) -> list[Phrase]:
    """A sign alone misleads: a rise is good in BLEU, bad in NLL, and may be noise in both."""
    said = []
    for outcome, lead in _OUTCOMES.items():
        changes = [
            tr(
                "{figure} {baseline} → {value}",
                figure=FIGURES[d.figure][0],
                baseline=format_number(d.baseline, FIGURES[d.figure][1]),
                value=format_number(d.value, FIGURES[d.figure][1]),
            )
            for d in contrast.differences
            if (d.outcome if d.low is not None or d.outcome == "same" else "untested") == outcome
        ]
        if changes:
            said.append(tr("{outcome}: {changes}.", outcome=lead, changes=join_clauses(changes)))
    return said


def _lengths(runs: Sequence[Run], contrast: Contrast) -> Phrase | None:
    """More training explains a gain as well as any setting does."""
    ends = [(run.trained_steps, run.name) for run in (runs[0], runs[contrast.run])]
    (short, shorter), (long, longer) = sorted(ends)
    if not short or long < _UNEQUAL * short or runs[0].is_same_run(runs[contrast.run]):
        return None
    return tr(
        "{longer} trained {times:.1f} times as long as {shorter}: {long:,} steps against "
        "{short:,}. To compare them at one step, add --steps :{short}.",
        longer=longer,
        shorter=shorter,
        times=long / short,
        long=long,
        short=short,
    )


def splits(contrast: Contrast) -> Text:
    first, second = contrast.splits
    return first if first == second else tr("{first} / {second}", first=first, second=second)


def basis(contrast: Contrast) -> Phrase:
    """What was set against what."""
    split, (a, b) = splits(contrast), contrast.examples
    ranges = (f"{s:,}" if s == e else f"{s:,}–{e:,}" for s, e in contrast.steps)
    spans = list(map(Public, dict.fromkeys(ranges)))
    steps: Text = spans[0]
    if len(spans) > 1:
        steps = tr("{first} against {second}", first=spans[0], second=spans[1])
    when: Text = trn(", at step {steps}", ", at steps {steps}", 1 + ("–" in spans[0]), steps=steps)
    if contrast.splits == ("corpus", "corpus"):
        when = ""
    if contrast.paired:
        return tr("Paired on {a:,} shared {split} examples{when}.", a=a, split=split, when=when)
    return tr(
        "Not paired, for want of shared examples: {a:,} and {b:,} {split} examples{when}. The "
        "data may explain a difference as well as the model.",
        a=a,
        b=b,
        split=split,
        when=when,
    )


def non_finite(runs: Sequence[Run], contrast: Contrast) -> list[Phrase]:
    names = runs[0].name, runs[contrast.run].name
    return [
        tr(
            "In {name}, {count:,} targets have no finite loss. They count as wrong, and are left "
            "out of the loss.",
            name=name,
            count=count,
        )
        for name, count in zip(names, contrast.non_finite, strict=True)
        if count
    ]


def method(unit: str | None) -> Phrase:
    taken = tr(
        "Each run is taken at its end: the last sighting of each example in the last quarter of "
        "its steps, up to 20,000 examples. Figures are teacher-forced, and those of the train "
        "split include dropout."
    )
    return join_sentences([taken, tr("BLEU counts {unit}.", unit=UNITS[unit]) if unit else None])
