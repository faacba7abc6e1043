"""Turn a trainer's loss back into a mean, by comparing it with the NLL of the labels."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dumper.capture.batch import check_logits, labels_of, read_batch
from dumper.capture.line_up import Batch, Logits
from dumper.capture.rows import LabelSpec, Rows
from dumper.capture.snapshot import Snapshot
from dumper.capture.targets import check_labels, score_targets
from dumper.errors import Reporter

# A loss reproduces an NLL to rounding. One that is merely nearer to it proves nothing.
_SAME = 1e-4
# A head run in half precision rounds differently in another kernel.
_HEAD_TOLERANCE = 0.02
_ATTEMPTS = 3


@dataclass(frozen=True)
class Loss:
    """A loss, and the factors that may turn it into a mean. The trainer expects the first."""

    value: Tensor
    factors: tuple[Tensor | float, ...] = (1.0,)

    def mean(self, reading: int) -> Tensor:
        return self.value.detach().float().mean() * self.factors[reading % len(self.factors)]


class Agreement:
    """Finds, on the first recorded batches, which of a loss's factors gives its mean."""

    def __init__(self, reporter: Reporter) -> None:
        self.reading = 0  # which of a loss's factors is right
        self._reporter = reporter
        self._attempts = _ATTEMPTS

    def check(
        self, batch: Batch, layout: LabelSpec, logits: Logits, loss: Loss, output: Any
    ) -> None:
        if not self._attempts:
            return
        self._attempts -= 1
        tensors = read_batch(batch, layout.task)
        check_logits(logits, labels_of(tensors))
        rows = Rows(Snapshot(tensors).read(), layout)
        check_labels(rows, *logits.shape[1:])
        nll = score_targets(rows, logits, None, 1).nll
        if nll is None or not math.isfinite(nll):
            return
        self._check_head(nll, output)

        tolerance = max(_SAME, torch.finfo(loss.value.dtype).eps)
        means = [float(loss.mean(reading)) for reading in range(len(loss.factors))]
        fits = [math.isclose(mean, nll, rel_tol=tolerance) for mean in means]
        if any(fits):
            self.reading = self.reading if fits[self.reading % len(fits)] else fits.index(True)
            # Batches of equal size make different factors agree by chance.
            if fits.count(True) == 1:
                self._attempts = 0

    def _check_head(self, nll: float, output: Any) -> None:
        fused, scored = getattr(output, "log_probs", None), getattr(output, "label_mask", None)
        if not isinstance(fused, Tensor) or not isinstance(scored, Tensor):
            return
        own = -float(fused.detach().sum() / scored.sum())
        if not math.isclose(nll, own, rel_tol=_HEAD_TOLERANCE, abs_tol=_HEAD_TOLERANCE):
            self._reporter.warn(
                "head",
                f"the model's head gives an NLL of {nll:.4f}, and the trainer's fused head "
                f"{own:.4f}. The dump follows the model's; to train on it, use a loss that "
                "builds logits",
            )
