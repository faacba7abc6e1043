"""Examples in the terminal: of one step, of one id, or of each step as it is recorded."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import sleep

import polars as pl

from analyze.dump import Dump
from analyze.errors import RanklensError
from analyze.examples import fetch_ids, fetch_keys
from analyze.progress import printable
from analyze.report import wording as w
from analyze.report.display import display
from dumper import format as fmt
from reports.document import Block, Language, Paragraph, Phrase, Strong
from reports.terminal import print_blocks
from reports.text import format_number

_POLL_SECONDS = 1.0
_NLL = -pl.col("label_logprob").list.mean()


@dataclass(frozen=True)
class View:
    limit: int  # examples shown; 0 for all
    worst: bool
    language: Language
    segment: bool


def show_step(dump: Dump, step: int | None, view: View) -> None:
    """Print the examples of a step, by default the last that was recorded."""
    step = last_recorded(dump) if step is None else step
    if step is None:
        raise RanklensError(
            f"run {dump.run} has no recorded example in the steps and splits asked for"
        )
    records = dump.select(steps=step).records.collect()
    if records.is_empty():
        near = [
            last_recorded(dump.select(steps=(None, step))),
            next(_steps_after(dump, step), None),
        ]
        found = " and ".join(str(other) for other in near if other is not None)
        hint = f": the nearest that were are {found}" if " " in found else f": try {found}"
        raise RanklensError(f"step {step} was not recorded{hint if found else ''}")
    _print_step(dump, records, view)


def show_ids(dump: Dump, ids: Sequence[str], view: View) -> None:
    """Print each example at the steps where it was recorded. A report's key serves as an id."""
    records = fetch_ids(dump, ids)
    blocks: list[Block] = []
    for example_id in ids:
        own = records.filter(example_id=example_id)
        own = own if own.height else fetch_keys(dump, [example_id])
        if own.is_empty():
            raise RanklensError(
                f"no example with id {example_id!r} was recorded in "
                f"{w.steps(dump.first_step, dump.last_step).en} of run {dump.run}"
            )
        if view.worst:
            shown = _choose(own, view)
        elif view.limit == 1:
            shown = own.tail(1)
        else:
            shown = own[w.evenly(range(own.height), view.limit or own.height)]
        blocks += [*display(dump, shown, segment=view.segment), *_more(shown.height, own.height)]
    print_blocks(blocks, language=view.language)


def follow(load: Callable[[], Dump], view: View) -> None:
    """Print the last recorded step, then each new one, until interrupted."""
    dump = _wait_for(load)
    print(f"following run {printable(dump.run)}: Ctrl-C stops", file=sys.stderr)
    if (step := last_recorded(dump)) is not None:
        show_step(dump, step, view)
    while True:
        sleep(_POLL_SECONDS)
        seen, runs = {file.path for file in dump.files()}, dump.runs
        dump = dump.reload()
        if dump.runs != runs and (latest := _wait_for(load)).run != dump.run:
            dump = latest
            print(f"following the new run {printable(dump.run)}", file=sys.stderr)
        # By file and not by step: a restart repeats steps, and evaluation may come later.
        new = [file for file in dump.files() if file.path not in seen]
        for frame in dump.read(files=new):
            for records in frame.sort("step", maintain_order=True).partition_by("step"):
                _print_step(dump, records, view)


def last_recorded(dump: Dump) -> int | None:
    """The last step with examples. Opens files from the newest back, and seldom more than one."""
    last = None
    for file in sorted(dump.files(), key=lambda file: -file.name.last_step):
        if last is not None and file.name.last_step <= last:
            break
        for frame in dump.read(columns=["step"], files=[file]):
            last = max(last or 0, *frame["step"])
    return last


def _steps_after(dump: Dump, step: int) -> Iterator[int]:
    later = dump.select(steps=(step + 1, None))
    for file in sorted(later.files(), key=lambda file: file.name.first_step):
        for frame in later.read(columns=["step"], files=[file]):
            yield min(frame["step"])


def _wait_for(load: Callable[[], Dump]) -> Dump:
    said = ""
    while True:
        try:
            return load()
        except RanklensError as error:
            if str(error) != said:
                said = str(error)
                print(f"waiting: {printable(said)}", file=sys.stderr)
        sleep(_POLL_SECONDS)


def _choose(records: pl.DataFrame, view: View) -> pl.DataFrame:
    if view.worst:
        records = records.sort(_NLL, descending=True, nulls_last=True, maintain_order=True)
    return records.head(view.limit) if view.limit else records


def _print_step(dump: Dump, records: pl.DataFrame, view: View) -> None:
    parts = records.sort("process", "micro_batch", "row", "offset").partition_by("split")
    # Probes in train mode only measure dropout: they are shown when they are all there is.
    parts = [part for part in parts if part["split"][0] != fmt.PROBE_TRAIN_MODE] or parts
    blocks: list[Block] = []
    for part in sorted(parts, key=lambda part: (part["split"][0] != fmt.TRAIN, part["split"][0])):
        shown = _choose(part, view)
        blocks += [_heading(part), *display(dump, shown, segment=view.segment)]
        blocks += _more(shown.height, part.height)
    print_blocks(blocks, language=view.language)


def _heading(records: pl.DataFrame) -> Paragraph:
    step, split = records["step"][0], records["split"][0]
    targets = records.select("label_rank", "label_ties", "label_logprob").explode(pl.all())
    rank = pl.col("label_rank") + pl.col("label_ties").fill_null(0)
    top1, median, nll = (
        targets.drop_nulls("label_rank")
        .select(
            top1=(rank == 1).mean(),
            median=rank.sort().slice((pl.len().cast(pl.Int64) - 1) // 2, 1).first(),
            nll=-pl.col("label_logprob").cast(pl.Float64).mean(),
        )
        .row(0)
    )
    title = Strong(Phrase(f"Step {step:,} · {split}", f"第 {step:,} 步 · {split}"))
    if top1 is None:
        return Paragraph(title)
    share, nll = format_number(top1, "percent"), format_number(nll)
    figures = Phrase(
        f" · top-1 {share} · median rank {median:,} · NLL {nll}",
        f" · Top-1 {share} · 排名中位数 {median:,} · NLL {nll}",
    )
    return Paragraph((title, figures))


def _more(shown: int, recorded: int) -> list[Block]:
    note = Phrase(
        f"{shown:,} of {recorded:,} shown; --limit 0 shows all.",
        f"共 {recorded:,} 个，已显示 {shown:,} 个；--limit 0 可显示全部。",
    )
    return [Paragraph(note, muted=True)] if shown < recorded else []
