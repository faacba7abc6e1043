"""The report's examples: a sample from all stages of the run, and those that sections link to."""

from collections.abc import Collection, Sequence

import polars as pl

from analyze.checks.rules.results import worst_groups
from analyze.dump.frames import KEY_COLUMNS
from analyze.examples.decoded import key_column
from analyze.report.blocks import labels, pairs
from analyze.report.blocks.examples import display
from analyze.report.section import ReportContext, SectionResult
from analyze.scan.sampling import sampling_key
from analyze.stats.probes import PROBE_SPLITS
from dumper.format import PROBE, REJECTED, SCHEDULED
from reports.document import (
    Block,
    Code,
    Example,
    Excerpt,
    Explorer,
    Paragraph,
    Public,
    Strong,
    linked_keys,
    links,
    private,
)
from reports.locale import tr, trn

_MAX_EXAMPLES, _MAX_TARGETS = 240, 10_000
_STEPS = 24
_PER_STEP = 4  # if examples are long, show fewer steps and not fewer examples at each
_OTHER_SPLITS_FRACTION = 0.25
_INPUTS_PER_TARGET = 8  # a token without a top-k takes far less room
_FEATURED_TARGETS = 40
_MAX_TOKENS = 8_192
_POOL_TARGETS = 60_000  # about what a page has room for


def _choose(run: ReportContext) -> pl.DataFrame:
    """Choose records from all stages of the run. Any first few of them are evenly spread too."""
    records = run.sample.filter(~pl.col("split").is_in(PROBE_SPLITS))
    lists = pl.max_horizontal(pl.col("input_ids", "labels").list.len())
    weight = pl.col("position").list.len().fill_null(0) + lists // _INPUTS_PER_TARGET
    if pairs.has_pairs(run.dump):
        # A rejected answer is shown with its chosen one.
        records, weight = records.filter(pl.col("reason") != REJECTED), 2 * weight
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
    others = _OTHER_SPLITS_FRACTION / max(len(splits) - 1, 1)
    chosen = [
        _spread(slim.filter(split=split), others if number else 1.0)["index"]
        for number, split in enumerate(splits)
    ]
    return (records[pl.concat(chosen)] if chosen else records).with_columns(key_column())


def _spread(records: pl.DataFrame, fraction: float) -> pl.DataFrame:
    weight = records["weight"].to_numpy().mean()
    room = max(int(fraction * min(_MAX_EXAMPLES, _MAX_TARGETS / weight)), 3)
    # Spikes come last: the section on suspects links to those that matter.
    steps = records.filter(reason=SCHEDULED)["step"].unique().sort().to_list()
    shown = labels.evenly(steps, min(max(room // _PER_STEP, 3), _STEPS))
    order, unshown = pl.col("sampling_key").rank("ordinal"), ~pl.col("step").is_in(shown)
    ordered = records.sort(unshown, order.over("step"), -pl.col("step"))
    # However small a group is, the page's filter should find one of its examples.
    first = pl.col("group").is_not_null() & pl.col("group").is_first_distinct()
    first &= first.cum_sum() <= room // 2
    return ordered.sort(first, descending=True, maintain_order=True).head(room)


def _featured(run: ReportContext, records: pl.DataFrame) -> list[str]:
    """Choose an early, a middle and a late example, for Markdown, which has no slider."""
    own = records.filter(split=run.split, reason=SCHEDULED)
    own = own if own.height else records
    if own.is_empty():  # the run has only probes
        own = run.sample.filter(split=PROBE).with_columns(key_column())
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
    title, records = tr("Examples"), _choose(run)
    if records.is_empty() and not run.splits:
        nothing = tr("No example was recorded in these steps.")
        return SectionResult(title, [Paragraph(nothing)])
    featured = _featured(run, records)
    blocks: list[Block] = [Explorer(featured)]
    if not run.dump.vocabulary.known:
        how = labels.how_to_record(run.dump, "tokenizer=")
        ids = tr("Tokens are shown as ids. To see text, {how}.", how=how)
        blocks.insert(0, Paragraph(private(ids)))
    note = (
        trn(
            "This page has a sample of {n:,} example, and the examples that other sections link "
            "to. To see any recorded example, run ",
            "This page has a sample of {n:,} examples, and the examples that other sections link "
            "to. To see any recorded example, run ",
            records.height,
        ),
        Code(Public("analyze show --id ID")),
    )
    blocks.append(Paragraph(note, muted=True))
    latest = _for_first_screen(run, featured)
    return SectionResult(title, blocks, example_keys=tuple(records["key"]), featured=latest)


def _for_first_screen(run: ReportContext, featured: Sequence[str]) -> list[Block]:
    """The latest of the `featured` examples or, if a group got worse, the latest one of that."""
    keys = list(featured)
    for group in worst_groups(run.learning)[:1]:
        if group.decline and run.learning.is_serious(group.decline):
            own = run.sample.filter(group=group.name, split=group.decline.split, reason=SCHEDULED)
            keys += own.sort("step").select(key_column())["key"].tail(1).to_list()
    heading = Paragraph(Strong(tr("An example, coloured by the rank of each correct token")))
    return [heading, Excerpt(keys[-1])] if keys else []


def page_examples(run: ReportContext, results: Collection[SectionResult]) -> list[Example]:
    """Decode the examples that the sections show or link to, in order, while the page has room."""
    # A full page drops examples from the end, and a link should not lose its example to the sample.
    linked = [key for result in results for key in linked_keys(result.blocks)]
    keys = list(dict.fromkeys([*linked, *(key for r in results for key in r.example_keys)]))
    answers = pairs.read_outcomes(run.dump, keys)
    partners = {key: answer.partner for key, answer in answers.items() if answer.partner}
    keys = list(dict.fromkeys(one for key in keys for one in (key, partners.get(key, key))))
    marked = [link for r in results for link in links(r.blocks) if len(link.positions)]
    focus = {link.key: link.positions[0] for link in marked[::-1]}
    others = [example for result in results for example in result.examples]
    found = run.fetch(list(set(keys) - {example.key for example in others}))
    places = {key: place for place, key in enumerate(keys)}
    targets = pl.col("position").list.len().fill_null(0).clip(0, _MAX_TOKENS)
    if keys:
        found = found.sort(key_column().replace_strict(places))
    records = display(
        run.dump,
        found.filter(targets.cum_sum() <= _POOL_TARGETS),
        segment=run.options.segment,
        limit=_MAX_TOKENS,
        focus=focus,
    )
    return [*others, *pairs.join_pairs(records, answers, linked)]
