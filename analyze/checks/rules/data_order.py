"""Does the data come once, and in a random order?"""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise

import numpy as np
import polars as pl

from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent, find_extent
from analyze.checks.findings import CannotRun, Severity
from analyze.checks.rule import Detection, check
from analyze.examples.rows import Row
from dumper import format as fmt
from reports.locale import Phrase, tr

_LAGS = (1, 4, 16)  # in batches: how soon another worker's copy may come
_JUMP_TOKENS = 120


def is_preference_data(evidence: Evidence) -> bool:
    """Whether batches hold each prompt more than once, with different answers."""
    paired = 0
    for rows in evidence.calls.values():
        answers: dict[tuple[int, ...], list[tuple[int, ...]]] = {}
        for row in rows:
            if len(prompt := evidence.prompt(row)) > 2 and any(row.supervised):
                answers.setdefault(tuple(prompt), []).append(tuple(row.text))
        paired += sum(len(texts) for texts in answers.values() if len(set(texts)) > 1)
    return paired > 0.7 * evidence.examples


@check(
    "data-repeated",
    tr("The same data comes again too soon"),
    tr(
        "Shard the data by process and by loader worker (DistributedSampler, "
        "split_dataset_by_node, get_worker_info). Save and restore the loader's place with the "
        "checkpoint."
    ),
)
def data_repeated(evidence: Evidence) -> Detection | None:
    """By the hashes of the rows: processes train on the same batch, a loader's workers each give
    the same data, or a resumed run starts the data again.

    Silent on new epochs, sampling with replacement, preference pairs, and tensor parallelism that
    the model shows or that leaves several groups of processes with batches of their own.
    """
    evidence.require_training()
    calls = evidence.hashes
    if len(calls) < 4:
        raise CannotRun(tr("fewer than four batches were seen"))
    own = calls.filter(pl.col("process") == pl.col("process").min())
    found = _across_processes(evidence, calls) or _replayed(own) or _soon_again(evidence, own)
    if found is None:
        return None
    message, spread, confirmed = found
    row = next((row for row in evidence.all_rows if row.step >= spread.first_step), None)
    row = row if spread.share > 0.9 else None
    severity: Severity = "error" if confirmed else "warning"
    return Detection(
        message, spread, severity, confirmed, row, {"text": []}, explains=("rows-duplicated",)
    )


Repeat = tuple[Phrase, Extent, bool]


def _across_processes(evidence: Evidence, calls: pl.DataFrame) -> Repeat | None:
    processes = calls["process"].n_unique()
    if processes < 2:
        return None
    rows = calls.explode("row_hashes")
    copies = rows.group_by("step", "row_hashes").agg(copies=pl.col("process").n_unique())
    # A small data set gives two processes the same row by chance, and then as often a step apart.
    later = rows.with_columns(pl.col("step") + 1).unique(["step", "row_hashes"])
    chance = len(copies.join(later, on=["step", "row_hashes"])) / len(copies)
    shared = copies["copies"].to_numpy() > 1
    spread = find_extent(copies["step"].to_numpy(), shared, min(0.04 + 1.5 * chance, 0.9), 6)
    if spread is None:
        return None
    batches = calls.group_by("step", "row_hashes").agg(losses=pl.col("loss").n_unique())
    same_loss = bool((batches["losses"] == 1).all()) and spread.share > 0.95
    parallel = evidence.header.model.get("parallel")
    prints = evidence.scalar(fmt.WEIGHTS).group_by("bin").agg(pl.col("low").n_unique())
    shards = bool((prints["low"] > 1).any()) and same_loss and parallel != "data"
    groups = same_loss and np.median(copies["copies"].to_numpy()) < processes
    if shards or groups or (parallel == "tensor" and same_loss):
        return None
    message = tr(
        "Processes train on the same examples in the same step, so the data is not sharded."
    )
    return message, spread, parallel == "data" or not same_loss


def _replayed(calls: pl.DataFrame) -> Repeat | None:
    batches = [tuple(hashes) for hashes in calls["row_hashes"].to_list()]
    steps, attempts = calls["step"].to_list(), calls["attempt"].to_list()
    seen: set[int] = set()
    old = np.zeros(len(batches))  # the share of each batch that had been seen
    for at, batch in enumerate(batches):
        old[at] = sum(value in seen for value in batch) / len(batch)
        seen.update(batch)
    message = tr(
        "The data starts again before its end was reached, as when a resumed run does not restore "
        "its loader."
    )
    for at in range(3, len(batches) - 1):
        resumed = attempts[at] != attempts[at - 1]
        if not (resumed or batches[at] == batches[0]) or old[:at].mean() > 0.2:
            continue
        same = [a == b for a, b in zip(batches[:at], batches[at:], strict=False)]
        length = [*same, False].index(False)
        after = old[at + length : at + length + 3]
        unbroken = steps[-1] - steps[0] < len(steps) + 1 or at + length < 500
        fresh = len(after) > 1 and after.max() < 0.3 and unbroken
        # An order that starts again a second time at the same place is a fixed epoch.
        if length >= 2 and (fresh or (resumed and not (len(after) and after.min() > 0.9))):
            count = sum(map(len, batches[at : at + length]))
            return message, Extent(steps[at], steps[at + length - 1], count, count), fresh
        mixed = old[at : at + 10]
        if resumed and old[:at].mean() < 0.01 and len(mixed) >= 5:
            count = sum(map(len, batches[at : at + 10]))
            if 0.1 < mixed.mean() < 0.8 and np.mean((mixed > 0) & (mixed < 1)) > 0.6:
                last = steps[at + len(mixed) - 1]
                return message, Extent(steps[at], last, round(mixed.mean() * count), count), False
    return None


