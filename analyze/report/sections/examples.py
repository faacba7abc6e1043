"""The examples that a report holds: a bounded sample over the steps, and those linked to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import polars as pl

from analyze.dump.frames import KEY_COLUMNS
from analyze.examples.decoded import key_column
from analyze.report.blocks import labels
from analyze.report.blocks.examples import display
from analyze.report.section import ReportContext, SectionResult
from analyze.scan import Frames, Job, scan_many
from analyze.scan.sampling import sampling_key
from analyze.stats.run_metrics import PROBE_SPLITS
from dumper.format import SCHEDULED
from reports.document import Block, Code, Example, Explorer, Paragraph, Public, private
from reports.locale import tr, trn

_MAX_EXAMPLES, _MAX_TARGETS = 240, 10_000
_STEPS = 24
_PER_STEP = 4  # long examples leave room for few: fewer steps, then, and not one example each
_OTHER_SPLITS_SHARE = 0.25
_INPUTS_PER_TARGET = 8  # a token without a top-k takes far less room
_FEATURED_TARGETS = 40
_MAX_TOKENS = 8_192
_POOL_TARGETS = 60_000  # about what a page has room for


@dataclass(frozen=True)
class _Record(Job):
    """One record, as a job so that it is cached: a second report opens no old file."""

    key: str

    def map(self, frame: pl.DataFrame) -> Frames:
        return {"records": frame.filter(key_column() == self.key)}

    def merge(self, parts: Frames) -> Frames:
        return parts


def choose(run: ReportContext) -> pl.DataFrame:
    """Records from all stages of the run, with their `key`. Any first few are evenly spread."""
    records = run.sample.filter(~pl.col("split").is_in(PROBE_SPLITS))
    lists = pl.max_horizontal(pl.col("input_ids", "labels").list.len())
    weight = pl.col("position").list.len().fill_null(0) + lists // _INPUTS_PER_TARGET
    # Sorting whole records would copy all their lists.
    slim = records.select(
        "step",
        "split",
        "reason",
        "group",
        sampling_key(records, KEY_COLUMNS),
        weight=weight.clip(1, _MAX_TOKENS),
    ).with_row_index()
    splits = sorted(records["split"].unique(), key=lambda split: (split != run.split, split))
    others = _OTHER_SPLITS_SHARE / max(len(splits) - 1, 1)
    chosen = [
        _spread(slim.filter(split=split), others if number else 1.0)["index"]
        for number, split in enumerate(splits)
    ]
    return (records[pl.concat(chosen)] if chosen else records).with_columns(key_column())


def _spread(records: pl.DataFrame, share: float) -> pl.DataFrame:
    weight = records["weight"].to_numpy().mean()
    room = max(int(share * min(_MAX_EXAMPLES, _MAX_TARGETS / weight)), 3)
    # Spikes come last: the section on suspects links to those that matter.
    steps = records.filter(reason=SCHEDULED)["step"].unique().sort().to_list()
    shown = labels.evenly(steps, min(max(room // _PER_STEP, 3), _STEPS))
    ticket, unshown = pl.col("sampling_key").rank("ordinal"), ~pl.col("step").is_in(shown)
    ordered = records.sort(unshown, ticket.over("step"), -pl.col("step"))
    # However small a group is, the page's filter should find one of its examples.
    first = pl.col("group").is_not_null() & pl.col("group").is_first_distinct()
    first &= first.cum_sum() <= room // 2
    return ordered.sort(first, descending=True, maintain_order=True).head(room)


def featured(run: ReportContext, records: pl.DataFrame) -> list[str]:
    """An early, a middle and a late example, for those who read without the slider."""
    own = records.filter(split=run.split, reason=SCHEDULED)
    own = own if own.height else records
    if own.is_empty():
        return []
    steps = own["step"].unique().sort()
    middle = steps[((steps - (steps[0] + steps[-1]) // 2).abs()).arg_min() or 0]
    # Each target is a row of a table, so long examples make poor ones.
    size = pl.col("position").list.len().fill_null(0)
    fit = own.sort((size - size.clip(5, _FEATURED_TARGETS)).abs(), maintain_order=True)
    wanted = dict.fromkeys((steps[0], middle, steps[-1]))
    each = 3 // len(wanted)
    return [key for step in wanted for key in fit.filter(step=step)["key"].head(each)]


def section(run: ReportContext) -> SectionResult:
    title, records = tr("Examples"), choose(run)
    if records.is_empty() and not run.splits:
        nothing = tr("No example was recorded in these steps.")
        return SectionResult(title, [Paragraph(nothing)])
    blocks: list[Block] = [Explorer(featured(run, records))]
    if not run.dump.vocabulary.known:
        ids = tr("Tokens are shown as ids. To see text, give the recorder a tokenizer.")
        blocks.insert(0, Paragraph(private(ids)))
    size = records.height
    note = (
        trn(
            "The page holds a sample of {n:,} example, and those that other sections link to. ",
            "The page holds a sample of {n:,} examples, and those that other sections link to. ",
            size,
        ),
        Code(Public("analyze show --id ID")),
        tr(" shows any recorded example."),
    )
    blocks.append(Paragraph(note, muted=True))
    next_step = tr("Read what the model was fed and what it said.")
    return SectionResult(
        title, blocks, example_keys=tuple(records["key"]), next_step=next_step, urgency=0
    )


def pool(
    run: ReportContext,
    keys: Sequence[str],
    at_hand: Sequence[pl.DataFrame],
    whole: Sequence[str],
    focus: Mapping[str, int],
) -> list[Example]:
    """The examples with these keys, in order, while there is room."""
    columns = run.sample.columns
    held = (
        frame.select(columns).filter(key_column().is_in(keys)) for frame in (run.sample, *at_hand)
    )
    found = pl.concat(held).filter(key_column().is_first_distinct())
    missing = sorted(set(keys) - set(found.select(key_column())["key"]))
    for step, own in groupby(missing, lambda key: int(key.partition("-")[0])):
        fetched = scan_many(run.dump.select(steps=step), [_Record(key) for key in own])
        found = pl.concat([found, *(frames["records"].select(columns) for frames in fetched)])
    order = key_column().replace_strict(
        {key: place for place, key in enumerate(keys)}, default=None
    )
    targets = pl.col("position").list.len().fill_null(0).clip(0, _MAX_TOKENS)
    found = found.sort(order).filter(targets.cum_sum() <= _POOL_TARGETS) if keys else found
    return display(
        run.dump, found, segment=run.options.segment, whole=whole, limit=_MAX_TOKENS, focus=focus
    )
