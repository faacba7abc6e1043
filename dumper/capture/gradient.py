"""Read each position's true label and weight from the gradient of the real backward pass.

For cross-entropy the gradient at the logits is `weight * (softmax - one_hot(label))`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dumper.capture.host_batch import HostBatch
from dumper.capture.logits import LazyLogits
from dumper.capture.ranking import Targets, head_rows, upload
from dumper.capture.snapshot import Snapshot
from dumper.errors import Reporter

_POSITIONS = 2_048
_POSITIONS_BY_HEAD = 192  # each costs four products with the head's weight
_PARALLEL = 0.9  # the cosine at which a hidden state's gradient is taken to point at a label
_SURE = 1e-3  # a label that lacks less probability has too small a gradient to weigh
_NONE = -1

Table = Callable[[], list[dict[str, Any]]]


def watch_gradient(
    batch: HostBatch,
    logits: Tensor | LazyLogits,
    targets: Targets,
    kept_rows: int | None,
    done: Callable[[Table], None],
    reporter: Reporter,
) -> None:
    """Call `done` with a row of the gradients table, if a gradient ever arrives."""
    lazy = logits if isinstance(logits, LazyLogits) else None
    watched = logits.hidden if isinstance(logits, LazyLogits) else logits
    if watched is None or (node := watched.grad_fn) is None:
        return
    slot, shape = watched.output_nr, watched.shape
    # Accelerate hands out a copy of the logits that the loss was computed from: in float32 and,
    # with `device_map`, on the input's device.
    while node is not None and node.name() == "ToCopyBackward0":
        node, slot = node.next_functions[0]
    declared = _declared(batch, targets, shape[1], kept_rows, lazy is not None)
    index = upload(watched.device, declared["rows"], declared["positions"])

    def read(gradients: tuple[Tensor | None, ...]) -> None:
        gradient = gradients[slot]
        if gradient is None or gradient.shape != shape or hasattr(gradient, "to_local"):
            return
        with reporter.catching("gradient", "read the gradient of the loss"), torch.no_grad():
            where = [part.to(gradient.device) for part in index]
            found = _by_head(lazy, gradient, *where) if lazy else _by_logits(gradient, *where)
            done(partial(_row, declared, Snapshot(found)))

    if node is not None and len(index[0]):
        node.register_prehook(read)


def _declared(
    batch: HostBatch, targets: Targets, length: int, kept_rows: int | None, by_head: bool
) -> dict[str, Any]:
    """The positions to read, and what the batch says of them."""
    labels, counts = batch.aligned(batch.shift, length)
    others, other_counts = batch.aligned(not batch.shift, length)
    logprobs = np.full(labels.shape, np.nan, np.float32)
    logprobs[targets.rows, targets.positions - batch.shift] = targets.scores.logprob
    chosen = np.zeros(labels.shape, bool)[:kept_rows]
    # Evenly among the targets and among the rest, and each answer's end.
    own = counts[:kept_rows]
    ends = own & ~np.pad(own[:, 1:], ((0, 0), (0, 1)))
    room = _POSITIONS_BY_HEAD if by_head else _POSITIONS
    for part, most in ((own, room // 2), (~own, room // 4), (ends, room // 4)):
        places = np.flatnonzero(part)
        picks = np.linspace(0, len(places) - 1, min(most, len(places))).round().astype(int)
        chosen.flat[places[picks]] = True
    rows, positions = chosen.nonzero()
    return {
        "targets": int(counts.sum()),
        "rows": rows,
        "positions": positions,
        "declared_ids": np.where(counts, labels, _NONE)[rows, positions],
        "other_ids": np.where(other_counts, others, _NONE)[rows, positions],
        "declared_logprobs": logprobs[rows, positions],
    }


def _by_logits(gradient: Tensor, rows: Tensor, positions: Tensor) -> dict[str, Tensor]:
    size = head_rows(gradient.shape[2], gradient.device)
    chunks = zip(rows.split(size), positions.split(size), strict=True)
    lowest, ids = zip(*(gradient[chunk].min(1) for chunk in chunks), strict=True)
    return {"ids": torch.cat(ids), "pull": -torch.cat(lowest).float()}


def _by_head(
    logits: LazyLogits, gradient: Tensor, rows: Tensor, positions: Tensor
) -> dict[str, Tensor]:
    """At the hidden states it is `weight * (mean of the head's rows - the label's row)`."""
    head = logits.weight
    assert head is not None
    squares = torch.linalg.vector_norm(head, dim=1).float() ** 2
    ids, weights = [], []
    for chunk in zip(rows.split(32), positions.split(32), strict=True):
        pull = gradient[chunk].float().to(head.device)
        size = pull.norm(dim=1, keepdim=True)
        pull = pull / size.clamp(min=1e-30)
        mean = (logits.compute(*chunk).float().softmax(1).to(head) @ head).float()
        along = (pull * mean).sum(1, keepdim=True) - (pull.to(head) @ head.T).float()
        across = (mean.to(head) @ head.T).float()
        lengths = (
            (mean.square().sum(1, keepdim=True) - 2 * across + squares).clamp(min=1e-12).sqrt()
        )
        cosine, label = (along / lengths).max(1, keepdim=True)
        sure = cosine > _PARALLEL
        ids.append(label.where(sure, _NONE))
        weights.append((size / lengths.gather(1, label)).where(sure | (size == 0), torch.nan))
    return {"ids": torch.cat(ids)[:, 0], "weights": torch.cat(weights)[:, 0]}


def _row(declared: dict[str, Any], snapshot: Snapshot) -> list[dict[str, Any]]:
    found = snapshot.read()
    ids = found["ids"]
    if "pull" in found:
        rest = np.where(
            ids == declared["declared_ids"], -np.expm1(declared["declared_logprobs"]), 1
        )
        with np.errstate(all="ignore"):
            weights = np.where(rest > _SURE, np.maximum(found["pull"], 0) / rest, np.nan)
    else:
        weights = found["weights"]
    ids = np.where(weights == 0, _NONE, ids)
    # float16's mantissa is exact enough, and its zeroed bits compress.
    mantissa, exponent = np.frexp(weights)
    weights = np.ldexp(mantissa.astype(np.float16).astype(np.float32), exponent)
    logprobs = declared["declared_logprobs"].clip(-6e4).astype(np.float16).astype(np.float32)
    return [declared | {"trained_ids": ids, "weights": weights, "declared_logprobs": logprobs}]
