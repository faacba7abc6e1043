"""`on_fault=`: a monitor process checks the dump during training, and an error can stop the run."""

import json
import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, Literal

import torch.distributed as dist

from dumper.errors import Reporter, TrainingFault
from dumper.writing.runs import process_identity
from dumper.writing.writer import Writer

OnFault = Literal["warn", "stop"] | Callable[[TrainingFault], object]

# How long the end of a run waits for the final checks.
FINAL_CHECK_SECONDS = 60.0
# How long the first step of on_fault="stop" waits for the monitor, and for the other processes.
START_SECONDS = 120.0
# on_fault="stop" stops a run that it cannot check: after writing has failed for this long, after
# this many recorded steps in a row have failed, or after this many restarts of the monitor.
OUTAGE_SECONDS = 30.0
_FAILED_STEPS = 3
_RESTARTS = 2

# `python -m` could import a user's own analyze.py or reports.py.
_LAUNCHER = Path(__file__).parents[1] / "_ranklens" / "launch.py"
COMMAND = [sys.executable, "-P", str(_LAUNCHER), "analyze.cli.monitor"]
_THREADS = ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# When all cores are busy, 19 would leave the monitor 1.5% of one core. 5 leaves it 25%.
_NICENESS = 5


def check_on_fault(on_fault: Any) -> None:
    """Raise ValueError unless this is a valid value of `on_fault=`."""
    if on_fault not in (None, "warn", "stop") and not callable(on_fault):
        raise ValueError(
            f'on_fault={on_fault!r} is not valid. Pass "warn", "stop" or a function that takes a '
            "TrainingFault"
        )