def _soon_again(evidence: Evidence, calls: pl.DataFrame) -> Repeat | None:
    """New rows that recur within a few batches far more often than within the next few."""
    rows = calls.with_row_index("call").explode("row_hashes").with_row_index("place")
    first = pl.col("place") == pl.col("place").min().over("row_hashes")
    rows = rows.with_columns(
        lag=pl.col("call").cast(pl.Int64) - pl.col("call").min().over("row_hashes"), first=first
    )
    lag, again = pl.col("lag"), ~pl.col("first")
    for window in _LAGS:
        fresh = rows.group_by("row_hashes").agg(
            pl.col("step", "call").min(),
            near=(again & (lag <= window)).any(),
            far=lag.is_between(window + 1, 2 * window).any(),
        )
        # At the end of an epoch rows soon come again too, but then no new ones follow.
        arrived = np.bincount(fresh["call"].to_numpy(), minlength=len(calls)).cumsum()
        ahead = arrived[2 * window :] - arrived[window:-window]
        goes_on = np.flatnonzero(ahead >= 0.1 * window * len(rows) / len(calls))
        fresh = fresh.filter(pl.col("call").is_in(goes_on.tolist()))
        if fresh["call"].n_unique() < 3:
            continue
        floor = min(0.04 + 3 * float(fresh["far"].to_numpy().mean()), 1)
        spread = floor < 1 and find_extent(
            fresh["step"].to_numpy(), (fresh["near"] & ~fresh["far"]).to_numpy(), floor, 6
        )
        if spread and not is_preference_data(evidence):
            message = tr(
                "Examples come again within a few batches while new data is still to come, as "
                "when each worker of a loader reads all of it."
            )
            return message, spread, spread.share > 0.9
    return None


@check(
    "data-not-shuffled",
    tr("The data seems not to be shuffled"),
    tr("Shuffle across all files, not only within a buffer, unless the order is meant."),
)
def data_not_shuffled(evidence: Evidence) -> Detection | None:
    """The mix of tokens changes at one step and the NLL jumps with it, or the rows of a batch
    open with the same words, as in a sorted file. It is a note.

    Silent on curricula and length buckets, which change the length more than the words.
    """
    evidence.require_training()
    steps = [list(rows) for _, rows in groupby(evidence.rows, lambda row: row.step)]
    if len(steps) < 4:
        raise CannotRun(tr("fewer than four steps were recorded"))
    if is_preference_data(evidence):
        return None
    return _sorted_rows(evidence, steps) or _jump(evidence)


def _sorted_rows(evidence: Evidence, steps: list[list[Row]]) -> Detection | None:
    def words(row: Row) -> Iterator[int]:
        turns = evidence.turns[row.number]
        if turns and turns[0].words:
            return (row.tokens[at] for at in turns[0].words)
        return filter(evidence.roles.is_word, row.text)

    sides = [[[next(words(row), None) for row in rows] for rows in steps]]
    if evidence.task == "seq2seq":
        is_word = evidence.source_roles.is_word
        sides.append(
            [[next(filter(is_word, evidence.source(r)), None) for r in rows] for rows in steps]
        )
    for firsts in sides:
        counts = Counter(first for step in firsts for first in step)
        chance = sum(count * count for count in counts.values()) / counts.total() ** 2
        pairs = [
            (rows[0].step, a == b)
            for rows, step in zip(steps, firsts, strict=True)
            for a, b in pairwise(step)
        ]
        at, same = [step for step, _ in pairs], [equal for _, equal in pairs]
        clustered = chance < 0.5 and sum(same) > (0.25 + chance) * len(same)
        if clustered and (spread := find_extent(at, same, 0.1 + chance, 6)):
            message = tr(
                "Neighbouring examples open with the same word far more often than chance has it: "
                "the data seems to come in the order of a sorted file."
            )
            return Detection(message, spread, "note", False, steps[0][0], {"text": []})
    return None


def _jump(evidence: Evidence) -> Detection | None:
    targets = evidence.targets
    starts = np.unique(targets.step, return_index=True)[1]
    bounds = [0]
    for start in starts.tolist():
        if start - bounds[-1] >= _JUMP_TOKENS:
            bounds.append(start)
    parts = [slice(*pair) for pair in pairwise([*bounds, len(targets)])]
    parts = [part for part in parts if part.stop - part.start >= _JUMP_TOKENS / 2]
    for before, after in pairwise(parts):
        if targets.nll[after].mean() < 1.1 * targets.nll[before].mean() + 0.1:
            continue
        # Each half of a step's rows against the other half, and against the other step.
        halves = [
            set(targets.label[part][targets.row[part] % 2 == half].tolist())
            for part in (before, after)
            for half in (0, 1)
        ]

        def overlap(a: int, b: int, halves: list[set[int]] = halves) -> float:
            return len(halves[a] & halves[b]) / max(min(len(halves[a]), len(halves[b])), 1)

        within = (overlap(0, 1) + overlap(2, 3)) / 2
        between = np.mean([overlap(a, b) for a in (0, 1) for b in (2, 3)])
        if min(map(len, halves)) >= 15 and within > 0.15 and between < 0.55 * within:
            row = evidence.all_rows[targets.row[after.start]]
            message = tr(
                "The mix of tokens changes at once and the NLL jumps from {before:.1f} to "
                "{after:.1f}: the data seems to come one file or source after another.",
                before=targets.nll[before].mean(),
                after=targets.nll[after].mean(),
            )
            count = len(set(targets.row[after].tolist()))
            spread = Extent(row.step, int(targets.step[after.stop - 1]), count, count)
            return Detection(message, spread, "note", False, row, {"text": []})
    return None
