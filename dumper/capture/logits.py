"""Find the logits in a model's output, and match their positions to those of the labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from dumper.capture.host_batch import LabelSpec
from dumper.errors import CannotCapture
from dumper.format import MAX_VOCABULARY


@dataclass(frozen=True)
class LazyLogits:
    """Logits that are computed on demand: `compute(rows, positions)` returns `[n, vocabulary]`."""

    shape: tuple[int, int, int]
    compute: Callable[[Tensor, Tensor], Tensor]
    # Where a linear head makes them: its input, still in the graph, and its `[V, hidden]` weight.
    hidden: Tensor | None = None
    weight: Tensor | None = None
    # Where `compute` wants its indices. From anywhere else, each call would wait for a copy.
    device: torch.device | None = None


Batch = dict[str, Any]
Logits = Tensor | LazyLogits

_LABELS = ("labels", "shift_labels")


def logits_of(output: Any) -> Tensor | None:
    """The logits in a model's output. Fused losses leave None or a placeholder there."""
    if isinstance(output, Mapping):
        found = [output.get("logits")]
    elif isinstance(output, tuple | list) and not hasattr(output, "logits"):
        # A loss may come first, also one for each token.
        found = [item for item in output[:2] if getattr(item, "ndim", 0) == 3] + list(output)
    else:
        found = [getattr(output, "logits", output)]
    return next((item for item in found if isinstance(item, Tensor) and item.ndim > 1), None)


def loss_of(output: Any) -> Any:
    """The loss in a model's output, or None."""
    if isinstance(output, Mapping):
        return output.get("loss")
    if isinstance(output, tuple | list) and not hasattr(output, "logits"):
        # transformers puts the loss first, and nanoGPT second.
        tensors = [item for item in output if isinstance(item, Tensor)][: 1 + (len(output) == 2)]
        return next((item for item in tensors if item.ndim == 0), None)
    return getattr(output, "loss", None)


def match_positions(
    batch: Batch, logits: Logits, spec: LabelSpec, virtual: int, pad_id: int
) -> tuple[Batch, Logits]:
    """Give the batch and the logits the same length.

    They differ with `logits_to_keep`, and with prompt tuning, which adds `virtual` tokens.
    """
    shift, ignore_index = spec.shift, spec.ignore_index
    keep = batch.get("logits_to_keep", 0)
    if isinstance(keep, Tensor) or keep:
        return _spread(batch, logits, keep, shift, ignore_index)
    labels = batch.get("labels")
    if not virtual or labels is None or logits.shape[1] != labels.shape[1] + virtual:
        return batch, logits
    if shift:
        # The prompt's last token predicts the first label, so it stays, as a column of padding.
        batch, virtual = _with_leading_padding(batch, ignore_index, pad_id), virtual - 1
    if isinstance(logits, Tensor):
        return batch, logits[:, virtual:]
    size, length, width = logits.shape
    compute = logits.compute
    return batch, LazyLogits(
        (size, length - virtual, width),
        lambda rows, positions: compute(rows, positions + virtual),
        device=logits.device,
    )


def _with_leading_padding(batch: Batch, ignore_index: int, pad_id: int) -> Batch:
    fill = {"input_ids": pad_id, "attention_mask": 0, "labels": ignore_index, "loss_mask": 0}
    batch = {"attention_mask": torch.ones_like(batch["labels"]), **batch}
    return {key: pad(batch[key], (1, 0), value=fill[key]) for key in fill if key in batch}


def _spread(
    batch: Batch, logits: Logits, keep: int | Tensor, shift: bool, ignore_index: int
) -> tuple[Batch, Logits]:
    """Put the logits of `logits_to_keep` back at their positions. Only those are targets."""
    inputs = batch["input_ids"] if "input_ids" in batch else batch["inputs_embeds"]
    size, length = inputs.shape[:2]
    slots = _slots(keep, size, length, inputs.device)  # [B, T]: an index into the kept, or -1
    kept = slots >= 0
    batch = dict(batch)
    is_cut = "shift_labels" not in batch and batch["labels"].shape != slots.shape
    if is_cut and shift and isinstance(keep, Tensor):
        batch["shift_labels"] = _place_cut_labels(batch, slots, ignore_index)
        del batch["labels"]
    for key in (*_LABELS, "loss_mask"):
        if key not in batch or batch[key].shape == slots.shape:
            continue
        fill = ignore_index if key in _LABELS else 0
        batch[key] = batch[key].flatten()[slots.clamp(min=0)].masked_fill(~kept, fill)
    scored = pad(kept[:, :-1], (1, 0)) if shift and "shift_labels" not in batch else kept
    if "shift_labels" in batch:
        batch["shift_labels"] = batch["shift_labels"].masked_fill(~scored, ignore_index)
    else:
        batch["loss_mask"] = scored & batch["loss_mask"].bool() if "loss_mask" in batch else scored
    if isinstance(logits, LazyLogits):
        return batch, logits  # hidden states are never cut
    reader = _reader(logits.detach(), slots)
    return batch, LazyLogits((size, length, logits.shape[-1]), reader, device=slots.device)


