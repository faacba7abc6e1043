"""Write what is pending when the process exits or is told to."""

import os
import signal
import threading
from multiprocessing.util import Finalize
from types import FrameType
from typing import Any

from dumper.writer import Writer

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class ShutdownGuard:
    def __init__(self, writer: Writer) -> None:
        self._writer: Writer | None = writer
        self._pid = os.getpid()
        # Unlike atexit, this also runs in a multiprocessing child, and never in a forked one.
        self._at_exit = Finalize(None, writer.flush, (True, True), exitpriority=10)
        self._previous: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                # None is a handler installed from C, which Python could not call in turn.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self)

    @property
    def in_owner(self) -> bool:
        """False in a forked child, which has no writer thread."""
        return os.getpid() == self._pid

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # A later handler that calls this one has taken over the decision to exit.
        handler = signal.getsignal(number)
        while isinstance(handler, ShutdownGuard) and handler is not self:
            handler = handler._previous[number]
        last = self._previous[number]
        while isinstance(last, ShutdownGuard):
            last = last._previous[number]
        fatal = handler is self and last is signal.SIG_DFL
        if self._writer and self.in_owner:
            self._writer.flush(stopping=fatal, abrupt=True)
        previous = self._previous[number]
        if callable(previous):
            previous(number, frame)
        elif fatal:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            # Process 1, as in a container, is immune to default actions.
            raise SystemExit(128 + number)

    def remove(self) -> None:
        self._writer = None
        self._at_exit.cancel()
        if threading.current_thread() is threading.main_thread():
            for number in self._previous:
                handler = signal.getsignal(number)
                while isinstance(handler, ShutdownGuard) and handler._writer is None:
                    handler = handler._previous[number]
                    signal.signal(number, handler)
