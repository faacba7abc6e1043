"""The judge's process, seen from the run. `analyze/cli/judge.py` is the other end of its pipes."""

import json
import os
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

# -P keeps a user's own analyze.py out of the way.
COMMAND = [sys.executable, "-P", "-m", "analyze.cli.monitor"]
_THREADS = ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Under a load on every core, 19 would leave it 1.5% of one: minutes for a look. 5 leaves 25%.
_NICENESS = 5


class Judge:
    """Nothing here waits for the process, except `wait_until_ready`, `verdict` and `kill`."""

    def __init__(self) -> None:
        beside = str(Path(__file__).parents[2])
        path = os.pathsep.join(filter(None, [beside, os.environ.get("PYTHONPATH")]))
        self._process = process = subprocess.Popen(
            [*COMMAND, str(os.getpid())],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | dict.fromkeys(_THREADS, "1") | {"PYTHONPATH": path},
        )
        if sys.platform != "win32":
            with suppress(OSError):
                own = os.getpriority(os.PRIO_PROCESS, 0)
                os.setpriority(os.PRIO_PROCESS, process.pid, own + _NICENESS)
        assert process.stdin
        self._input = process.stdin
        self.findings: deque[dict[str, Any]] = deque()
        self._remarks: deque[str] = deque(maxlen=1)
        self._ready = threading.Event()
        self._reader = threading.Thread(target=self._listen, name="judge", daemon=True)
        self._reader.start()

    def tell(self, message: dict[str, Any]) -> None:
        """Send one of the two short lines that it ever gets, which a pipe takes at once."""
        line = f"{json.dumps(message)}\n".encode()
        if self._reader.is_alive():
            with suppress(OSError):  # `failure` tells of a process that has gone
                self._input.write(line)

    @property
    def failure(self) -> str | None:
        """Why the process is gone, if it failed."""
        if self._reader.is_alive() or not (status := self._process.returncode):
            return None
        return self._remarks[0] if self._remarks and status > 0 else f"exit status {status}"

    def wait_until_ready(self, seconds: float) -> bool:
        """Whether the process has loaded the checks in time."""
        deadline = time.monotonic() + seconds
        while not self._ready.wait(0.05):
            if not self._reader.is_alive() or time.monotonic() > deadline:
                break
        return self._ready.is_set()

    def verdict(self, seconds: float) -> bool:
        """Ask for a last look, and say whether the process ended in time."""
        self.tell({"ended": True})
        self._reader.join(seconds)
        return not self._reader.is_alive()

    def kill(self) -> None:
        self._process.kill()
        self._input.close()
        self._reader.join(5)

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            for line in output:
                try:
                    message = json.loads(line)
                    if "ready" in message:
                        self._ready.set()
                    else:
                        self.findings.append(message["fault"])
                except (ValueError, LookupError, TypeError):
                    self._remarks.append(line.decode(errors="replace").strip())
        self._process.wait()
