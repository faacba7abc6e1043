"""`analyze show`: the examples of one step, of one id, or of each step as it is recorded."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from time import sleep

import polars as pl

from analyze.dump import Dump
from analyze.dump.frames import to_tokens
from analyze.errors import RanklensError
from analyze.examples.decoded import fetch_ids, fetch_keys
from analyze.examples.ranks import RANK
from analyze.progress import tell
from analyze.report.blocks import labels
from analyze.report.blocks.examples import display, has_long_rows
from dumper import format as fmt
from reports.document import Block, Paragraph, Strong
from reports.locale import Phrase, tr
from reports.terminal import print_blocks
from reports.text import format_number

_POLL_SECONDS = 1.0
_NLL = -pl.col("label_logprob").list.mean()


@dataclass(frozen=True)
class ShowOptions:
    limit: int  # examples shown; 0 for all
    worst: bool
    segment: bool
    tokens: int = 0  # of a long row; 0 for all


@dataclass
class _Batch:
    """The running totals of one split at one step, and the examples to show of it."""

    shown: pl.DataFrame
    examples: int = 0
    ranks: Counter[int] = field(default_factory=Counter)
    loss: float = 0.0

    def add(self, records: pl.DataFrame, options: ShowOptions) -> None:
        self.shown = _choose(pl.concat([self.shown, records]), options)
        self.examples += records.height
        tokens = to_tokens(records.lazy()).drop_nulls("label_rank")
        targets = tokens.select(RANK, pl.col("label_logprob").cast(pl.Float64)).collect()
        self.ranks.update(dict(targets["rank"].value_counts().rows()))
        self.loss -= float(targets["label_logprob"].sum())


def show_step(dump: Dump, step: int | None, options: ShowOptions) -> None:
    """Print the examples of a step, by default the last that was recorded."""
    step = last_recorded(dump) if step is None else step
    if step is None:
        raise RanklensError(
            tr("run {run} has no recorded example in the selected steps and splits", run=dump.run)
        )
    if not _print_steps(dump, dump.select(steps=step).read(), options):
        near = [
            last_recorded(dump.select(steps=(None, step))),
            next(_steps_after(dump, step), None),
        ]
        hint: Phrase | str = ""
        match [other for other in near if other is not None]:
            case [before, after]:
                hint = tr(
                    ": the nearest recorded steps are {before} and {after}",
                    before=before,
                    after=after,
                )
            case [only]:
                hint = tr(": the nearest recorded step is {step}", step=only)
        raise RanklensError(tr("step {step} was not recorded{hint}", step=step, hint=hint))


def show_ids(dump: Dump, ids: Sequence[str], options: ShowOptions) -> None:
    """Print each example at the steps where it was recorded. A report's key also works as an id."""
    records = fetch_ids(dump, ids)
    blocks: list[Block] = []
    for example_id in ids:
        own = records.filter(example_id=example_id)
        own = own if own.height else fetch_keys(dump, [example_id])
        if own.is_empty():
            steps = labels.steps(dump.first_step, dump.last_step)
            raise RanklensError(
                tr(
                    "no example with id {example_id!r} was recorded in {steps} of run {run}",
                    example_id=example_id,
                    steps=steps,
                    run=dump.run,
                )
            )
        if options.worst:
            shown = _choose(own, options)
        else:
            shown = own[labels.evenly(range(own.height), options.limit or own.height)]
        blocks += _display(dump, shown, own.height, options)
    print_blocks(blocks)


def follow(load: Callable[[], Dump], options: ShowOptions) -> None:
    """Print the last recorded step, then each new one, until interrupted."""
    seen = None
    for dump in watch(load):
        if seen is not None:
            # By file and not by step: a restart repeats steps, and evaluation may come later.
            new = [file for file in dump.files() if file.path not in seen]
            _print_steps(dump, dump.read(files=new), options)
        elif (step := last_recorded(dump)) is not None:
            show_step(dump, step, options)
        seen = {file.path for file in dump.files()}


