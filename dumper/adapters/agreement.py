"""Whether the recorded scores are those that the model's own loss was computed from."""

import math
from typing import Any

from torch import Tensor

from dumper.adapters.layout import Batch, Logits
from dumper.batch import read_batch
from dumper.rows import Layout, Rows
from dumper.snapshot import Snapshot
from dumper.targets import score_targets

# A loss reproduces an NLL to rounding. One that is merely nearer to it proves nothing.
_SAME, _DIFFERENT = 1e-4, 1e-3
# A head run in half precision rounds differently in another kernel.
_HEAD_TOLERANCE = 0.02
_ATTEMPTS = 3


class Agreement:
    """Checks the first recorded batches. It only ever warns: the alignment stays as declared."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._attempts = _ATTEMPTS

    def objection(self, batch: Batch, logits: Logits, loss: Tensor, output: Any) -> str | None:
        if not self._attempts:
            return None
        self._attempts -= 1
        rows = Rows(Snapshot(read_batch(batch, self._layout.task)).read(), self._layout)
        targets = score_targets(rows, logits, None, 1)
        nll, other, trained = targets.nll, targets.other_nll, float(loss)
        if nll is None or not math.isfinite(nll + trained):
            return None
        if other is None or not math.isclose(nll, other, rel_tol=_DIFFERENT):
            self._attempts = 0
            if other is not None and math.isclose(trained, other, rel_tol=_SAME):
                return (
                    f"the loss ({trained:.4f}) is not the NLL with shift={rows.shift} ({nll:.4f}) "
                    f"but with shift={not rows.shift}. If that is meant, pass "
                    f"shift={not rows.shift}; if not, the loss is scoring the wrong tokens"
                )
        fused, scored = getattr(output, "log_probs", None), getattr(output, "label_mask", None)
        if isinstance(fused, Tensor) and isinstance(scored, Tensor):
            own = -float(fused.detach().sum() / scored.sum())
            if not math.isclose(nll, own, rel_tol=_HEAD_TOLERANCE, abs_tol=_HEAD_TOLERANCE):
                return (
                    f"the model's head gives an NLL of {nll:.4f}, and the trainer's fused head "
                    f"{own:.4f}. The dump follows the model's; to train on it, use a loss that "
                    "builds logits"
                )
        return None