class Guard:
    """Reports the monitor's findings on the training thread. Does nothing without `on_fault`.

    Only process 0 has a monitor, which reads the files of all processes.
    """

    def __init__(self, on_fault: OnFault | None, writer: Writer, reporter: Reporter) -> None:
        check_on_fault(on_fault)
        self.error: dict[str, Any] | None = None  # the first error that this process learned of
        self.codes: set[str] = set()  # of all findings so far
        self._on_fault, self._writer, self._reporter = on_fault, writer, reporter
        self._monitor: Monitor | None = None
        self._monitor_failure = ""
        self._restarts = _RESTARTS
        self._stops = on_fault == "stop"
        # Join now, because one process may need much longer for its first batch than another.
        self._shared = SharedStop() if self._stops and not _lacks_process_group() else None
        self._step = -1
        self._failed_steps: set[int] = set()

    @property
    def is_monitoring(self) -> bool:
        """Whether this process has a monitor."""
        return self._monitor is not None

    def start(self) -> None:
        """Start the monitor. Call this once the writer has started."""
        if self._on_fault is None or process_identity()[0] != 0:
            return
        try:
            self._monitor = Monitor()
        except OSError as error:
            return self._on_monitor_failure(str(error))
        # For a loop that never closes its Dumper. The writer's last flush has priority 10.
        self._at_exit = Finalize(None, self.finish, exitpriority=5)

    def note_step(self, step: int, recorded: bool) -> None:
        """Note whether a batch of a step that is due could be recorded."""
        if recorded:
            self._failed_steps.clear()
        elif self._stops:
            self._failed_steps.add(step)

    def poll(self) -> None:
        """Report the findings since the last call."""
        self._check_recording(OUTAGE_SECONDS)
        self._send_run()
        if (monitor := self._monitor) is None:
            return
        failure = monitor.failure
        self._report(monitor)
        if failure and self._stops and self._restarts:
            self._restarts -= 1
            self._stop_monitor()
            self.start()
        elif failure:
            self._on_monitor_failure(failure)

    def fault_to_stop_for(self, step: int) -> TrainingFault | None:
        """Return the error for which all processes stop at this step, if there is one.

        Raises:
            RuntimeError: At the first step, if `on_fault="stop"` cannot work in this run.
        """
        if self._stops and self._step < 0 and (obstacle := self._find_obstacle()):
            self._stops = False
            self._stop_monitor()
            raise RuntimeError(
                f'on_fault="stop" cannot check this run, because {obstacle}. Fix that, or pass '
                'on_fault="warn" to train anyway'
            )
        self.poll()
        if not self._stops or step <= self._step:
            return None
        self._step, shared = step, self._shared
        assert shared
        if self.error and shared.step is None:
            shared.propose(step, self.error)
        shared.announce(step)
        if shared.step is None or step < shared.step:
            return None
        self._stops = False
        return TrainingFault(shared.finding)

    def finish(self, abrupt: bool = False) -> None:
        """End the monitor. Unless the run ends abruptly, wait for its final checks."""
        if abrupt:
            self._stops = False
            return self._stop_monitor()
        self._check_recording(0)
        self._send_run()
        if (monitor := self._monitor) is None:
            return
        try:
            if not monitor.knows_run:
                self._on_monitor_failure("the dump could not be written")
            elif not monitor.wait_for_final_checks(FINAL_CHECK_SECONDS):
                self._on_monitor_failure(f"no answer in {FINAL_CHECK_SECONDS:.0f} seconds")
            elif monitor.failure:
                self._on_monitor_failure(monitor.failure)
        finally:
            self._stop_monitor()
        self._report(monitor)

    def take_late_fault(self) -> TrainingFault | None:
        """Return, once, an error that was found too late to stop a step."""
        if not (self._stops and self.error):
            return None
        self._stops = False
        return TrainingFault(self.error)

    def _find_obstacle(self) -> str | None:
        """Why an error could not be found, or could not stop the run."""
        if _lacks_process_group():
            return "there are several processes, but torch.distributed is not initialized"
        if process_identity()[0] == 0 and (obstacle := self._find_monitor_obstacle()):
            return obstacle
        self._shared = self._shared or SharedStop()
        if not self._shared.wait_for_all(START_SECONDS):
            return 'not every process records with on_fault="stop"'
        return None

    def _find_monitor_obstacle(self) -> str | None:
        storage, monitor = self._writer.storage, self._monitor
        if storage.location.startswith("memory://"):
            return "the checks run in another process, which cannot read a dump in memory"
        try:
            json.dumps(storage.options)
            storage.write(".guard", b"")
        except TypeError:
            return "storage_options are not JSON serializable, so the checks cannot receive them"
        except OSError as error:
            return f"the dump cannot be written ({error})"
        if not self._writer.started:
            return "the first step could not be recorded"
        if not (monitor and monitor.wait_until_ready(START_SECONDS)):
            cause = (monitor.failure or "no answer") if monitor else self._monitor_failure
            return f"the process that runs the checks did not start ({cause})"
        return None

    def _check_recording(self, seconds: float) -> None:
        """The monitor sees only what is written, so a run that is not recorded is not checked."""
        if not self._stops or self.error:
            return
        cause = self._writer.outage(seconds)
        if len(self._failed_steps) >= _FAILED_STEPS:
            cause = f"the last {_FAILED_STEPS} steps that were due could not be recorded"
        if cause:
            option = self._reporter.option('on_fault="warn"')
            self._fail(
                f"Recording has stopped, so this run is no longer checked: {cause}.",
                f"Fix that and resume training, or use {option} to train anyway.",
            )

    def _send_run(self) -> None:
        """Tell the monitor which run to read, as soon as the writer has chosen its folder."""
        storage, folder = self._writer.storage, self._writer.folder
        if self._monitor and folder and not self._monitor.knows_run:
            self._monitor.knows_run = True
            where = {"path": storage.location, "storage_options": storage.options}
            try:
                self._monitor.send(where | {"run": folder.run, "attempt": folder.writer.attempt})
            except TypeError:
                self._on_monitor_failure("storage_options are not JSON serializable")

    def _report(self, monitor: "Monitor") -> None:
        while monitor.findings:
            finding = monitor.findings.popleft()
            text, fault = finding.pop("text"), TrainingFault(finding)
            self.codes.add(fault.code)
            if fault.severity == "error":
                self.error = self.error or finding
            if callable(self._on_fault):
                self._on_fault(fault)
            else:
                self._reporter.warn(f"{fault.code} {fault.severity}", text)

    def _on_monitor_failure(self, cause: str) -> None:
        self._stop_monitor()
        self._monitor_failure = cause
        self._fail(
            f"The process that runs the checks failed ({cause}), so this run is no longer checked.",
            "Run `analyze check` on the dump.",
        )

    def _fail(self, message: str, fix: str) -> None:
        if self._stops:
            fault = {"code": "guard-failed", "severity": "error", "message": message, "fix": fix}
            self.error = self.error or fault
        self._reporter.warn("guard-failed", f"[guard-failed] {message} {fix}")

    def _stop_monitor(self) -> None:
        monitor, self._monitor = self._monitor, None
        if monitor:
            self._at_exit.cancel()
            monitor.kill()


