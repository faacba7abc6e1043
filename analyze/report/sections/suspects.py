"""Training examples that look wrong, and the examples behind each loss spike."""

import math
from collections import Counter
from dataclasses import asdict
from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.dump.ragged import Ragged
from analyze.objectives import learns_text
from analyze.progress import working
from analyze.report.blocks import labels
from analyze.report.blocks import suspects as suspect_blocks
from analyze.report.section import ReportContext, ReportOptions, SectionResult, TimelineEvent
from analyze.report.sections import objective_suspects
from analyze.scan import Job
from analyze.scan.sampling import sampling_key
from analyze.suspects import objectives, spikes, summary
from analyze.suspects.ranking import with_text
from dumper.format import TRAIN, TRAINING_SPLITS
from reports.document import (
    Block,
    Callout,
    Chart,
    Code,
    ExampleLink,
    Excerpt,
    Paragraph,
    Piece,
    Public,
    Section,
    Series,
    Span,
    private,
)
from reports.locale import Phrase, join_sentences, tr, trn

_TITLE = tr("Suspects")
_SHOWN, _SHOWN_IF_NONE = 20, 5
_OF_EACH_GROUP, _SHOWN_OF_GROUPS = 5, 60
_TIMELINE_SPIKES = 2
_NOTABLE_FRACTION = 0.005  # clean data stays below 0.002
_MIN_MAPPED, _MAX_MAPPED = 20, 1_500
_MAPPED_TOKENS = 40
_METHOD = tr(
    "An example with a score above 0 is a suspect. Each example is compared with others of a "
    "similar length from the same stage of training, allowing for rare words."
)
_SCORE_ALL = tr("To check the examples that were not recorded, run "), Code(Public("analyze score"))


def jobs(dump: Dump, options: ReportOptions) -> list[Job]:
    return summary.jobs(dump) if learns_text(dump) else objectives.jobs(dump)


def section(run: ReportContext) -> SectionResult:
    dump = run.dump
    if not learns_text(dump):
        return objective_suspects.section(run)
    if dump.unmasked:
        unfit = tr("No example was checked, because the model saw every label (--mask none).")
        return SectionResult(_TITLE, [Paragraph(unfit)])
    with working(tr("searching for suspect examples")):
        found = summary.summarize(dump)
    if found is None:
        nothing = tr("No example was checked, because the dump has no train or corpus split.")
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
    count = _count(run, flagged, examples.height, reliability.examples)
    blocks += [
        Paragraph(join_sentences([reliability.coverage(), count])),
        *suspect_blocks.scope(reliability),
        *([suspect_blocks.suspects_table(dump, listed)] if flagged else []),
        *suspect_blocks.legend(listed),
        *suspect_blocks.notes(dump, Counter(examples["reason"]), examples),
        Paragraph((_METHOD, " ", *suspect_blocks.RANK_ALL), muted=True),
        *[Paragraph(_SCORE_ALL, muted=True)] * reliability.partial,
        *_data_map(dump, examples, set(listed["key"])),
    ]
    if jumps:
        callouts: list[Block] = [_spike_callout(dump, s) for s in explained]
        if others := [step for step in jumps if step not in {s.step for s in explained}]:
            callouts.append(Paragraph(_other_spikes(others), muted=True))
        blocks.append(Section(Public("spikes"), tr("Loss spikes"), callouts))
    data = asdict(reliability) | {
        "judged": examples.height,
        "flagged": flagged,
        "first": with_text(dump, shown).to_dicts(),
        "spike_steps": sorted(jumps),
        "spikes": [_spike_data(spike) for spike in explained],
    }
    moments = list(map(_event, explained[:_TIMELINE_SPIKES]))
    next_step = _next_step(flagged, examples.height, explained)
    return SectionResult(_TITLE, blocks, data=data, next_step=next_step, urgency=4, moments=moments)


def _listed(flagged: pl.DataFrame) -> pl.DataFrame:
    """Keep the top suspects, and a few of each group so that the page's filter finds some."""
    place, grouped = pl.int_range(pl.len()), pl.col("group").is_not_null()
    wanted = (place < _SHOWN) | (grouped & (place.over("group") < _OF_EACH_GROUP))
    return flagged.filter(wanted).head(_SHOWN_OF_GROUPS)


def _count(run: ReportContext, flagged: int, checked: int, recorded: int) -> Phrase:
    splits = labels.quoted([split for split in run.splits if split in TRAINING_SPLITS] or [TRAIN])
    examples = tr("the {count:,} examples of {splits}", count=checked, splits=splits)
    if checked < recorded:
        examples = tr("the {count:,} latest examples of {splits}", count=checked, splits=splits)
    if not flagged:
        return tr("No suspect was found among {examples}.", examples=examples)
    return trn(
        "Among {examples}, {n:,} ({fraction:.1%}) looks wrong.",
        "Among {examples}, {n:,} ({fraction:.1%}) look wrong.",
        flagged,
        examples=examples,
        fraction=flagged / checked,
    )


