"""The report's section on suspects and spikes."""

import math
from collections import Counter
from dataclasses import asdict
from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.report.blocks import suspects as suspect_blocks
from analyze.report.section import ReportContext, ReportOptions, SectionResult, TimelineEvent
from analyze.scan import Job
from analyze.suspects import spikes, summary
from analyze.suspects.ranking import with_text
from analyze.suspects.reliability import Reliability
from reports.document import Block, Callout, Code, Paragraph, Public, Section
from reports.locale import Phrase, tr, trn
from reports.text import format_number

_TITLE = tr("Suspects")
_SHOWN, _SHOWN_IF_NONE = 20, 5
_OF_EACH_GROUP, _SHOWN_OF_GROUPS = 5, 60
_TOLD_SPIKES = 2
_WORTH_A_LOOK = 0.005  # sound data stays below 0.002


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return summary.jobs(dump)


def section(run: ReportContext) -> SectionResult:
    dump = run.dump
    if dump.unmasked:
        unfit = tr("The model saw every label (--mask none), so no example was judged.")
        return SectionResult(_TITLE, [Paragraph(unfit)])
    found = summary.summarize(dump)
    if found is None:
        nothing = tr("No examples of the train or corpus split were recorded, so none were judged.")
        return SectionResult(_TITLE, [Paragraph(nothing)])
    reliability, examples, flagged = found.reliability, found.examples, found.flagged
    shown = examples.head(min(max(flagged, _SHOWN_IF_NONE), _SHOWN))
    # An example that is merely the least usual would be read as a wrong one.
    listed = _listed(examples.head(flagged))
    # A spike belongs to a whole batch, which one group's examples cannot explain.
    jumps, explained = ([], []) if dump.groups else (found.spike_steps, found.spikes)
    blocks: list[Block] = [
        Callout("warning", title, [Paragraph(text)]) for title, text in reliability.warnings()
    ]
    blocks += [
        Paragraph((reliability.coverage(), " ", _outcome(flagged, examples.height, reliability))),
        *suspect_blocks.scope(reliability),
        *([suspect_blocks.suspects_table(dump, listed)] if flagged else []),
        *suspect_blocks.legend(listed),
        *suspect_blocks.notes(dump, Counter(examples["reason"]), examples),
        Paragraph(_METHOD + _SCORE * reliability.partial, muted=True),
        *suspect_blocks.data_map(dump, examples, set(listed["key"])),
    ]
    if jumps:
        callouts: list[Block] = [suspect_blocks.spike_callout(dump, s) for s in explained]
        if others := [step for step in jumps if step not in {s.step for s in explained}]:
            callouts.append(Paragraph(_other_spikes(others), muted=True))
        blocks.append(Section(Public("spikes"), tr("Spikes in the loss"), callouts))
    data = asdict(reliability) | {
        "judged": examples.height,
        "flagged": flagged,
        "first": with_text(dump, shown).to_dicts(),
        "spike_steps": sorted(jumps),
        "spikes": [_spike_data(spike) for spike in explained],
    }
    moments = list(map(_moment, explained[:_TOLD_SPIKES]))
    next_step = _pointer(flagged, examples.height, explained)
    return SectionResult(_TITLE, blocks, data=data, next_step=next_step, urgency=4, moments=moments)


def _listed(flagged: pl.DataFrame) -> pl.DataFrame:
    """The most suspect, and the first few of each group, so that the page's filter finds some."""
    place, grouped = pl.int_range(pl.len()), pl.col("group").is_not_null()
    wanted = (place < _SHOWN) | (grouped & (place.over("group") < _OF_EACH_GROUP))
    return flagged.filter(wanted).head(_SHOWN_OF_GROUPS)


def _moment(spike: spikes.Spike) -> TimelineEvent:
    text = tr("The loss jumped.")
    if spike.loss is not None and not math.isfinite(spike.loss):
        text = tr("The loss was not finite.")
    elif spike.loss is not None and spike.usual is not None:
        text = tr(
            "The loss jumped from about {usual:.3g} to {loss:.3g}.",
            usual=spike.usual,
            loss=spike.loss,
        )
    headline = tr("The loss spiked at step {step:,}", step=spike.step)
    return TimelineEvent(spike.step, text, headline=headline, link=Public("spikes"))


_METHOD = (
    tr(
        "An example with a score above 0 is a suspect. Each example is compared with others "
        "of its length and stage of training, allowing for rare words. To rank them all, run "
    ),
    Code(Public("analyze suspects -o suspects.jsonl")),
)
_SCORE = (
    tr(". To judge the data that was not recorded, run "),
    Code(Public("analyze score")),
)


def _other_spikes(steps: list[int]) -> Phrase:
    """`steps` has the largest first."""
    listed = "; ".join(f"{step:,}" for step in sorted(steps[:_SHOWN]))
    listed += "…" * (len(steps) > _SHOWN)
    return tr(
        "Spikes that are smaller, or whose batches are not in the dump, by step: {listed}",
        listed=Public(listed),
    )


def _outcome(flagged: int, judged: int, reliability: Reliability) -> Phrase:
    among = tr("Of these,")
    if judged < reliability.examples:
        among = tr("In a random sample of {judged:,},", judged=judged)
    if not flagged:
        return tr("{among} none shows a fault of the kinds looked for.", among=among)
    return trn(
        "{among} {n:,} ({share:.1%}) looks wrong.",
        "{among} {n:,} ({share:.1%}) look wrong.",
        flagged,
        among=among,
        share=flagged / judged,
    )


def _pointer(flagged: int, judged: int, explained: list[spikes.Spike]) -> Phrase | None:
    if flagged >= max(3, _WORTH_A_LOOK * judged):
        share = format_number(flagged / judged, "percent")
        return tr("{share} of the training examples look wrong.", share=share)
    for spike in explained:
        if spike.carriers and not spike.widespread:
            return tr(
                "The examples behind the spike in the loss at step {step:,}.", step=spike.step
            )
    return None


def _spike_data(spike: spikes.Spike) -> dict[str, Any]:
    carriers = list(map(asdict, spike.carriers))
    finite = spike.loss is not None and math.isfinite(spike.loss)
    return asdict(spike) | {"loss": spike.loss if finite else None, "carriers": carriers}
