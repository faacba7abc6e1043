"""Copy tensors to the CPU without waiting for their device."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor


class Snapshot:
    """Starts to copy some tensors. Only `read` waits for the copy."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._copies = {
            key: tensor.detach().to("cpu", non_blocking=True, copy=True)
            for key, tensor in tensors.items()
        }
        self._events = {}
        self._thread = threading.get_ident()
        for device in {t.device for t in tensors.values() if t.device.type != "cpu"}:
            event = torch.Event(device)
            event.record(torch.accelerator.current_stream(device))
            self._events[device] = event
        self.nbytes = sum(copy.nbytes for copy in self._copies.values())

    @property
    def on_host(self) -> bool:
        """Whether no device was involved, so that reading costs no wait."""
        return not self._events

    def read(self) -> dict[str, np.ndarray]:
        for device, event in self._events.items():
            if threading.get_ident() == self._thread:
                event.synchronize()
                continue
            # A new thread is on device 0, where a query would open a context from every rank.
            torch.accelerator.set_device_index(device.index or 0)
            # Polling, because synchronize() would spin on a core that the training loop needs.
            while not event.query():
                time.sleep(0.002)
        return {
            key: (copy.float() if copy.dtype == torch.bfloat16 else copy).numpy()
            for key, copy in self._copies.items()
        }


class PackedSnapshot:
    """Many small tensors of one type, in one copy for each device. None stays None."""

    def __init__(self, tensors: Iterable[Tensor | None]) -> None:
        parts: dict[str, list[Tensor]] = defaultdict(list)
        self._places: list[tuple[str, int, int] | None] = []
        ends: dict[str, int] = defaultdict(int)
        for tensor in tensors:
            if tensor is None:
                self._places.append(None)
                continue
            device = str(tensor.device)
            parts[device].append(tensor.reshape(-1))
            self._places.append((device, ends[device], ends[device] + tensor.numel()))
            ends[device] += tensor.numel()
        self._snapshot = Snapshot({device: torch.cat(part) for device, part in parts.items()})

    def read(self) -> list[np.ndarray | None]:
        arrays = self._snapshot.read()
        return [place and arrays[place[0]][place[1] : place[2]] for place in self._places]

    def numbers(self) -> list[Any]:
        return [None if array is None else array[0].item() for array in self.read()]


@dataclass(frozen=True)
class Measurement:
    """Rows of a table about one training step. `rows` may wait, so the writer's thread calls it."""

    kind: str
    step: int
    micro_batch: int | None
    rows: Callable[[], list[dict[str, Any]]]
    nbytes: int = 1 << 16


def take_scalars(values: Mapping[str, Any]) -> Snapshot:
    """Snapshot numbers and one-element tensors. None is left out."""
    tensors = {}
    for name, value in values.items():
        if value is None:
            continue
        if isinstance(value, Tensor):
            # Gathering a sharded tensor would be a collective.
            tensor = local_shard(value)
        elif isinstance(value, int | float | np.number | np.bool_ | np.ndarray):
            tensor = torch.as_tensor(value, dtype=torch.float64, device="cpu")
        else:
            raise TypeError(f"{name!r} must be a number or a tensor, not a {type(value).__name__}")
        if tensor.numel() != 1:
            raise ValueError(
                f"{name!r} must be a single number, but has shape {list(tensor.shape)}"
            )
        tensors[str(name)] = tensor.detach().reshape(())
    return Snapshot(tensors)


def local_shard(tensor: Any) -> Tensor:
    """This process's part of a tensor. Of a sparse tensor, only the stored values."""
    # Outside a forward pass a ZeRO-3 parameter is empty, and `ds_tensor` holds its shard.
    shard = getattr(tensor, "ds_tensor", None)
    tensor = (tensor if shard is None else shard).detach()
    tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return tensor.coalesce().values() if tensor.is_sparse else tensor
