"""Run a command as if nothing stood between it and its caller."""

import os
import queue
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from analyze.errors import RanklensError
from reports.locale import tr

# Slurm and other schedulers announce a preemption with SIGUSR1 or SIGUSR2.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_POLL_SECONDS = 0.05
_WITNESS = """
import signal, sys
for number in map(int, sys.stdin):
    print(number in signal.sigpending() and bool(signal.sigwait([number])), flush=True)
"""


def run(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run a command with this process's open files, and pass each signal on to it once.

    Args:
        command: The program and its arguments.
        environment: All of its environment variables.

    Returns:
        Its exit status, or minus the number of the signal that ended it.
    """
    received: queue.SimpleQueue[int] = queue.SimpleQueue()
    previous = {
        number: signal.signal(number, lambda number, frame: received.put(number))
        for number in _SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN  # under nohup, the command ignores it too
    }
    witness = _Witness() if os.name == "posix" else None  # Windows sends Ctrl-C to all processes
    try:
        child = _start(command, environment)
        while child.poll() is None:
            with suppress(queue.Empty, ProcessLookupError):
                number = received.get(timeout=_POLL_SECONDS)
                if witness and not (witness.saw(number) and os.getpgid(child.pid) == os.getpgrp()):
                    child.send_signal(number)
        return child.returncode
    finally:
        if witness:
            witness.close()
        for number, handler in previous.items():
            signal.signal(number, handler)


def exit_like(status: int) -> NoReturn:
    """End this process as the command ended. `status` is the result of `run`."""
    if -status in (signal.SIGINT, signal.SIGTERM):
        # A shell leaves its loop on Ctrl-C only if the signal itself ended the program.
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)


def _start(command: Sequence[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise RanklensError(
            tr(
                "cannot run {program}: {cause}. Put a program first, as in: "
                "analyze record -- python train.py",
                program=command[0],
                cause=error.strerror,
            )
        ) from error


class _Witness:
    """Tells whether a signal went to the whole process group, as Ctrl-C does.

    The command has then received it already, and many trainers take a second Ctrl-C as an order to
    quit without saving. A signal does not say where it was sent. So an idle process stays in the
    group with the signals blocked, and is asked which of them wait for it.
    """

    def __init__(self) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # the process inherits it
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WITNESS],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def saw(self, number: int) -> bool:
        """Whether the signal, which this process has just received, reached the others too."""
        time.sleep(_POLL_SECONDS)  # a scheduler signals a job's processes one after another
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"%d\n" % number)
        return self._process.stdout.readline() == b"True\n"

    def close(self) -> None:
        """End the process, by closing its input."""
        self._process.communicate()
