"""When and how the model that is being trained may be run on probes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from dumper.capture import model as models
from dumper.probes import processes
from dumper.probes.isolation import isolated


class ModelAccess:
    """Runs a model in eval mode and in the precision of training, also if it is sharded.

    Attributes:
        model: The model, without its wrappers for compilation and data parallelism.
        is_sharded: Whether all processes have to run it together. `obstacle` finds that out.
        in_step: Whether a training batch is between its forward and its backward pass.
    """

    def __init__(self, model: nn.Module) -> None:
        self.model = models.local_model(model)
        if type(self.model).__name__ == "DeepSpeedEngine":  # only ZeRO-3 shards the module in it
            self.model = self.model.get_submodule("module")
        self.is_sharded = self.in_step = False
        self._is_checked = False
        self._missed_votes: set[str] = set()
        self._autocast: dict[str, torch.dtype | None] = {}

    @property
    def device(self) -> torch.device:
        """Where the inputs go. Weights that are offloaded are somewhere else."""
        weight = next((w for w in self.model.parameters() if not w.is_meta), torch.empty(0))
        mesh = getattr(weight, "device_mesh", None)
        return weight.device if mesh is None else torch.device(mesh.device_type)

    def note_autocast(self) -> None:
        """Take the current autocast setting for that of training, unless one has been noted."""
        if not self._autocast and torch.amp.is_autocast_available(kind := self.device.type):
            is_on = torch.is_autocast_enabled(kind)
            self._autocast = {kind: torch.get_autocast_dtype(kind) if is_on else None}

    def obstacle(self, step: int, occasion: str) -> str | None:
        """Why the model cannot be run now, as a key of `PROBE_OBSTACLES`, or None if it can."""
        is_first, self._is_checked = not self._is_checked, True
        if is_first:
            self.is_sharded = models.is_sharded(self.model) or models.is_tensor_parallel(self.model)
        if not self.is_sharded:
            return None
        if not processes.can_run_together(self.model):
            return "sharded"
        # A process waits in vain only once, as when only process 0 calls `checkpoint`.
        if not self._missed_votes.isdisjoint((occasion, "all")):
            return "alone"
        if not processes.vote(f"{step}/{occasion}"):
            self._missed_votes.add("all" if is_first else occasion)
            return "alone"
        return None

    @contextmanager
    def running(self, autocast: bool = True) -> Iterator[None]:
        """A context to run the model in. Without `autocast`, the current setting stays."""
        with ExitStack() as stack:
            if self.is_sharded:
                stack.enter_context(
                    processes.in_lockstep(self.model, self.device, not self.in_step)
                )
            stack.enter_context(isolated(self.model, dropout=False))
            for kind, dtype in self._autocast.items() if autocast else ():
                stack.enter_context(torch.autocast(kind, dtype, dtype is not None, False))
            yield