class Monitor:
    """The process that runs the checks. `analyze/cli/monitor.py` is the other end of its pipes."""

    def __init__(self) -> None:
        self._process = process = subprocess.Popen(
            [*COMMAND, str(os.getpid())],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | dict.fromkeys(_THREADS, "1"),
        )
        if sys.platform != "win32":
            with suppress(OSError):
                own = os.getpriority(os.PRIO_PROCESS, 0)
                os.setpriority(os.PRIO_PROCESS, process.pid, own + _NICENESS)
        assert process.stdin
        self._input = process.stdin
        self.knows_run = False
        self.findings: deque[dict[str, Any]] = deque()
        self._last_line = ""  # of its other output, such as a traceback
        self._ready = threading.Event()
        self._reader = threading.Thread(target=self._listen, name="ranklens-monitor", daemon=True)
        self._reader.start()

    def send(self, message: dict[str, Any]) -> None:
        """Send a line of JSON. There are only two short ones, so the pipe never blocks."""
        line = f"{json.dumps(message)}\n".encode()
        if self._reader.is_alive():
            with suppress(OSError):  # `failure` reports a process that has died
                self._input.write(line)

    @property
    def failure(self) -> str | None:
        """Why the process has ended, if it failed."""
        if self._reader.is_alive() or not (status := self._process.returncode):
            return None
        return self._last_line if self._last_line and status > 0 else f"exit status {status}"

    def wait_until_ready(self, seconds: float) -> bool:
        """Return whether the process loads the checks in time."""
        deadline = time.monotonic() + seconds
        while not self._ready.wait(0.05):
            if not self._reader.is_alive() or time.monotonic() > deadline:
                break
        return self._ready.is_set()

    def wait_for_final_checks(self, seconds: float) -> bool:
        """Say that the run is over, and return whether the process ends in time."""
        self.send({"ended": True})
        self._reader.join(seconds)
        return not self._reader.is_alive()

    def kill(self) -> None:
        """End the process now."""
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
                    self._last_line = line.decode(errors="replace").strip()
        self._process.wait()


def _lacks_process_group() -> bool:
    """Whether there are several processes, but torch.distributed is not initialized."""
    return process_identity()[1] > 1 and not (dist.is_available() and dist.is_initialized())


class SharedStop:
    """Agrees on one last step for all processes, in the key-value store of torch.distributed.

    One key holds the furthest step that any process has reached, or else the step to stop at. Each
    change is a compare-and-set, so the stop always lies ahead of every process, however far apart
    they are. No process waits for another, except once at the start.
    """

    # One step more than needed. The other processes then read the stop before their last
    # all-reduce with process 0, whose exit may close the store.
    _LEAD = 2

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
        """Return whether all processes join in time. One that does not would hang at the stop."""
        deadline = time.monotonic() + seconds
        while self._store and self._store.add(f"{self._key}/members", 0) < self._world:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def announce(self, step: int) -> None:
        """Publish that this process has reached `step`, or learn where to stop."""
        while self._store and self.step is None and self._furthest < step:
            self._compare_and_set({"furthest": step})

    def propose(self, step: int, finding: dict[str, Any]) -> None:
        """Set the step to stop at. A single process stops at `step` itself."""
        if self._world == 1:
            self.step, self.finding = step, finding
            return
        while self.step is None:
            stop = max(self._furthest, step) + self._LEAD
            self._compare_and_set({"stop": stop, "finding": finding})

    def _compare_and_set(self, wanted: dict[str, Any]) -> None:
        assert self._store
        self._value = self._store.compare_set(self._key, self._value, json.dumps(wanted)).decode()
        held = json.loads(self._value)
        self._furthest = held.get("furthest", self._furthest)
        self.step, self.finding = held.get("stop"), held.get("finding", {})