def watch(
    load: Callable[[], Dump], pause: Callable[[], float] = lambda: _POLL_SECONDS
) -> Iterator[Dump]:
    """Yield a run again and again with its new files, or a newer run once one has started.

    Args:
        load: Opens the run. It is tried again until the run has a step to read.
        pause: Returns how many seconds to wait before the next look.
    """
    dump = _wait_for(load)
    tell(tr("following run {run}; press Ctrl-C to stop", run=dump.run))
    while True:
        yield dump
        sleep(pause())
        runs, dump = dump.runs, dump.reload()
        if dump.runs != runs and (latest := _wait_for(load)).run != dump.run:
            dump = latest
            tell(tr("following the new run {run}", run=dump.run))


def last_recorded(dump: Dump) -> int | None:
    """Return the last step with examples. This seldom reads more than the newest file."""
    last = None
    for file in sorted(dump.files(), key=lambda file: -file.name.last_step):
        if last is not None and file.name.last_step <= last:
            break
        for frame in dump.read(columns=["step"], files=[file]):
            last = max(last or 0, int(frame["step"].to_numpy().max()))
    return last


def _steps_after(dump: Dump, step: int) -> Iterator[int]:
    later = dump.select(steps=(step + 1, None))
    for file in sorted(later.files(), key=lambda file: file.name.first_step):
        for frame in later.read(columns=["step"], files=[file]):
            yield int(frame["step"].to_numpy().min())


def _wait_for(load: Callable[[], Dump]) -> Dump:
    """Return the dump as soon as it has a step to read."""
    said = ""
    while True:
        try:
            return load()
        except RanklensError as error:
            if str(error) != said:
                said = str(error)
                tell(tr("waiting: {reason}", reason=said))
        sleep(_POLL_SECONDS)


def _choose(records: pl.DataFrame, options: ShowOptions) -> pl.DataFrame:
    if options.worst:
        records = records.sort(_NLL, descending=True, nulls_last=True, maintain_order=True)
    return records.head(options.limit) if options.limit else records


def _print_steps(dump: Dump, frames: Iterable[pl.DataFrame], options: ShowOptions) -> bool:
    """Return whether any step was printed. Only sums are kept, as one step may be a corpus."""
    found: dict[tuple[int, str], _Batch] = {}
    for frame in frames:
        for part in frame.partition_by("step", "split"):
            found.setdefault(part["step", "split"].row(0), _Batch(part.clear())).add(part, options)
    # Probes in train mode only measure dropout: they are shown when they are all there is.
    keys = [key for key in found if key[1] != fmt.PROBE_TRAIN_MODE] or list(found)
    for step, split in sorted(keys, key=lambda key: (key[0], key[1] != fmt.TRAIN, key[1])):
        batch = found[step, split]
        examples = _display(dump, batch.shown, batch.examples, options)
        print_blocks([_heading(step, split, batch), *examples])
    return bool(found)


def _display(dump: Dump, records: pl.DataFrame, recorded: int, options: ShowOptions) -> list[Block]:
    """The examples, and notes on what was left out. They are among `recorded` examples."""
    blocks: list[Block] = [*display(dump, records, segment=options.segment, limit=options.tokens)]
    if options.tokens and has_long_rows(records, options.tokens):
        note = tr(
            "Long rows are cut to the part with the highest loss. --tokens 0 shows all tokens."
        )
        blocks.append(Paragraph(note, muted=True))
    if records.height < recorded:
        note = tr(
            "Showing {shown:,} of {recorded:,}. --limit 0 shows all.",
            shown=records.height,
            recorded=recorded,
        )
        blocks.append(Paragraph(note, muted=True))
    return blocks


def _heading(step: int, split: str, batch: _Batch) -> Paragraph:
    title = Strong(tr("Step {step:,} · {split}", step=step, split=split))
    if not (targets := batch.ranks.total()):
        return Paragraph(title)
    ranks = sorted(batch.ranks)
    median = ranks[bisect_left(list(accumulate(map(batch.ranks.__getitem__, ranks))), targets / 2)]
    top1, nll = (
        format_number(batch.ranks[1] / targets, "percent"),
        format_number(batch.loss / targets),
    )
    metrics = tr(
        " · top-1 accuracy {top1} · median rank {median:,} · loss {nll}",
        top1=top1,
        median=median,
        nll=nll,
    )
    return Paragraph((title, metrics))
