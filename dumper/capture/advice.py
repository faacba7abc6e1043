"""Warnings about a batch that can be recorded, but probably not as its caller means it."""

import numpy as np

from dumper.capture.names import Names
from dumper.capture.rows import Rows
from dumper.errors import Reporter
from dumper.format import CLASS_TASKS


def on_layout(reporter: Reporter, rows: Rows, takes_ids: bool, own_rows: bool) -> None:
    """Without `own_rows`, several rows have one prompt and may be padded on both sides."""
    if "input_ids" not in rows.arrays and takes_ids:
        message = "the batch has no 'input_ids', so reports cannot show what the model was fed"
        reporter.warn("inputs", message)
    if own_rows and rows.layout.task not in CLASS_TASKS and looks_time_major(*rows.sides()[-1]):
        message = "the batch looks time-major: pass batch-first tensors, by transpose(0, 1)"
        reporter.warn("layout", message)


def on_packed_names(
    reporter: Reporter, rows: Rows, ids: Names | None, groups: Names | None
) -> None:
    if "position_ids" not in rows.arrays:
        return
    given = {"example_ids": (ids, "ids are hashes"), "groups": (groups, "they have no group")}
    for argument, (names, outcome) in given.items():
        if names is None:
            continue
        count, examples = len(names.read()), len(rows.examples()[0])
        if count not in (len(rows.labels), examples):
            message = f"{argument} has {count} items, but position_ids mark {examples} examples"
            reporter.warn(argument, f"{message}, so {outcome}: pass one for each example")


def looks_time_major(ids: np.ndarray, real: np.ndarray) -> bool:
    """Whether padding runs down the columns, or one start token fills the first row."""
    if min(ids.shape) < 3:
        return False

    def broken(mask: np.ndarray) -> bool:
        return bool((np.diff(mask.astype(np.int8), axis=1, prepend=0) == 1).sum(1).max() > 1)

    if real[0].all() and broken(real) and not broken(real.T):
        return True
    return bool(real[0].all() and (ids[0] == ids[0, 0]).all() and (ids[1:] != ids[0, 0]).all())
