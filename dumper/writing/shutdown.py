"""Write the pending records when the process exits or receives SIGTERM or SIGHUP."""

import os
import signal
import threading
from collections.abc import Callable
from functools import cache
from multiprocessing.util import Finalize
from types import FrameType
from typing import Any

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@cache
def _hold_signals_across_forks() -> None:
    """Python loses a handled signal that reaches a child during fork, such as `terminate()`."""
    masks = threading.local()

    def hold() -> None:
        masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.before)

    def release_in_child() -> None:
        for number in _SIGNALS:
            while isinstance(handler := signal.getsignal(number), ExitHandler):
                signal.signal(number, handler._previous[number])
        release()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=hold, after_in_parent=release, after_in_child=release_in_child)


class ExitHandler:
    """Calls `flush(stopping=..., abrupt=True)` at exit, and before the previous signal handler."""

    def __init__(self, flush: Callable[..., None]) -> None:
        self._flush: Callable[..., None] | None = flush
        self._pid = os.getpid()
        # Unlike atexit, this also runs in a multiprocessing child, and never in a forked one.
        arguments = {"stopping": True, "abrupt": True}
        self._at_exit = Finalize(None, flush, kwargs=arguments, exitpriority=10)
        self._previous: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            _hold_signals_across_forks()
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
        while isinstance(handler, ExitHandler) and handler is not self:
            handler = handler._previous[number]
        last = self._previous[number]
        while isinstance(last, ExitHandler):
            last = last._previous[number]
        fatal = handler is self and last is signal.SIG_DFL
        if self._flush and self.in_owner:
            self._flush(stopping=fatal, abrupt=True)
        previous = self._previous[number]
        if callable(previous):
            previous(number, frame)
        elif fatal:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            # Process 1, as in a container, is immune to default actions.
            raise SystemExit(128 + number)

    def remove(self) -> None:
        """Restore the previous signal handlers."""
        self._flush = None
        self._at_exit.cancel()
        if threading.current_thread() is threading.main_thread():
            for number in self._previous:
                handler = signal.getsignal(number)
                while isinstance(handler, ExitHandler) and handler._flush is None:
                    handler = handler._previous[number]
                    signal.signal(number, handler)
