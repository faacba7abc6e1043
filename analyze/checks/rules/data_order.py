"""Find data loaders that repeat data too soon, or that do not shuffle it."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain, groupby, pairwise

import numpy as np
import polars as pl

from analyze.checks.evidence import CannotRun, Evidence, require_steps
from analyze.checks.extent import Extent, find_extent
from analyze.checks.rule import Detection, Fix, check
from analyze.examples.rows import Row
from dumper import format as fmt
from reports.locale import Phrase, tr

_LAGS = (1, 4, 16)  # in batches: how soon another worker's copy may come
_JUMP_TOKENS = 120


@check(
    "data-repeated",
    tr("The data loader repeats data too soon"),
    Fix(
        tr(
            "Shard the data by process and by loader worker, with DistributedSampler, "
            "split_dataset_by_node or get_worker_info. Save the loader's state in the checkpoint, "
            "and restore it when you resume."
        ),
        trainer=tr(
            "Shard your IterableDataset with get_worker_info, or set dataloader_num_workers=0. If "
            "you override get_train_dataloader, pass the loader to accelerator.prepare. Resume "
            "with resume_from_checkpoint, and leave ignore_data_skip off."
        ),
        lightning=tr(
            "Leave use_distributed_sampler on, and shard an IterableDataset by rank and with "
            "get_worker_info. To resume in the middle of an epoch, use torchdata's "
            "StatefulDataLoader."
        ),
    ),
)
def data_repeated(evidence: Evidence) -> Detection | None:
    """Compares the hashes of the rows. Several processes train on the same batch, each worker of a
    data loader yields the same data, or a resumed run starts the data from the beginning.

    Not reported for new epochs, sampling with replacement, preference pairs or tensor parallelism.
    Tensor parallelism is recognized from the model, or from groups of processes that share a batch.
    """
    evidence.require_training()
    calls = evidence.hashes
    if len(calls) < 4:
        raise CannotRun(tr("fewer than 4 batches were recorded"))
    own = calls.filter(pl.col("process") == pl.col("process").min())
    return (
        _across_processes(evidence, calls)
        or _started_again(evidence, own)
        or _across_workers(evidence, own)
    )


def _repetition(
    evidence: Evidence, message: Phrase, extent: Extent, confirmed: bool, hashes: Iterable[int]
) -> Detection:
    """A detection that shows one of the rows with these hashes."""
    row = evidence.row_with_hash(hashes)
    return Detection(
        message,
        extent,
        "error" if confirmed else "warning",
        confirmed,
        row,
        explains=("rows-duplicated",),
    )


def _across_processes(evidence: Evidence, calls: pl.DataFrame) -> Detection | None:
    processes = calls["process"].n_unique()
    if processes < 2:
        return None
    rows = calls.explode("row_hashes")
    copies = rows.group_by("step", "row_hashes").agg(copies=pl.col("process").n_unique())
    # In a small dataset, processes share rows by chance, as often as consecutive steps do.
    later = rows.with_columns(pl.col("step") + 1).unique(["step", "row_hashes"])
    chance = len(copies.join(later, on=["step", "row_hashes"])) / len(copies)
    shared = copies["copies"].to_numpy() > 1
    extent = find_extent(copies["step"].to_numpy(), shared, min(0.04 + 1.5 * chance, 0.9), 6)
    if extent is None:
        return None
    batches = calls.group_by("step", "row_hashes").agg(losses=pl.col("loss").n_unique())
    same_loss = bool((batches["losses"] == 1).all()) and extent.fraction > 0.95
    parallel = evidence.header.model.get("parallel")
    fingerprints = evidence.scalar(fmt.WEIGHTS).group_by("bin").agg(pl.col("low").n_unique())
    shards = bool((fingerprints["low"] > 1).any()) and same_loss and parallel != "data"
    groups = same_loss and np.median(copies["copies"].to_numpy()) < processes
    if shards or groups or (parallel == "tensor" and same_loss):
        return None
    message = tr(
        "Several processes train on the same examples in the same step: the data is not sharded."
    )
    confirmed = parallel == "data" or not same_loss
    return _repetition(evidence, message, extent, confirmed, copies["row_hashes"].filter(shared))


def _started_again(evidence: Evidence, calls: pl.DataFrame) -> Detection | None:
    batches = [tuple(hashes) for hashes in calls["row_hashes"].to_list()]
    steps, attempts = calls["step"].to_list(), calls["attempt"].to_list()
    seen: set[int] = set()
    old = np.zeros(len(batches))  # the fraction of each batch that was seen before
    for at, batch in enumerate(batches):
        old[at] = sum(value in seen for value in batch) / len(batch)
        seen.update(batch)
    message = tr(
        "The data starts from the beginning before the epoch is over. A resumed run may not have "
        "restored its data loader."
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
        # An order that starts again a second time at the same place is an unshuffled epoch.
        if length >= 2 and (fresh or (resumed and not (len(after) and after.min() > 0.9))):
            count = sum(map(len, batches[at : at + length]))
            extent = Extent(steps[at], steps[at + length - 1], count, count)
            return _repetition(evidence, message, extent, fresh, chain(*batches[:length]))
        mixed = old[at : at + 10]
        if resumed and old[:at].mean() < 0.01 and len(mixed) >= 5:
            count = sum(map(len, batches[at : at + 10]))
            if 0.1 < mixed.mean() < 0.8 and np.mean((mixed > 0) & (mixed < 1)) > 0.6:
                last = steps[at + len(mixed) - 1]
                extent = Extent(steps[at], last, round(mixed.mean() * count), count)
                repeated = set(chain(*batches[:at])).intersection(chain(*batches[at:]))
                return _repetition(evidence, message, extent, False, repeated)
    return None


def _across_workers(evidence: Evidence, calls: pl.DataFrame) -> Detection | None:
    """Find new rows that return within a few batches far more often than within the next few."""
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
        # At the end of an epoch rows also return soon, but then no new ones follow.
        arrived = np.bincount(fresh["call"].to_numpy(), minlength=len(calls)).cumsum()
        ahead = arrived[2 * window :] - arrived[window:-window]
        goes_on = np.flatnonzero(ahead >= 0.1 * window * len(rows) / len(calls))
        fresh = fresh.filter(pl.col("call").is_in(goes_on.tolist()))
        if fresh["call"].n_unique() < 3:
            continue
        floor = min(0.04 + 3 * float(fresh["far"].to_numpy().mean()), 1)
        early = fresh["near"] & ~fresh["far"]
        extent = floor < 1 and find_extent(fresh["step"].to_numpy(), early.to_numpy(), floor, 6)
        if extent and not evidence.has_preference_pairs:
            message = tr(
                "Examples repeat within a few batches, before the epoch is over. Each worker of "
                "the data loader may be reading the whole dataset."
            )
            hashes = fresh["row_hashes"].filter(early)
            return _repetition(evidence, message, extent, extent.fraction > 0.9, hashes)
    return None


@check(
    "data-not-shuffled",
    tr("The data does not seem to be shuffled"),
    Fix(
        tr(
            "Unless the order is intended, pass shuffle=True to the DataLoader. For a streaming "
            "dataset, shuffle across all files, not only within a buffer."
        ),
        trainer=tr(
            "The trainer does not shuffle a streaming dataset. Unless the order is intended, "
            "shuffle it across all files, not only within a buffer."
        ),
    ),
)
def data_not_shuffled(evidence: Evidence) -> Detection | None:
    """The distribution of tokens changes at one step and the loss jumps with it, or the examples of
    a batch start with the same word, as in a sorted file. It is a note.

    Not reported for curricula or length buckets, which change the length more than the words.
    """
    evidence.require_training()
    steps = [list(rows) for _, rows in groupby(evidence.rows, lambda row: row.step)]
    require_steps(len(steps), 4)
    if evidence.has_preference_pairs:
        return None
    return _sorted_rows(evidence, steps) or _jump(evidence)


def _sorted_rows(evidence: Evidence, steps: list[list[Row]]) -> Detection | None:
    def first_word(row: Row) -> int | None:
        words = row.dialogue[0].words if row.turns and row.dialogue else ()
        return row.tokens[words[0]] if words else evidence.roles.first_word(row.text)

    sides = [[list(map(first_word, rows)) for rows in steps]]
    if evidence.task == "seq2seq":
        sides.append([[evidence.source_roles.first_word(r.source) for r in rows] for rows in steps])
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
        if clustered and (extent := find_extent(at, same, 0.1 + chance, 6)):
            message = tr(
                "Neighboring examples start with the same word far more often than by chance. The "
                "data seems to be read in the order of a sorted file."
            )
            return Detection(message, extent, "note", False, steps[0][0])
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
        # Compare each half of a step's rows with the other half, and with the other step.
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
                "The distribution of tokens changes suddenly, and the loss (NLL) jumps from "
                "{before:.1f} to {after:.1f}. The data seems to be read one file after another.",
                before=targets.nll[before].mean(),
                after=targets.nll[after].mean(),
            )
            count = len(set(targets.row[after].tolist()))
            extent = Extent(row.step, int(targets.step[after.stop - 1]), count, count)
            return Detection(message, extent, "note", False, row)
    return None
