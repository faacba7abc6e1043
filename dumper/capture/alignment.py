"""Find which labels the loss scores: whether it shifts them, and which label it ignores.

The loss's value usually shows this, because it equals the NLL of exactly one alignment. A loss with
an added term equals none, and in half precision it can equal several. Then its gradient at the
logits decides.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import Node

from dumper.capture.host_batch import IGNORE_INDEX, HostBatch, LabelSpec
from dumper.capture.logits import LazyLogits, MissingLogits
from dumper.capture.ranking import score
from dumper.capture.snapshot import Snapshot, local_shard
from dumper.errors import Reporter
from dumper.format import TASKS

_FLOAT32_TOLERANCE = 2e-6  # relative
_SMOOTHING = (0, 0.05, 0.1, 0.15, 0.2)
# A token that is repeated at the end of a row looks like padding, so one try is not enough.
_PADDING_TRIES = 3


class Alignment:
    """Holds a run's `LabelSpec`: the expected one until `measure`, then the one its loss uses."""

    def __init__(self, expected: LabelSpec, given_shift: bool | None, reporter: Reporter) -> None:
        self.spec = expected
        self.is_measured = False
        self._given_shift, self._reporter = given_shift, reporter
        self._tried_padding: set[int | None] = {None}
        self._ignored_padding: int | None = None
        self._masks_padding = False  # whether the loss is multiplied by the attention mask

    def measure(
        self,
        tensors: dict[str, Tensor],
        logits: Tensor | LazyLogits,
        loss: Tensor | float | None,
        is_model_loss: bool,
        divisors: Sequence[float] = (),
    ) -> None:
        """Take the shift and the ignored label from the first batch.

        Args:
            tensors: The batch.
            logits: Its logits.
            loss: Its loss, with the graph if there still is one.
            is_model_loss: Whether a transformers model computed the loss. That loss shifts as the
                model's class does, whatever the labels are.
            divisors: What a trainer may have divided the summed loss by, besides the usual counts.
        """
        self.is_measured = True
        rows = HostBatch(Snapshot(tensors).read(), self.spec)
        if self.spec.ignore_index == IGNORE_INDEX and (lowest := rows.labels.min(initial=0)) < 0:
            rows = rows.under(replace(rows.spec, ignore_index=int(lowest)))
        if (
            self._given_shift is None
            and not is_model_loss
            and not isinstance(logits, MissingLogits)
        ):
            rows = rows.under(_with_shift_of_inputs(rows))
        self.spec = self._spec_of_loss(rows, logits, loss, divisors)
        if self._given_shift not in (None, self.spec.shift):
            self._reporter.warn(
                "shift",
                f"shift={self._given_shift} was passed, but the loss is computed with "
                f"shift={self.spec.shift}. The recorded ranks follow the loss. Run `analyze check` "
                "to see whether the loss is correct",
            )

    def finds_ignored_padding(
        self, rows: HostBatch, logits: Tensor | LazyLogits, loss: Tensor | float | None
    ) -> bool:
        """Whether this later batch is the first to show padding that the loss ignores."""
        tried = self._tried_padding
        if self._ignores_padding or len(tried) > _PADDING_TRIES or _padding_label(rows) in tried:
            return False
        self._spec_of_loss(rows, logits, loss)
        return self._ignores_padding

    @property
    def _ignores_padding(self) -> bool:
        return self._masks_padding or self._ignored_padding is not None

    def without_padding(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """The batch, with -100 in place of the padding that the loss was found to ignore.

        The header cannot be relied on to name that label: it is written at the first batch, which
        may have padding in one process and none in another.
        """
        mask, labels = tensors.get("attention_mask"), tensors.get("labels")
        if self._masks_padding and mask is not None and labels is not None:
            padding = mask.to(labels.device, non_blocking=labels.is_cuda) == 0
            return tensors | {"labels": labels.long().masked_fill(padding, IGNORE_INDEX)}
        if self._ignored_padding is None:
            return tensors
        key = "shift_labels" if "shift_labels" in tensors else "labels"
        labels = tensors[key].long()
        return tensors | {key: labels.masked_fill(labels == self._ignored_padding, IGNORE_INDEX)}

    def _spec_of_loss(
        self,
        rows: HostBatch,
        logits: Tensor | LazyLogits,
        loss: Tensor | float | None,
        divisors: Sequence[float] = (),
    ) -> LabelSpec:
        if loss is None or isinstance(logits, MissingLogits):
            return rows.spec
        self._tried_padding.add(_padding_label(rows))
        found = rows
        with self._reporter.catching("alignment", "compare the loss with the logits"):
            found = _find_candidate(rows, logits, loss, divisors) or found
        self._masks_padding = "loss_mask" in found.arrays and "loss_mask" not in rows.arrays
        if 0 <= found.spec.ignore_index != self.spec.ignore_index:
            self._ignored_padding = found.spec.ignore_index
        return found.spec


def _with_shift_of_inputs(rows: HostBatch) -> LabelSpec:
    """The spec under which the labels are the next tokens of the inputs, if there is one."""
    spec = rows.spec
    inputs = rows.arrays.get("decoder_input_ids" if spec.task == "seq2seq" else "input_ids")
    if spec.task not in ("causal", "seq2seq") or inputs is None or rows.moved:
        return spec
    following = inputs[:, 1:]
    matches = {}
    for shift in (False, True):
        labels, counts = rows.aligned(shift, following.shape[1])
        counts &= following != inputs[:, :-1]  # a run of padding matches under any shift
        matches[shift] = counts.any() and (labels == following)[counts].mean() > 0.75
    return spec if matches[False] == matches[True] else replace(spec, shift=bool(matches[True]))


def _padding_label(rows: HostBatch) -> int | None:
    """The token id that pads the labels, which the loss may or may not ignore."""
    labels, pad = rows.labels, rows.spec.pad
    if pad is not None and (labels == pad).any():
        return pad
    if labels.shape[1] < 2:
        return None
    repeated = labels[(labels[:, -1] == labels[:, -2]) & (labels[:, -1] >= 0), -1]
    return int(np.bincount(repeated).argmax()) if len(repeated) else None


def _find_candidate(
    rows: HostBatch, logits: Tensor | LazyLogits, loss: Tensor | float, divisors: Sequence[float]
) -> HostBatch | None:
    """The batch as the loss reads it, or None if that is unclear. `rows` wins a tie."""
    candidates = _candidates(rows, logits.shape[2])
    if len(candidates) == 1:
        return candidates[0]
    value = float(local_shard(loss) if isinstance(loss, Tensor) else loss)
    if not math.isfinite(value) or value <= 0:
        return None
    logprobs, uniform = _label_logprobs(rows, logits)
    errors = []
    for candidate in candidates:
        counts = candidate.aligned(candidate.shift, logits.shape[1])[1]
        nll = -logprobs[int(candidate.shift)][counts].sum()
        errors.append(_error(value, nll, -uniform[counts].sum(), counts, divisors))
    tolerance, best = _tolerance(value), int(np.argmin(errors))
    if errors[0] <= tolerance < min(errors[1:]):
        return candidates[0]
    trained = _trained_labels(loss, logits)
    if trained is not None and (found := _by_gradient(candidates, trained, logprobs)):
        return found
    if errors[best] > tolerance:
        return None
    return candidates[best if errors[0] > 3 * tolerance else 0]


def _candidates(rows: HostBatch, width: int) -> list[HostBatch]:
    """The batch under each spec that gives it other targets, with the expected spec first."""
    spec, lowest = rows.spec, int(rows.labels.min(initial=0))
    shifts = [spec.shift]
    if spec.task in TASKS and not rows.moved:
        shifts.append(not spec.shift)
    ignored = [spec.ignore_index]
    if spec.ignore_index >= 0 and (rows.labels == spec.ignore_index).any():
        ignored.append(lowest if lowest < 0 else IGNORE_INDEX)
    if (padding := _padding_label(rows)) not in (None, spec.ignore_index):
        ignored.append(padding)
    found = [
        rows.under(replace(spec, shift=shift, ignore_index=label))
        for shift in shifts
        for label in ignored
    ]
    if _pads_with_a_real_token(rows, padding):
        found += [rows.under(replace(spec, shift=shift)).attended_only() for shift in shifts]
    return [item for item in found if not (item.labels[item.supervised] >= width).any()] or [rows]


def _pads_with_a_real_token(rows: HostBatch, padding: int | None) -> bool:
    """Whether only the attention mask tells the padding from a label, such as the end token."""
    mask = rows.arrays.get("attention_mask")
    if rows.spec.task != "causal" or rows.moved or "loss_mask" in rows.arrays:
        return False
    if mask is None or mask.shape != rows.labels.shape:
        return False
    is_pad = rows.supervised & (rows.labels == padding)
    return bool((is_pad & mask)[:, 1:].any() and (is_pad & ~mask)[:, 1:].any())


def _label_logprobs(rows: HostBatch, logits: Tensor | LazyLogits) -> tuple[np.ndarray, np.ndarray]:
    """At each position: `[2, B, T]` for its label without and with a shift, and the mean of all."""
    size, length, width = logits.shape
    everything = rows.under(replace(rows.spec, ignore_index=IGNORE_INDEX))
    labels, counts = np.stack([everything.aligned(shift, length) for shift in (False, True)], 1)
    where = counts.any(0).nonzero()
    scores = score(
        logits, where[0], where[1], labels.clip(0, width - 1)[:, where[0], where[1]].T, 1
    )
    found = np.zeros((3, size, length))
    found[:, where[0], where[1]] = scores.logprob, scores.other_logprob, scores.uniform_logprob
    return found[:2], found[2]


def _error(
    loss: float, nll: float, uniform_nll: float, counts: np.ndarray, divisors: Sequence[float]
) -> float:
    """The relative distance of the loss from the nearest usual loss with these summed NLLs."""
    targets, (size, length) = int(counts.sum()), counts.shape
    if not targets or not math.isfinite(nll):
        return math.inf
    # A mean may be divided again for gradient accumulation.
    micro_batches = max(round(nll / targets / loss), 1)
    usual = (targets * micro_batches, 1, size, size * length, size * max(length - 1, 1), *divisors)
    sums = [nll + smoothing * (uniform_nll - nll) if smoothing else nll for smoothing in _SMOOTHING]
    return min(abs(total / divisor / loss - 1) for total in sums for divisor in usual)


def _tolerance(loss: float) -> float:
    """A loss that half precision holds exactly was computed in it, whatever its type is now."""
    for dtype in (torch.bfloat16, torch.float16):
        if float(torch.tensor(loss, dtype=dtype, device="cpu")) == loss:
            return torch.finfo(dtype).eps
    return _FLOAT32_TOLERANCE


def _trained_labels(loss: Tensor | float, logits: Tensor | LazyLogits) -> np.ndarray | None:
    """At each position, the token whose logit the loss raises most, or -1 if it raises none.

    This differentiates the loss alone, not the model, and leaves every `.grad` as it is.
    """
    if not (isinstance(loss, Tensor) and isinstance(logits, Tensor)):
        return None
    try:
        if not _is_plain(loss, logits):
            return None
        (gradient,) = torch.autograd.grad(loss, logits, retain_graph=True, allow_unused=True)
    except RuntimeError:  # backward() has freed the graph, or there is too little memory
        return None
    if gradient is None:
        return None
    lowest, ids = gradient.min(-1)
    return Snapshot({"ids": ids.where(lowest < 0, -1)}).read()["ids"]


def _is_plain(loss: Tensor, logits: Tensor) -> bool:
    """Whether only torch's own operators lead from the logits to the loss.

    A fused or compiled loss may change its buffers when it is differentiated, offloaded activations
    may be fetched only once, and the hook that FSDP puts on a model's outputs starts a collective.
    """
    if loss.grad_fn is None or not logits.requires_grad or logits._backward_hooks:
        return False
    first = -1 if logits.grad_fn is None else logits.grad_fn._sequence_nr()
    nodes, seen = [loss.grad_fn], set()
    while nodes:
        node = nodes.pop()
        if node in seen or node._sequence_nr() <= first:
            continue
        if isinstance(node, BackwardCFunction) or _has_saved_tensor_hooks(node):
            return False
        seen.add(node)
        nodes += [parent for parent, _ in node.next_functions if parent is not None]
    return not logits.retains_grad


def _has_saved_tensor_hooks(node: Node) -> bool:
    found = (getattr(node, name) for name in dir(node) if name.startswith("_raw_saved_"))
    saved = (item for one in found for item in (one if isinstance(one, tuple) else (one,)))
    # An older torch does not say, so assume that there is a hook.
    return any(getattr(item, "unpack_hook", True) is not None for item in saved if item is not None)


def _by_gradient(
    candidates: list[HostBatch], trained: np.ndarray, logprobs: np.ndarray
) -> HostBatch | None:
    """The one candidate whose targets are the tokens that the gradient raises."""
    mistakes = []
    for candidate in candidates:
        labels, counts = candidate.aligned(candidate.shift, trained.shape[1])
        # A label that the model is already sure of may have no gradient to speak of.
        unsure = logprobs[int(candidate.shift)] < math.log(0.5)
        missed = counts & unsure & (trained != labels)
        mistakes.append(int(missed.sum() + (~counts & (trained >= 0) & (trained == labels)).sum()))
    best = int(np.argmin(mistakes))
    is_clear = mistakes.count(mistakes[best]) == 1 and 2 * mistakes[best] < (trained >= 0).sum()
    return candidates[best] if is_clear else None
