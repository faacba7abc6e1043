"""Record the last step of a loop that does not say which step is its last."""

import weakref
from dataclasses import replace

from torch import Tensor

from dumper.capture.host_batch import HostBatch, LabelSpec
from dumper.capture.ranking import check_labels, score_targets
from dumper.capture.snapshot import Measurement
from dumper.format import SCHEDULED
from dumper.writing.tables import Call, records_table


class LastBatch:
    """A training batch that was not recorded, and a weak reference to its logits.

    When a loop ends, its variables usually still hold the last logits. So they can be ranked then,
    and no step has to keep them in memory for longer than the loop itself does.
    """

    def __init__(self, call: Call, logits: Tensor) -> None:
        self._call, self._shape = call, logits.shape
        # A view that the recorder has made is gone when `record` returns.
        owner = logits if logits._base is None else logits._base
        self._owner, self._version = weakref.ref(owner), owner._version
        self._view = logits.stride(), logits.storage_offset()

    def logits(self) -> Tensor | None:
        """The logits, unless they have been freed or changed."""
        owner = self._owner()
        if owner is None or owner._version != self._version:
            return None
        return owner.detach().as_strided(self._shape, *self._view)

    def ranked(self, logits: Tensor, spec: LabelSpec, top_k: int) -> Measurement:
        """The batch's rows of the records table."""
        call = replace(self._call, reason=SCHEDULED)
        assert call.batch
        batch = HostBatch(call.batch.read(), spec)
        check_labels(batch, *logits.shape[1:])
        call.targets = score_targets(batch, logits, call.kept_rows, top_k)

        def rows() -> list[dict[str, object]]:
            # Meanwhile the writer may have saved the batch as a loss spike.
            return [] if self._call.reason else records_table(call, batch).to_pylist()

        return Measurement("records", call.step, call.micro_batch, rows)
