"""Cross-entropy against a label mixed with a top-k list."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad


def soft_label_loss(
    logits: Tensor,
    labels: Tensor,
    topk_ids: Tensor,
    topk_logprobs: Tensor,
    *,
    shift: bool,
    weight: float = 0.5,
    temperature: float = 1.0,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    num_items_in_batch: int | Tensor | None = None,
) -> Tensor:
    """The mean cross-entropy of `logits` against `(1 - weight) * label + weight * list`.

    `logits` is (rows, positions, vocabulary) and `labels` is (rows, positions). The lists lie
    beside their labels, as (rows, positions, k), or end to end, as (targets, k). Each is made to
    sum to 1, after division by `temperature`. An entry of -inf is absent, and a target with no
    entry learns from its label alone.

    `shift` has no default, as the tensors do not tell it: pass `SoftLabels.shift`. It is True for
    a causal model, whose logits[t] predict labels[t + 1]. With `num_items_in_batch`, as `Trainer`
    gives it, the sum is divided by that instead.
    """
    if shift not in (True, False):
        raise TypeError(
            f"shift={shift!r}: pass True if logits[t] predict labels[t + 1], else False"
        )
    _check(logits, labels, topk_ids, topk_logprobs, weight, temperature, label_smoothing)
    labels, topk_ids, topk_logprobs = (
        t.to(logits.device) for t in (labels, topk_ids, topk_logprobs)
    )
    # Shift the targets, not the logits, which would be copied.
    if shift:
        labels = pad(labels[:, 1:], (0, 1), value=ignore_index)
    is_target = labels != ignore_index
    ids = _beside(topk_ids, is_target, shift)
    listed = _beside(topk_logprobs, is_target, shift).float()

    present = listed.isfinite() & (ids >= 0) & is_target[..., None]
    shares = (listed / temperature).masked_fill(~present, -torch.inf).softmax(-1)
    shares = weight * shares.masked_fill(~present, 0)
    # The label takes what its list does not: (rows, positions, 1 + k).
    shares = torch.cat([1 - shares.sum(-1, keepdim=True), shares], -1)
    labels = labels.masked_fill(~is_target, 0)[..., None]
    chosen = torch.cat([labels, ids.where(present, labels)], -1).long()

    logprobs = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    losses = -(shares * logprobs.gather(-1, chosen)).sum(-1)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * logprobs.mean(-1)
    count = is_target.sum().clamp(min=1) if num_items_in_batch is None else num_items_in_batch
    return losses.masked_fill(~is_target, 0).sum() / count


def _beside(lists: Tensor, is_target: Tensor, shift: bool) -> Tensor:
    """Each list at the position of the logits that predict its label."""
    if lists.ndim == 3:
        return lists.roll(-1, 1) if shift else lists
    if len(lists) != (targets := int(is_target.sum())):
        raise ValueError(f"there are {len(lists):,} lists for {targets:,} targets")
    placed = lists.new_zeros(*is_target.shape, lists.shape[1])
    return placed.index_put((is_target,), lists)


def _check(
    logits: Any,
    labels: Any,
    ids: Any,
    logprobs: Any,
    weight: float,
    temperature: float,
    smoothing: float,
) -> None:
    given = {"logits": logits, "labels": labels, "topk_ids": ids, "topk_logprobs": logprobs}
    for name, value in given.items():
        if not isinstance(value, Tensor):
            hint = "outputs.logits" if name == "logits" else "a batch of SoftLabelCollator"
            raise TypeError(f"{name} is a {type(value).__name__}: pass a tensor, from {hint}")
    shapes = ", ".join(f"{name} {tuple(value.shape)}" for name, value in given.items())
    if logits.ndim != 3 or logits.shape[:2] != labels.shape:
        raise ValueError(f"logits need a row and a position for each label, but there are {shapes}")
    if ids.shape != logprobs.shape or (ids.ndim != 2 and ids.shape[:-1] != labels.shape):
        raise ValueError(
            f"the lists do not fit the labels: {shapes}. SoftLabelCollator puts each list beside "
            "its label"
        )
    if not (0 <= weight <= 1 and 0 <= smoothing <= 1 and temperature > 0):
        raise ValueError("weight and label_smoothing lie from 0 to 1, and temperature above 0")
    # Reading ids on an accelerator would stall every step.
    if ids.is_cpu and ids.numel() and (highest := int(ids.max())) >= logits.shape[2]:
        raise ValueError(
            f"the lists hold id {highest:,}, and the model has {logits.shape[2]:,} logits: "
            "soft labels must come from a model with the same vocabulary"
        )
