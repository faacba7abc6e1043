"""The guard's monitor process. `dumper` starts it with its own process id; users never do.

The first line of JSON on standard input names the run, and a second says that the run has ended.
The first line of JSON on standard output says that the monitor is ready, and each later one holds
a finding. The process exits as soon as its input closes or its parent exits.
"""

import io
import json
import os
import queue
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from typing import Any

from analyze.checks.findings import Finding
from analyze.checks.monitor import LiveChecker
from analyze.dump import Dump, load
from analyze.errors import RanklensError
from analyze.report.sections.findings import callout
from reports.locale import tr
from reports.terminal import print_blocks


def main(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the run to handle
    messages: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_read, args=(messages,), daemon=True).start()

    def receive(seconds: float) -> dict[str, Any] | None:
        # A data loader's forked workers may hold the pipe open after the run was killed.
        for _ in range(max(round(seconds), 1)):
            if os.name == "posix" and os.getppid() != parent:
                os._exit(0)
            with suppress(queue.Empty):
                return messages.get(timeout=1)
        return None

    print(json.dumps({"ready": True}), flush=True)
    while not (source := receive(1)):
        pass
    attempt, checker = source.pop("attempt"), LiveChecker()
    dump, final = None, False
    while not final:
        final = receive(checker.pause) is not None
        try:
            dump = dump.reload() if dump else load(**source)
            # A Dumper that was dropped unclosed sends no message.
            final = final or (dump.attempts[-1].number == attempt and dump.ended)
            for finding in _new_problems(checker, dump, attempt, final):
                _send(finding)
        except RanklensError as error:
            if final:  # until then, the files may not have been written yet
                sys.exit(str(error))
    if not (checker.diagnosis and checker.diagnosis.readable):
        sys.exit("too little of the dump can be read")


def _new_problems(checker: LiveChecker, dump: Dump, number: int, final: bool) -> list[Finding]:
    """A fault that was fixed before a resume must not stop the resumed run."""
    attempt = next((item for item in dump.attempts if item.number == number), None)
    if attempt is None:
        raise RanklensError(tr("no step has been recorded yet"))
    if attempt.last_step < dump.last_step:
        dump = dump.select(steps=(None, attempt.last_step))
    found = checker.new_findings(dump, final, since=attempt.first_step)
    return [finding for finding in found if finding.severity != "note"]


def _send(finding: Finding) -> None:
    """This goes to the training log, so the example with the user's text is left out."""
    finding = replace(finding, example=None)
    text = io.StringIO()
    print_blocks([callout(finding)], file=text)
    said = f"{text.getvalue().strip()}\nRun `analyze check` on the dump for the details."
    print(json.dumps({"fault": finding.to_data() | {"text": said}}), flush=True)


def _read(messages: queue.SimpleQueue[dict[str, Any]]) -> None:
    # Unbuffered: a daemon thread that holds a buffer's lock aborts the interpreter's exit.
    for line in io.FileIO(sys.stdin.fileno(), closefd=False):
        messages.put(json.loads(line))
    os._exit(0)


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]))
    except Exception as error:  # its message could quote the user's text
        sys.exit(f"{type(error).__name__}; run `analyze check` on the dump to see it")
