"""Compute ranks, log-probabilities, top-k lists and entropy from logits, a chunk at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dumper.capture.host_batch import HostBatch
from dumper.capture.logits import LazyLogits
from dumper.capture.snapshot import Snapshot
from dumper.format import OUTPUT_COLUMNS

# Logits per chunk. On a CPU both buffers stay in cache; a GPU wants few kernel launches.
CPU_CHUNK = 1 << 21
DEVICE_CHUNK = 1 << 23
# Logits per call of a head, whose weights are read once for each call.
HEAD_CHUNK = 1 << 22
DEVICE_HEAD_CHUNK = 1 << 25
_BITS_PER_NAT = math.log2(math.e)
# exp2() below this is denormal, which is slow, and -inf would make 0 * inf in the entropy.
_FLOOR = -115.0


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
            _score_chunk(values, spare, wanted[chunk], k)
            for table, lines, wanted in _tables(logits, rows, positions, labels)
            for chunk, values, spare in _chunks(table, lines)
        ]
        sums = [torch.cat(column) for column in zip(*parts, strict=True)]
        names = (item.name for item in fields(Scores))
        columns = dict(zip(names, _finish(logits.shape[2], k, *sums), strict=True))
        return Scores(**Snapshot(columns).read())


def upload(device: torch.device | None, *arrays: np.ndarray) -> tuple[Tensor, ...]:
    """Integer arrays of one length, in a single copy, since each copy waits for the device."""
    return torch.from_numpy(np.stack(arrays).astype(np.int64)).to(device).unbind()


def head_rows(width: int, device: torch.device | None) -> int:
    """How many lines of logits to make at a time."""
    on_host = device is None or device.type == "cpu"
    return max(1, (HEAD_CHUNK if on_host else DEVICE_HEAD_CHUNK) // width // 32) * 32


def _tables(
    logits: Tensor | LazyLogits, rows: np.ndarray, positions: np.ndarray, labels: np.ndarray
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield `[m, V]` tables, the lines of each to score, and their labels."""
    width = logits.shape[2]
    if isinstance(logits, LazyLogits):
        size = head_rows(width, logits.device)
        at_rows, at_positions, *pair = upload(logits.device, rows, positions, *labels.T)
        parts = (part.split(size) for part in (at_rows, at_positions, torch.stack(pair, 1)))
        for *where, wanted in zip(*parts, strict=True):
            table = logits.compute(*where).detach()
            yield table, torch.arange(len(table), device=table.device), wanted.to(table.device)
        return
    # reshape() would copy a sliced or transposed tensor whole. Any [B, T, V] view is a subset
    # of the lines of a 2-D view whose line stride divides both of its leading strides.
    by_row, by_position, by_id = logits.stride()
    stride = math.gcd(by_row, by_position) or 1
    lines = (rows * by_row + positions * by_position) // stride
    table = logits.detach().as_strided((int(lines.max()) + 1, width), (stride, by_id))
    index, *pair = upload(table.device, lines, *labels.T)
    yield table, index, torch.stack(pair, 1)


