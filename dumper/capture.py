"""Logits to ranks, log-probabilities, top-k and entropy, a cache-sized chunk at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

# Logits per chunk. On a CPU both buffers stay in cache; a GPU wants few kernel launches.
CPU_CHUNK = 1 << 20
DEVICE_CHUNK = 1 << 24
# Logits per call of a head, whose weights are read once for each call.
HEAD_CHUNK = 1 << 22
# exp() below this is denormal, which is slow, and -inf would make 0 * inf in the entropy.
_FLOOR = -80.0


@dataclass(frozen=True)
class LazyLogits:
    """Logits that are never held whole: `compute(rows, positions)` gives `[n, V]` of them."""

    shape: tuple[int, int, int]
    compute: Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Scores:
    """An item per position, on the host. `rank` is 0 where the logits held NaN or +inf."""

    rank: np.ndarray
    ties: np.ndarray
    logprob: np.ndarray
    other_logprob: np.ndarray
    uniform_logprob: np.ndarray
    entropy: np.ndarray
    topk_ids: np.ndarray
    topk_logprobs: np.ndarray


def score(
    logits: Tensor | LazyLogits,
    rows: np.ndarray,
    positions: np.ndarray,
    labels: np.ndarray,
    top_k: int,
) -> Scores:
    """Score `logits[rows, positions]`. `labels` is `[n, 2]`: the label, and another to look up."""
    k = min(top_k, logits.shape[2])
    if len(rows) == 0:
        whole, real = np.empty(0, np.int32), np.empty(0, np.float32)
        return Scores(whole, whole, real, real, real, real, whole.reshape(0, k), real.reshape(0, k))
    with torch.no_grad():
        parts = [
            _score_table(table, index, torch.from_numpy(labels[part]).to(table.device), k)
            for table, index, part in _tables(logits, rows, positions)
        ]
        return Scores(*(torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True)))


def _tables(
    logits: Tensor | LazyLogits, rows: np.ndarray, positions: np.ndarray
) -> Iterator[tuple[Tensor, Tensor, slice]]:
    """Yield `[m, V]` tables, the lines of each to score, and which positions those are."""
    width = logits.shape[2]
    if isinstance(logits, LazyLogits):
        size = max(32, HEAD_CHUNK // width)
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            table = logits.compute(torch.from_numpy(rows[part]), torch.from_numpy(positions[part]))
            yield table.detach(), torch.arange(len(table), device=table.device), part
        return
    # reshape() would copy a sliced or transposed tensor whole. Any [B, T, V] view is a subset
    # of the lines of a 2-D view whose line stride divides both of its leading strides.
    by_row, by_position, by_id = logits.stride()
    stride = math.gcd(by_row, by_position) or 1
    lines = (rows * by_row + positions * by_position) // stride
    table = logits.detach().as_strided((int(lines.max()) + 1, width), (stride, by_id))
    yield table, torch.from_numpy(lines).to(table.device), slice(None)


class _Chunks:
    """Copies lines of a table, as float32, into a buffer that is reused."""

    def __init__(self, table: Tensor, lines: int) -> None:
        budget = CPU_CHUNK if table.device.type == "cpu" else DEVICE_CHUNK
        # An even count shares out evenly between threads.
        self.size = min(lines, max(2, budget // table.shape[1] // 2 * 2))
        self._table = table
        # float32 would make ties of distinct float64 logits.
        dtype = torch.promote_types(table.dtype, torch.float32)
        self._values, self._spare = table.new_empty((2, self.size, table.shape[1]), dtype=dtype)

    def over(self, index: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
        for start in range(0, len(index), self.size):
            lines = index[start : start + self.size]
            values, spare = self._values[: len(lines)], self._spare[: len(lines)]
            if self._table.dtype == values.dtype:
                torch.index_select(self._table, 0, lines, out=values)
            else:
                narrow = spare.view(-1).view(self._table.dtype)[: values.numel()].view_as(values)
                values.copy_(torch.index_select(self._table, 0, lines, out=narrow))
            yield slice(start, start + self.size), values, spare


def _score_table(table: Tensor, index: Tensor, labels: Tensor, k: int) -> tuple[Tensor, ...]:
    width = table.shape[1]
    chunks = _Chunks(table, len(index))
    parts = []
    for part, values, spare in chunks.over(index):  # values, spare: [n, V]
        # One more than k shows whether a tie reaches past the list.
        best, ids = _top(values, min(k + 1, width))
        picked = values.gather(1, labels[part])
        values.sub_(best[:, :1])
        total = values.sum(1)
        torch.exp(values.clamp_(min=_FLOOR), out=spare)
        mass = spare.sum(1)
        parts.append((best, ids, picked, total, mass, spare.mul_(values).sum(1)))
    best, ids, picked, total, mass, weighted = (torch.cat(c) for c in zip(*parts, strict=True))

    peak, label, log_mass = best[:, :1], picked[:, :1], mass.log()[:, None]
    valid = peak[:, 0] < math.inf  # NaN sorts first, and fails this too
    above, reached = (best > label).sum(1), (best >= label).sum(1)
    # The list already holds everything above most labels. Only the rest are counted in full.
    deep = (valid & (label[:, 0] <= best[:, -1])).nonzero()[:, 0]
    for part, values, spare in chunks.over(index[deep]):
        at = deep[part]
        # Comparing into floats is vectorised; summing bools is not. Exact up to 2**24 ids.
        above[at] = torch.gt(values, label[at], out=spare).sum(1).long()
        reached[at] = torch.ge(values, label[at], out=spare).sum(1).long()

    logprobs = (picked - peak - log_mass).float()
    return (
        ((above + 1) * valid).int(),
        ((reached - above - 1) * valid).int(),
        logprobs[:, 0],
        logprobs[:, 1],
        (total / width - log_mass[:, 0]).float(),
        (log_mass[:, 0] - weighted / mass).float(),
        ids[:, :k].int(),
        (best[:, :k] - peak - log_mass).float(),
    )


def _top(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`values.topk(k)`, for the price of one vectorised maximum.

    Fold each line into a grid. Its k largest values lie in the k columns with the largest
    maxima, or in the remainder that did not fit.
    """
    lines, width = values.shape
    columns = math.isqrt(width * k) // 64 * 64
    if columns < 2 * k or width < 8 * columns:
        return values.topk(k)
    depth = width // columns
    folded = depth * columns
    chosen = values[:, :folded].view(lines, depth, columns).amax(1).topk(k, sorted=False).indices
    starts = torch.arange(0, folded, columns, device=values.device)
    remainder = torch.arange(folded, width, device=values.device).expand(lines, -1)
    ids = torch.cat([(chosen[:, :, None] + starts).flatten(1), remainder], 1)
    best, where = values.gather(1, ids).topk(k)
    return best, ids.gather(1, where)
