"""One last step for all processes, agreed in torch.distributed's key-value store.

One key holds the furthest step that any process has been let through, or else the stop. Each
change is a compare-and-set, so a stop always lies beyond every process, however far apart they
are. No process waits for another, except once at the start.
"""

import json
import time
from typing import Any

import torch.distributed as dist

from dumper.writing.runs import process_identity

# One step more than is needed. The others then read the stop before their last all-reduce with
# process 0, whose exit may take the store along.
_LEAD = 2


def is_group_missing() -> bool:
    """Whether there are several processes, and torch.distributed does not connect them yet."""
    return process_identity()[1] > 1 and not (dist.is_available() and dist.is_initialized())


class SharedStop:
    def __init__(self) -> None:
        rank, self._world, launch = process_identity()
        self.step: int | None = None
        self.finding: dict[str, Any] = {}
        self._furthest, self._value = -1, ""
        self._store = None
        if self._world > 1:
            self._store = store = dist.distributed_c10d._get_default_store()
            # A script may train several times, and the store may outlive a restart.
            turn = store.add(f"ranklens/{launch}/turn/{rank}", 1)
            self._key = f"ranklens/{launch}/stop/{turn}"
            store.add(f"{self._key}/members", 1)

    def wait_for_all(self, seconds: float) -> bool:
        """Whether every process joins in time. One that does not would hang at the stop."""
        deadline = time.monotonic() + seconds
        while self._store and self._store.add(f"{self._key}/members", 0) < self._world:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def announce(self, step: int) -> None:
        """Say that this process has come to `step`, or learn of the stop."""
        while self._store and self.step is None and self._furthest < step:
            self._swap({"furthest": step})

    def propose(self, step: int, finding: dict[str, Any]) -> None:
        """Fix the stop, at `step` if this process is alone."""
        if self._world == 1:
            self.step, self.finding = step, finding
            return
        while self.step is None:
            self._swap({"stop": max(self._furthest, step) + _LEAD, "finding": finding})

    def _swap(self, wanted: dict[str, Any]) -> None:
        assert self._store
        self._value = self._store.compare_set(self._key, self._value, json.dumps(wanted)).decode()
        held = json.loads(self._value)
        self._furthest = held.get("furthest", self._furthest)
        self.step, self.finding = held.get("stop"), held.get("finding", {})
