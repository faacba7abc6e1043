"""The opening's answer to "Is it learning?"."""

from analyze.report.blocks import labels
from analyze.report.section import ReportContext
from analyze.stats.learning import Learning, Status
from analyze.stats.trend import Trend
from dumper import format as fmt
from reports.document import Level, Metric
from reports.locale import Phrase, join_sentences, tr, trn
from reports.text import format_number

VERDICTS: dict[Status, tuple[Phrase, Level]] = {
    "learning": (tr("Yes"), "ok"),
    "early": (tr("It has only begun"), "note"),
    "overfitting": (tr("Yes, but it overfits"), "warning"),
    "forgetting": (tr("It is forgetting part of its data"), "warning"),
    "uneven": (tr("Part of it is getting worse"), "warning"),
    "setback": (tr("It was, then got worse"), "warning"),
    "worse": (tr("No, it is getting worse"), "warning"),
    "unclear": (tr("No clear change"), "note"),
    "non-finite": (tr("No, its outputs are not finite"), "error"),
    "snapshot": (tr("Too few steps to tell"), "note"),
    "scored": (tr("The model was only scored"), "note"),
    "no-targets": (tr("There is nothing to go by"), "warning"),
}


def explain(run: ReportContext, learning: Learning) -> Phrase:
    own = learning.trend
    if learning.status == "no-targets":
        return tr("No scheduled step has a scored target.")
    if learning.status == "non-finite":
        return tr(
            "From step {since:,} on, the logits hold NaN or infinity at every recorded target.",
            since=learning.since,
        )
    if own is None:
        whole = _snapshot(run)
    elif own.split != run.split:
        whole = _from_other_split(own)
    else:
        remixed = run.groups.mix_changed and len(run.groups.each) > 1
        mix = tr("The mix of groups changed, which moves these figures too.") if remixed else None
        whole = join_sentences([_accuracy(own), _comment(run, learning, own), mix])
    return join_sentences([whole, _what_got_worse(run, learning)])


def _what_got_worse(run: ReportContext, learning: Learning) -> Phrase | None:
    if declining := [group.name for group in run.groups.declining]:
        return tr("NLL has risen for {groups}.", groups=labels.quoted(declining))
    splits = dict.fromkeys((*(found.split for found in learning.worsened), *learning.broken))
    if learning.status == "uneven":
        return tr("It has got worse on {splits}.", splits=labels.quoted(list(splits)))
    return None


def headline(run: ReportContext, learning: Learning) -> list[Metric]:
    """Where the run stands, each figure with where it began."""
    names = labels.metric_names(run.stats.top_k, run.stats.bleu_unit)
    figures = []
    for name in ("top1", "median_rank", "nll"):
        if learning.end is None or learning.end[name] is None:
            continue
        title, format = names[name]
        note: Phrase | str = ""
        if learning.start and learning.start[name] is not None:
            before = format_number(learning.start[name], format)
            note = tr("from {before}", before=before)
            if (split := learning.end["split"]) != run.split:
                note = tr("{note} ({split})", note=note, split=split)
        figures.append(Metric(title, learning.end[name], format, note))
    return figures


def _snapshot(run: ReportContext) -> Phrase:
    total = run.total()
    top1, targets = format_number(total["top1"], "percent"), total["targets"] - total["invalid"]
    text = trn(
        "The label is the model’s first choice at {top1} of {n:,} target.",
        "The label is the model’s first choice at {top1} of {n:,} targets.",
        targets,
        top1=top1,
    )
    seen = tr("It could see every label (--mask none).") if run.dump.unmasked else None
    more = tr("A trend takes two recorded steps.") if run.split != fmt.CORPUS else None
    return join_sentences([text, seen, more])


def _accuracy(own: Trend) -> Phrase:
    before, after = (format_number(x.figures["top1"], "percent") for x in (own.start, own.end))
    start, end = (labels.steps(x.first_step, x.step) for x in (own.start, own.end))
    return tr(
        "The label is the model’s first choice {after} of the time at {end}, against {before} at "
        "{start}.",
        after=after,
        end=end,
        before=before,
        start=start,
    )


def _from_other_split(other: Trend) -> Phrase:
    return tr(
        "On “{split}”, NLL went from {before} at {start} to {after} at {end}. Training batches "
        "vary too much to show it.",
        split=other.split,
        before=format_number(other.start.nll),
        start=labels.steps(other.start.first_step, other.start.step),
        after=format_number(other.end.nll),
        end=labels.steps(other.end.first_step, other.end.step),
    )


def _comment(run: ReportContext, learning: Learning, own: Trend) -> Phrase | None:
    match learning.status:
        case "forgetting" | "uneven":
            return None
        case "learning" | "unclear" if own.risen_from:  # by a change in the mix
            return None
        case "unclear":
            level = tr("NLL has moved no more than it varies between examples.")
            wanting = own.split == fmt.TRAIN and not learning.others
            return join_sentences(
                [level, tr("Probes would show a smaller change.") if wanting else None]
            )
        case "worse" | "setback":
            return _setback(own)
        case "overfitting":
            other, best = next((other, other.best) for other in learning.others if other.best)
            return tr(
                "On “{split}”, NLL was lowest at step {step:,} ({low}) and has risen to {now}.",
                split=other.split,
                step=best.step,
                low=format_number(best.nll),
                now=format_number(other.end.nll),
            )
        case "early":
            return tr(
                "It mostly guesses the 10 commonest tokens: {predicted:.0%} of its predictions, "
                "but {labels:.0%} of the labels.",
                predicted=own.end.figures["frequent_share"],
                labels=run.frequent_share(),
            )
    return _lately(own, learning.others)


def _setback(own: Trend) -> Phrase:
    best = own.risen_from or own.start
    low, now = format_number(best.nll), format_number(own.end.nll)
    when = labels.steps(best.first_step, best.step)
    return tr("NLL has risen from {low} at {when} to {now}.", low=low, when=when, now=now)


def _lately(own: Trend, held_out: tuple[Trend, ...]) -> Phrase | None:
    if own.middle is None:
        return None
    step = own.middle.step
    if any(found.lately == "better" for found in (own, *held_out)):
        return tr("NLL was still falling in the second half of the run.")
    return tr("NLL shows no clear gain since step {step:,}.", step=step)