def _chunks(table: Tensor, lines: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Copy a few lines at a time into a reused buffer, and yield it with a spare one."""
    budget = CPU_CHUNK if table.device.type == "cpu" else DEVICE_CHUNK
    # An even count shares out evenly between threads.
    size = min(len(lines), max(2, budget // table.shape[1] // 2 * 2))
    # float32 would make ties of distinct float64 logits.
    dtype = torch.promote_types(table.dtype, torch.float32)
    buffers = table.new_empty((2, size, table.shape[1]), dtype=dtype)
    for start in range(0, len(lines), size):
        chunk = slice(start, start + size)
        values, spare = buffers[:, : len(lines[chunk])]
        if table.dtype == dtype:
            torch.index_select(table, 0, lines[chunk], out=values)
        else:
            narrow = spare.view(-1).view(table.dtype)[: values.numel()].view_as(values)
            values.copy_(torch.index_select(table, 0, lines[chunk], out=narrow))
        yield chunk, values, spare


def _score_chunk(values: Tensor, spare: Tensor, labels: Tensor, k: int) -> tuple[Tensor, ...]:
    """The results that need a full row of logits. Sums are in bits, as exp2 is twice as fast."""
    # One more than k shows whether a tie reaches past the list.
    best, ids = _top(values, min(k + 1, values.shape[1]))
    picked = values.gather(1, labels)
    above, reached = _count(values, spare, best, picked[:, :1])
    bits = values.sub_(best[:, :1]).mul_(_BITS_PER_NAT)
    total = bits.sum(1)
    mass = torch.exp2(bits.clamp_(min=_FLOOR), out=spare).sum(1)
    return best, ids, picked, above, reached, total, mass, spare.mul_(bits).sum(1)


def _count(values: Tensor, spare: Tensor, best: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
    """How many logits are above the label's, and how many at least equal it."""
    above, reached = (best > label).sum(1), (best >= label).sum(1)
    # The list already holds everything above most labels. Only the rest are counted in full,
    # unless finding them would wait for a device.
    on_host = values.device.type == "cpu"
    deep: Any = (label[:, 0] <= best[:, -1]).nonzero()[:, 0] if on_host else values
    count = len(deep)
    if count == 0:
        return above, reached
    if 2 * count <= len(values):
        values = torch.index_select(values, 0, deep, out=spare[:count])
        spare = spare[count : 2 * count]
    else:
        deep = slice(None)
    # Comparing into floats is vectorised; summing bools is not. Exact up to 2**24 ids.
    above[deep] = torch.gt(values, label[deep], out=spare).sum(1).long()
    reached[deep] = torch.ge(values, label[deep], out=spare).sum(1).long()
    return above, reached


def _finish(width: int, k: int, *sums: Tensor) -> tuple[Tensor, ...]:
    """The fields of `Scores`."""
    best, ids, picked, above, reached, total, mass, weighted = sums
    peak, log_mass = best[:, :1], mass.log()
    valid = peak[:, 0] < math.inf  # NaN sorts first, and fails this too
    logprobs = (picked - peak - log_mass[:, None]).float()
    return (
        ((above + 1) * valid).int(),
        ((reached - above - 1) * valid).int(),
        logprobs[:, 0],
        logprobs[:, 1],
        (total / (width * _BITS_PER_NAT) - log_mass).float(),
        (log_mass - weighted / (mass * _BITS_PER_NAT)).float(),
        ids[:, :k].int(),
        (best[:, :k] - peak - log_mass[:, None]).float(),
    )


def _top(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`values.topk(k)`, for little more than one vectorised maximum.

    Fold each line into a grid. Its k largest values lie in the k columns with the largest
    maxima, or in the remainder that did not fit.
    """
    lines, width = values.shape
    columns = _grid_columns(width, k)
    if not columns:
        return values.topk(k)
    depth = width // columns
    folded = depth * columns
    chosen = values[:, :folded].view(lines, depth, columns).amax(1).topk(k, sorted=False).indices
    starts = torch.arange(0, folded, columns, device=values.device)
    remainder = torch.arange(folded, width, device=values.device).expand(lines, -1)
    ids = torch.cat([(chosen[:, :, None] + starts).flatten(1), remainder], 1)
    best, where = values.gather(1, ids).topk(k)
    return best, ids.gather(1, where)


@cache
def _grid_columns(width: int, k: int) -> int:
    """The whole number of vectors that leaves `topk` the fewest values to look at, or 0."""
    options = range(-(-k // 32) * 32, width // 4, 32)
    return min(options, key=lambda n: n + k * (width // n) + width % n, default=0)


_RAW_TARGETS = 8


@dataclass(frozen=True)
class Targets:
    """The scores of a batch's targets, and what is stored once for the whole batch."""

    rows: np.ndarray
    positions: np.ndarray  # in `labels`
    scores: Scores
    summary: dict[str, float | None]  # by column of the records table

    @property
    def nbytes(self) -> int:
        return self.scores.topk_ids.nbytes * 2 + len(self.rows) * 40


def check_labels(batch: HostBatch, length: int, width: int) -> None:
    """Raise if a label is not below `width`, the vocabulary size of the logits."""
    labels, counts = batch.aligned(batch.shift, length)
    outside = labels[counts & (labels >= width)]
    if len(outside):
        raise ValueError(
            f"the labels contain the id {int(outside[0])}, but the logits have only {width:,} "
            "entries. If you added tokens, call model.resize_token_embeddings(len(tokenizer))"
        )


def score_targets(
    batch: HostBatch, logits: Tensor | LazyLogits, kept_rows: int | None, top_k: int
) -> Targets:
    """Score the targets of the first `kept_rows` rows, and the NLL under the opposite shift."""
    _, length, width = logits.shape
    labels, counts = batch.aligned(batch.shift, length)
    others, other_counts = batch.aligned(not batch.shift, length)
    # The other alignment costs one more position for each span, which would double a masked LM's.
    other_counts &= (others < width) & (batch.spec.task != "masked")
    rows, positions = (counts | other_counts)[:kept_rows].nonzero()
    pairs = np.stack([labels * counts, others * other_counts], -1)[rows, positions]
    scores = score(logits, rows, positions, pairs, top_k)
    own, other = counts[rows, positions], other_counts[rows, positions]
    summary = {
        "nll": _negated_mean(scores.logprob[own]),
        "other_nll": _negated_mean(scores.other_logprob[other]),
        "uniform_nll": _negated_mean(scores.uniform_logprob[own]),
        **_raw_outputs(logits, rows[own], positions[own]),
    }
    scores = Scores(*(getattr(scores, item.name)[own] for item in fields(Scores)))
    return Targets(rows[own], positions[own] + batch.shift, scores, summary)


def _raw_outputs(
    logits: Tensor | LazyLogits, rows: np.ndarray, positions: np.ndarray
) -> dict[str, float]:
    """The range and sums of the outputs at a few targets, which show whether they are logits."""
    if isinstance(logits, LazyLogits) or not len(rows):
        return {}
    few = np.linspace(0, len(rows) - 1, min(len(rows), _RAW_TARGETS)).astype(int)
    raw = logits.detach()[upload(logits.device, rows[few], positions[few])].float()
    values = raw.min(), raw.max(), raw.sum(1).mean(), raw.logsumexp(1).mean()
    return dict(zip(OUTPUT_COLUMNS, torch.stack(values).tolist(), strict=True))


def _negated_mean(values: np.ndarray) -> float | None:
    return -float(values.mean(dtype=np.float64)) if len(values) else None
