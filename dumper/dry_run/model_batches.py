"""Choose the rows that a dry run passes to the model: few and short enough to be quick."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dumper.capture.batch import read_batch
from dumper.capture.host_batch import HostBatch, LabelSpec
from dumper.capture.snapshot import Snapshot
from dumper.dry_run.batches import LoadedBatch

# Tokens times parameters. The audit passes over those tokens nearly twenty times.
_CPU_WORK = 8e9
_TOKENS = (60, 4_096)
_MAX_BATCHES = 4
# What flash attention is told of a pack. It can work them out from the positions.
_PACK_KEYS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")


@dataclass(frozen=True)
class _Example:
    row: int
    columns: np.ndarray  # without its padding
    first_target: int | None  # an index into `columns`
    size: int  # with its source


def token_budget(model: nn.Module) -> int:
    """How many tokens the model can be run on in a few seconds."""
    weights, (least, most) = list(model.parameters()), _TOKENS
    if not weights[0].is_cpu:
        return most
    return int(min(max(_CPU_WORK / sum(weight.numel() for weight in weights), least), most))


def whole_batches(batches: list[LoadedBatch], budget: int) -> list[LoadedBatch]:
    """The first few batches that fit in the budget of tokens."""
    sizes = accumulate(batch.labels.numel() for batch in batches[:_MAX_BATCHES])
    return [batch for batch, size in zip(batches, sizes, strict=False) if size <= budget]


def shortened(batches: list[LoadedBatch], spec: LabelSpec, budget: int) -> LoadedBatch:
    """The two shortest examples that are in the same batch, cut to the budget of tokens."""
    pairs = ((batch, _shortest_pair(batch, spec)) for batch in batches)
    batch, pair = min(pairs, key=lambda item: _cost(item[1]))
    rows = sorted({example.row for example in pair})
    # Two rows each keep the other's columns too.
    length = budget // len(pair) * 3 // (2 + len(rows))
    return _take_columns(_take_rows(batch, rows), pair, spec, length)


def _cost(examples: list[_Example]) -> tuple[int, int]:
    with_target = sum(example.first_target is not None for example in examples)
    return -with_target, max(example.size for example in examples)


def _shortest_pair(batch: LoadedBatch, spec: LabelSpec) -> list[_Example]:
    """Two rows, or two neighbours in a pack, so that the audit can compare the two."""
    rows = HostBatch(Snapshot(read_batch(batch.arguments, spec.task)).read(), spec)
    width = batch.labels.shape[1]
    sides = [real for _, real in rows.sides()]
    targets = rows.supervised[:, :width]
    used = targets | (rows.arrays.get("attention_mask", sides[-1]) if len(sides) == 1 else False)
    numbers, offsets = rows.examples()
    examples = []
    for row, start, end in zip(numbers, offsets, [*offsets[1:], 0], strict=True):
        columns = start + np.flatnonzero(used[row, start : end or width])
        with_target = np.flatnonzero(targets[row, columns])
        size = len(columns) + sum(int(side[row].sum()) for side in sides[:-1])
        examples.append(
            _Example(int(row), columns, int(with_target[0]) if len(with_target) else None, size)
        )
    neighbours = [[a, b] for a, b in pairwise(examples) if a.row == b.row]
    return min(neighbours, key=_cost, default=sorted(examples, key=lambda e: _cost([e]))[:2])


def _take_rows(batch: LoadedBatch, rows: list[int]) -> LoadedBatch:
    size = len(batch.labels)

    def take(value: Any) -> Any:
        if isinstance(value, list) and len(value) == size:
            return [value[row] for row in rows]
        has_rows = isinstance(value, Tensor) and value.shape[:1] == (size,)
        return value[rows] if has_rows else value

    ids = take(batch.ids) if batch.ids and len(batch.ids) == size else None
    return LoadedBatch({key: take(value) for key, value in batch.arguments.items()}, ids)


def _take_columns(
    batch: LoadedBatch, examples: list[_Example], spec: LabelSpec, budget: int
) -> LoadedBatch:
    """Without the padding that the examples share, and without the middle of long ones."""
    given, width = batch.arguments, batch.labels.shape[1]
    tensors = {key: value for key, value in given.items() if isinstance(value, Tensor)}
    has_media = any(value.ndim > 2 and value.shape[-1] != width for value in tensors.values())
    if spec.task == "seq2seq" or has_media:  # an image needs all of its tokens
        return batch
    kept = np.unique(np.concatenate([_ends(example, budget) for example in examples]))
    if not len(kept):
        return batch
    columns = torch.from_numpy(kept).to(batch.labels.device)
    cut = {key: value for key, value in given.items() if key not in _PACK_KEYS}
    for key in cut.keys() & tensors.keys():
        for axis in range(1, cut[key].ndim):
            if cut[key].shape[axis] == width:
                cut[key] = cut[key].index_select(axis, columns)
    if (positions := given.get("position_ids")) is not None:
        # A gap in the positions would read as the start of another example.
        dropped = torch.ones_like(positions).index_fill(-1, columns, 0).cumsum(-1)
        before = dropped.masked_fill(positions != 0, 0).cummax(-1).values
        cut["position_ids"] = (positions - dropped + before)[..., columns].clamp(min=0)
    return LoadedBatch(cut, batch.ids if len(examples) == len(batch.labels) else None)


def _ends(example: _Example, budget: int) -> np.ndarray:
    """All its columns, or those of its start, the start of its answer, and its end."""
    columns, part = example.columns, budget // 5
    if len(columns) <= budget:
        return columns
    first = example.first_target or 0
    start = max(first - part, part)
    return np.concatenate([columns[:part], columns[start : start + 3 * part], columns[-part:]])