def _next_step(flagged: int, checked: int, explained: list[spikes.Spike]) -> Phrase | None:
    if flagged >= max(3, _NOTABLE_FRACTION * checked):
        return tr(
            "{fraction:.1%} of the training examples that were checked look wrong.",
            fraction=flagged / checked,
        )
    for spike in explained:
        if spike.carriers and not spike.widespread:
            return tr("Read the examples behind the loss spike at step {step:,}.", step=spike.step)
    return None


def _data_map(dump: Dump, examples: pl.DataFrame, linked: set[str]) -> list[Block]:
    recurring = examples.drop_nulls("variability")
    if recurring.height < _MIN_MAPPED:
        return []
    # Sampled without regard to the score, so that suspects keep their proportion.
    points = recurring.sort(sampling_key(recurring, ["example_id"]), "example_id").head(_MAX_MAPPED)
    series = []
    for name, suspect in ((tr("other examples"), False), (tr("suspects"), True)):
        own = points.filter(suspect=suspect)
        if own.height:
            x, y = (own[column].round(3).to_list() for column in ("variability", "confidence"))
            keys = [key if key in linked else "" for key in own["key"]]
            ids, texts = own["example_id"].to_list(), _beginnings(dump, own["text_ids"])
            series.append(Series(name, x, y, labels=ids, keys=keys, texts=texts))
    caption = tr(
        "Each point is one of {count:,} training examples that were recorded more than once. "
        "Confidence is the mean probability of an example’s labels, and variability is how much "
        "that changed between occurrences. Easy examples are at the top. Examples that were never "
        "learned, often wrong ones, are at the bottom left. Of the tokens that were predicted "
        "correctly at one occurrence, {forgetting:.0%} were wrong at the next.",
        count=points.height,
        forgetting=recurring["forgetting"].mean() or 0,
    )
    x_title, y_title = tr("variability"), tr("confidence")
    return [Chart(tr("Data map"), series, "scatter", x_title, y_title, caption=caption, wide=True)]


def _beginnings(dump: Dump, rows: pl.Series) -> list[str]:
    texts = dump.vocabulary.decode_rows(Ragged.of(rows.list.head(_MAPPED_TOKENS)))
    cut = rows.list.len() > _MAPPED_TOKENS
    return [text.strip() + "…" * more for text, more in zip(texts, cut, strict=True)]


def _event(spike: spikes.Spike) -> TimelineEvent:
    headline = tr("The loss spiked at step {step:,}", step=spike.step)
    return TimelineEvent(spike.step, _jump(spike), headline=headline, link=Public("spikes"))


def _jump(spike: spikes.Spike) -> Phrase:
    if spike.loss is not None and not math.isfinite(spike.loss):
        return tr("The loss was NaN or infinite.")
    if spike.loss is None or spike.usual is None:
        return tr("The loss rose suddenly.")
    return tr(
        "The loss rose from about {usual:.3g} to {loss:.3g}.", usual=spike.usual, loss=spike.loss
    )


def _spike_callout(dump: Dump, spike: spikes.Spike) -> Callout:
    blocks: list[Block] = [Paragraph(join_sentences([_jump(spike), _spike_cause(spike)]))]
    for carrier in spike.carriers:
        link = ExampleLink(carrier.key, carrier.example_id, carrier.positions)
        line: list[Span] = [tr("Example "), link]
        if carrier.share is not None:
            line += [tr(" caused {fraction:.0%} of the extra loss", fraction=carrier.share)]
        if carrier.tokens:
            line += [private(tr(", mostly at these tokens:"))]
            for token in dict.fromkeys(carrier.tokens):
                line += [" ", Piece(private(dump.vocabulary.token(token)))]
        blocks += [Paragraph(tuple(line)), Excerpt(carrier.key, carrier.positions)]
    return Callout("note", tr("Loss spike at step {step:,}", step=spike.step), blocks)


def _spike_cause(spike: spikes.Spike) -> Phrase:
    if spike.basis == "text":
        return tr(
            "The {count:,} examples of this step were saved without ranks, so the cause is a guess "
            "from their text.",
            count=spike.examples,
        )
    if spike.basis == "non-finite":
        return tr(
            "The logits were NaN or infinite in {part} of this step’s {count:,} examples.",
            part=tr("most") if spike.widespread else tr("some"),
            count=spike.examples,
        )
    if spike.widespread:
        return tr(
            "The extra loss is spread over this step’s {count:,} examples: either the whole batch "
            "is unusual, or an update damaged the model. These examples added the most:",
            count=spike.examples,
        )
    return tr("A few of this step’s {count:,} examples caused it.", count=spike.examples)


def _other_spikes(steps: list[int]) -> Phrase:
    """`steps` has the largest spike first."""
    listed = "; ".join(f"{step:,}" for step in sorted(steps[:_SHOWN]))
    return tr(
        "Steps with a smaller spike, or whose batch was not saved: {steps}",
        steps=Public(listed + "…" * (len(steps) > _SHOWN)),
    )


def _spike_data(spike: spikes.Spike) -> dict[str, Any]:
    carriers = list(map(asdict, spike.carriers))
    finite = spike.loss is not None and math.isfinite(spike.loss)
    return asdict(spike) | {"loss": spike.loss if finite else None, "carriers": carriers}