def _place_cut_labels(batch: Batch, slots: Tensor, ignore_index: int) -> Tensor:
    """Each position's next label, where the labels were cut to a tensor of kept positions.

    ms-swift leaves the shift to the loss, and others make it first. The inputs show which.
    """
    labels, kept = batch["labels"], slots >= 0
    if "input_ids" in batch and labels.numel() == int(slots.max()) + 1:
        following = pad(batch["input_ids"][:, 1:], (0, 1), value=ignore_index)
        for cut in (pad(labels[..., 1:], (0, 1), value=ignore_index), labels):
            placed = cut.flatten()[slots.clamp(min=0)].masked_fill(~kept, ignore_index)
            if ((placed == following) | (placed == ignore_index)).all():
                return placed
    raise CannotCapture(
        "the labels were sliced to a tensor of logits_to_keep and do not match input_ids at those "
        "positions, so their positions are unknown. Put unsliced labels or shift_labels in the "
        "batch"
    )


def _slots(keep: int | Tensor, size: int, length: int, device: torch.device) -> Tensor:
    slots = torch.full((size, length), -1, device=device)
    if not isinstance(keep, Tensor):
        keep = torch.arange(max(length - keep, 0), length, device=device)
    keep = keep.to(device)
    if keep.dtype == torch.bool:
        mask = keep.expand(size, length)
        return torch.where(mask, mask.flatten().cumsum(0).view(size, length) - 1, slots)
    places = keep.expand(size, -1).long() % length
    return slots.scatter(1, places, torch.arange(places.numel(), device=device).view(size, -1))


def _reader(logits: Tensor, slots: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    def read(rows: Tensor, positions: Tensor) -> Tensor:
        slot = slots[rows, positions].to(logits.device)
        index = slot.clamp(min=0)
        if logits.ndim == 2:
            chunk = logits[index]
        else:
            chunk = logits[index // logits.shape[1], index % logits.shape[1]]
        return chunk.masked_fill_(slot[:, None] < 0, torch.nan)

    return read


OVERWRITTEN = (
    "batches are recorded without ranks, because the loss writes its gradients over the logits, "
    "as Liger's cross_entropy=True does. Turn that option off to record ranks"
)
_POSITIONS = 16


class MissingLogits(LazyLogits):
    """A placeholder for a batch that is recorded without ranks. `why` is a warning to give."""

    def __init__(self, shape: Sequence[int], why: str | None = None) -> None:
        super().__init__((shape[0], shape[1], MAX_VOCABULARY), _refuse)
        self.why = why


def _refuse(rows: Tensor, positions: Tensor) -> Tensor:
    raise CannotCapture("this batch has no logits")


def holds_gradients(logits: Tensor) -> bool:
    """Whether a fused cross-entropy has overwritten these logits with their gradients.

    A kernel's write does not change the tensor's version, so the values have to show it. A softmax
    minus its one-hot label sums to 0, and its absolute values sum to at most 2. Positions without
    a target are skipped.
    """
    logits = logits.detach()
    column = logits[..., 0].abs()
    column = column.masked_fill(column == 0, torch.inf).flatten()
    smallest = column.topk(min(_POSITIONS, len(column)), largest=False).indices
    rows = logits[torch.unravel_index(smallest, logits.shape[:-1])].float()
    size = rows.abs().sum(-1)
    alike = (size > 0) & (size < 2.1) & (rows.sum(-1).abs() < size / 100)
    # Centred logits near 0 sum alike, but no one entry outweighs the others of its sign.
    alike &= rows.amin(-1) < -size / 3
    return bool(2 * alike.sum() > (size > 0).sum()) and logits.shape[-1] > 4
