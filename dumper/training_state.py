"""What is measured besides the batches: the optimizer, the weights and the gradient of the loss."""

from functools import partial
from typing import Any

from torch import nn

from dumper.capture.gradient import watch_gradient
from dumper.capture.host_batch import HostBatch
from dumper.capture.logits import LazyLogits, Logits
from dumper.capture.model import dropouts, is_partitioned
from dumper.capture.optimizer import OptimizerTracker, fingerprint
from dumper.capture.parameters import ParameterTracker
from dumper.capture.ranking import Targets
from dumper.capture.snapshot import Measurement
from dumper.errors import Reporter
from dumper.format import TASKS, WEIGHTS
from dumper.writing.tables import Call
from dumper.writing.writer import Writer

# The gradient at the logits is read on the first so many recorded steps.
_GRADIENT_STEPS = 3
# A fingerprint reads every weight, so the gap between two doubles until it is this many steps.
_FINGERPRINT_GAP = 100


class TrainingState:
    """Follows a model and its optimizer through training. Either may be None."""

    def __init__(
        self,
        model: Any,
        optimizer: Any,
        scaler: Any,
        every: int,
        audit: bool,
        writer: Writer,
        reporter: Reporter,
    ) -> None:
        self._model = model if isinstance(model, nn.Module) else None
        self._audit, self._writer, self._reporter = audit, writer, reporter
        self._dropouts = dropouts(model)
        partitioned = is_partitioned(model, optimizer)
        self.optimizer = OptimizerTracker(optimizer, scaler, writer.log, partitioned)
        fail = partial(reporter.fail, "tensors", "could not track the trainable parameters")
        self._parameters = ParameterTracker(
            self._model, self.optimizer.inner, every, writer.add, fail, partitioned
        )
        self._first_step = self._step = self._fingerprint_step = -1
        self._gradient_steps: set[int] = set()

    def on_batch(self, step: int, micro_batch: int, logits: Any) -> None:
        """Call this for each training micro-batch."""
        if self._first_step < 0:
            self._first_step = step
        self._step = step
        if micro_batch == 0:
            self.optimizer.begin(step)
        self._parameters.on_batch(step, logits)

    def on_recorded_step(self) -> None:
        """Call this once for each step that is recorded."""
        last = self._fingerprint_step
        if last < 0 or self._step - last >= min(last - self._first_step + 1, _FINGERPRINT_GAP):
            self._fingerprint()

    def count_dropouts(self) -> tuple[int, int] | None:
        """How many modules use dropout, and how many of them are in train mode."""
        if self._model is None:
            return None
        return len(self._dropouts), sum(module.training for module in self._dropouts)

    def read_gradient(self, call: Call, batch: HostBatch, logits: Logits, targets: Targets) -> None:
        """Read the gradient at the logits in the coming backward pass, early in training."""
        step, micro_batch = call.step, call.micro_batch
        if len(self._gradient_steps) < _GRADIENT_STEPS:
            self._gradient_steps.add(step)
        # Reading it through the output head is slow, so only the audit does that.
        too_slow = isinstance(logits, LazyLogits) and not self._audit
        if step in self._gradient_steps and not too_slow and batch.spec.task in TASKS:
            watch_gradient(
                batch,
                logits,
                targets,
                call.kept_rows,
                lambda rows: self._writer.add(Measurement("gradients", step, micro_batch, rows)),
                self._reporter,
            )

    def flush(self) -> None:
        """Send the measurements of finished updates."""
        self._parameters.flush()

    def detach_model(self) -> None:
        """Take the last measurements of the model, and do not look at it again."""
        self._parameters.close(abrupt=False)
        self._model = None

    def close(self, abrupt: bool) -> None:
        """Remove all hooks. Unless the run ends abruptly, measure the final weights first."""
        self.optimizer.close()
        self._parameters.close(abrupt)
        if self._step != self._fingerprint_step and not abrupt:
            self._fingerprint()

    def _fingerprint(self) -> None:
        owner = self.optimizer if self._model is None else self._model
        with self._reporter.catching("weights", "compute the fingerprint of the weights"):
            if (value := fingerprint(owner.parameters())) is not None:
                self._writer.log(self._step, {WEIGHTS: value})
                self._fingerprint_step = self._step
