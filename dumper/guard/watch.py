"""What the training thread does about faults."""

import json
import os
from collections.abc import Callable
from multiprocessing.util import Finalize
from typing import Any, Literal, NoReturn

from dumper.errors import Reporter, TrainingFault
from dumper.format import PROBE, PROBE_TRAIN_MODE, TRAIN
from dumper.guard.judge import Judge
from dumper.guard.stopping import SharedStop, is_group_missing
from dumper.writing.runs import process_identity
from dumper.writing.storage import open_storage
from dumper.writing.writer import Writer

OnFault = Literal["warn", "stop"] | Callable[[TrainingFault], object]
# How long the end of a run waits for the judge's last look.
VERDICT_SECONDS = 60.0
# How long the first step of on_fault="stop" waits for the judge, and for the other processes.
START_SECONDS = 120.0
_RESTARTS = 2


def check_on_fault(on_fault: Any) -> None:
    if on_fault not in (None, "warn", "stop") and not callable(on_fault):
        raise ValueError(f'on_fault={on_fault!r}: pass "warn", "stop" or a function of the fault')


def _refuse(cause: str) -> NoReturn:
    raise RuntimeError(
        f'on_fault="stop" cannot guard this run: {cause}. Fix that, or pass on_fault="warn"'
    )


class Guard:
    """Does nothing without `on_fault`. Process 0 alone has a judge, which reads all their files."""

    def __init__(
        self,
        on_fault: OnFault | None,
        path: str | os.PathLike[str],
        storage_options: dict[str, Any] | None,
        reporter: Reporter,
    ) -> None:
        check_on_fault(on_fault)
        self.is_on = on_fault is not None
        self.raises = True  # False where an adapter calls `poll` and `reach` itself
        self._on_fault, self._reporter = on_fault, reporter
        folder = os.fspath(path).removeprefix("file://")
        if self.is_on and "://" not in folder:  # the script may change directory
            folder = os.path.abspath(os.path.expanduser(folder))
        self._failure = ""
        self._source: dict[str, Any] = {"path": folder, "storage_options": storage_options}
        self._judge: Judge | None = None
        self._writer: Writer | None = None
        self._knows_run = False  # whether the judge has been told which run to read
        self._restarts = _RESTARTS
        self._stops = on_fault == "stop"
        # Joining now, as one process may take much longer over its first batch than another.
        self._stop = SharedStop() if self._stops and not is_group_missing() else None
        self._error: dict[str, Any] | None = None
        self._step = -1
        self.codes: set[str] = set()  # of the findings so far

    @property
    def is_judging(self) -> bool:
        return self._judge is not None

    def start(self, writer: Writer, process: int) -> None:
        if self.is_on and process == 0:
            self._writer = writer
            self._start_judge()

    def _start_judge(self) -> None:
        try:
            self._judge, self._knows_run = Judge(), False
        except OSError as error:
            return self._give_up(str(error))
        # For a loop that never closes its Dumper. The writer's last flush has priority 10.
        self._at_exit = Finalize(None, self.finish, exitpriority=5)

    def _check_can_stop(self) -> None:
        """Raise at the first step if a fault could not be found, or could not stop the run."""
        if is_group_missing():
            _refuse("there are several processes, but torch.distributed is not initialized")
        if process_identity()[0] == 0:
            self._check_dump()
            if self._writer is None:
                _refuse("the first step could not be recorded")
            if not (self._judge and self._judge.wait_until_ready(START_SECONDS)):
                cause = self._judge.failure or "no answer" if self._judge else self._failure
                _refuse(f"the process that runs the checks did not start ({cause})")
        self._stop = self._stop or SharedStop()
        if not self._stop.wait_for_all(START_SECONDS):
            _refuse('not every process records with on_fault="stop"')

    def _check_dump(self) -> None:
        """The judge sees only what is written, and reads it from another process."""
        path, options = self._source["path"], self._source["storage_options"]
        if path.startswith("memory://"):
            _refuse("another process cannot read a dump in memory")
        try:
            json.dumps(options)
        except TypeError:
            _refuse("storage_options must hold only what JSON can carry to another process")
        try:
            open_storage(path, options).write(".guard", b"")
        except OSError as error:
            _refuse(f"the dump cannot be written ({error})")

    def on_record(self, step: int, split: str) -> None:
        # Probes are recorded within a step's own call, where errors are caught.
        if not self.is_on or not self.raises or split in (PROBE, PROBE_TRAIN_MODE):
            return
        if split != TRAIN:
            self.poll()
        elif fault := self.reach(step):
            raise fault

    def poll(self) -> None:
        """Tell of what the judge has found since."""
        self._name_the_run()
        if (judge := self._judge) is None:
            return
        failure = judge.failure
        self._tell(judge)
        if failure and self._stops and self._restarts:
            self._restarts -= 1
            self._dismiss()
            self._start_judge()
        elif failure:
            self._give_up(failure)

    def reach(self, step: int) -> TrainingFault | None:
        """The fault for which every process stops at this step, if there is one."""
        if self._stops and self._step < 0:
            try:
                self._check_can_stop()
            except RuntimeError:
                self._stops = False
                self._dismiss()
                raise
        self.poll()
        if not self._stops or step <= self._step:
            return None
        self._step, stop = step, self._stop
        assert stop
        if self._error and stop.step is None:
            stop.propose(step, self._error)
        stop.announce(step)
        if stop.step is None or step < stop.step:
            return None
        self._stops = False
        if not self.raises and self._error:
            self._reporter.warn("stopped", f"training stops after step {step}, for the error above")
        return TrainingFault(stop.finding)

    def finish(self, wait: bool = True) -> None:
        """Get the verdict on all that is written, and end the judge's process."""
        self._name_the_run()
        judge = self._judge
        if judge is None:
            return
        try:
            if wait and not self._knows_run:
                self._give_up("the dump could not be written")
            elif wait and not judge.verdict(VERDICT_SECONDS):
                self._give_up(f"no answer in {VERDICT_SECONDS:.0f} s")
            elif wait and judge.failure:
                self._give_up(judge.failure)
        finally:
            self._dismiss()
        if wait:
            self._tell(judge)

    def raise_late_error(self) -> None:
        """A short loop ends before the verdict. Its script must not go on as if all were well."""
        if self._stops and self.raises and self._error:
            self._stops = False
            raise TrainingFault(self._error)

    def _name_the_run(self) -> None:
        if self._judge and self._writer and not self._knows_run and (place := self._writer.place):
            self._knows_run = True
            try:
                self._judge.tell(self._source | {"run": place.run, "attempt": place.writer.attempt})
            except TypeError:
                self._give_up("storage_options hold more than JSON can carry to it")

    def _tell(self, judge: Judge) -> None:
        while judge.findings:
            finding = judge.findings.popleft()
            text, fault = finding.pop("text"), TrainingFault(finding)
            self.codes.add(fault.code)
            if fault.severity == "error":
                self._error = self._error or finding
            if callable(self._on_fault):
                self._on_fault(fault)
            else:
                self._reporter.warn(f"{fault.code} {fault.severity}", text)

    def _give_up(self, cause: str) -> None:
        self._dismiss()
        self._failure = cause
        message = f"The process that runs the guard's checks has failed ({cause})."
        fix = "Run `analyze check` on the dump."
        if self._stops:
            fault = {"code": "guard-failed", "severity": "error", "message": message, "fix": fix}
            self._error = self._error or fault
        self._reporter.warn("judge", f"{message} This run gets no verdict. {fix}")

    def _dismiss(self) -> None:
        judge, self._judge = self._judge, None
        if judge:
            self._at_exit.cancel()
            judge.kill()
