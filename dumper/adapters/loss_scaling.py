"""Undo a trainer's scaling of the loss, by comparing the loss with the NLL of the labels."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dumper.capture.batch import check_logits, labels_of, read_batch
from dumper.capture.host_batch import HostBatch, LabelSpec
from dumper.capture.logits import Batch, Logits
from dumper.capture.ranking import check_labels, score_targets
from dumper.capture.snapshot import Snapshot
from dumper.errors import Reporter

# A correctly scaled loss equals the NLL up to rounding. Being the closest is not enough.
_SAME = 1e-4
# A head run in half precision rounds differently in another kernel.
_HEAD_TOLERANCE = 0.02
_MAX_BATCHES = 3


@dataclass(frozen=True)
class TrainerLoss:
    """A loss, and the factors that may turn it into a mean. The trainer expects the first."""

    value: Tensor
    factors: tuple[Tensor | float, ...] = (1.0,)

    def mean(self, index: int) -> Tensor:
        """The loss times one of the factors."""
        return self.value.detach().float().mean() * self.factors[index % len(self.factors)]


class LossScaling:
    """Finds, on the first recorded batches, which of a loss's factors gives its mean."""

    def __init__(self, reporter: Reporter) -> None:
        self.factor_index = 0
        self._reporter = reporter
        self._batches_left = _MAX_BATCHES

    def measure(
        self, batch: Batch, spec: LabelSpec, logits: Logits, loss: TrainerLoss, output: Any
    ) -> None:
        """Update `factor_index` from a batch, and warn if a fused head gives another NLL."""
        if not self._batches_left:
            return
        self._batches_left -= 1
        tensors = read_batch(batch, spec.task)
        check_logits(logits, labels_of(tensors))
        rows = HostBatch(Snapshot(tensors).read(), spec)
        check_labels(rows, *logits.shape[1:])
        nll = score_targets(rows, logits, None, 1).summary["nll"]
        if nll is None or not math.isfinite(nll):
            return
        self._check_head(nll, output)

        tolerance = max(_SAME, torch.finfo(loss.value.dtype).eps)
        means = [float(loss.mean(index)) for index in range(len(loss.factors))]
        fits = [math.isclose(mean, nll, rel_tol=tolerance) for mean in means]
        if any(fits) and not fits[self.factor_index % len(fits)]:
            self.factor_index = fits.index(True)
        # Batches of equal size make different factors agree by chance.
        if fits.count(True) == 1:
            self._batches_left = 0

    def _check_head(self, nll: float, output: Any) -> None:
        fused, scored = getattr(output, "log_probs", None), getattr(output, "label_mask", None)
        if not isinstance(fused, Tensor) or not isinstance(scored, Tensor):
            return
        own = -float(fused.detach().sum() / scored.sum())
        if not math.isclose(nll, own, rel_tol=_HEAD_TOLERANCE, abs_tol=_HEAD_TOLERANCE):
            self._reporter.warn(
                "head",
                f"the model's output head gives a loss (NLL) of {nll:.4f}, but the trainer's fused "
                f"loss gives {own:.4f}. The dump uses the model's head. To train with the model's "
                "head too, use a loss that computes logits",
            )
