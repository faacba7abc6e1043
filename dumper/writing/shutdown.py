"""Write the pending records when the process exits or receives SIGTERM or SIGHUP."""

import os
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from multiprocessing.util import Finalize
from types import FrameType
from typing import Any

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

# The flush function of each open writer. One signal handler serves them all.
_flushes: list[Callable[..., None]] = []


def flush_at_exit(flush: Callable[..., None]) -> Callable[[], None]:
    """Call `flush(stopping=..., abrupt=True)` at exit and on a signal.

    The returned function cancels that. After the last writer it restores the signal handlers.
    """
    _flushes.append(flush)
    # Unlike atexit, this also runs in a multiprocessing child, and never in a forked one.
    at_exit = Finalize(None, flush, kwargs={"stopping": True, "abrupt": True}, exitpriority=10)
    _prepare_for_forks()
    for number, handler in _changeable_handlers().items():
        # None is a handler installed from C, which Python could not call in turn.
        if handler not in (signal.SIG_IGN, None) and not isinstance(handler, _Handler):
            signal.signal(number, _Handler(handler))

    def cancel() -> None:
        at_exit.cancel()
        _flushes.remove(flush)
        if not _flushes:
            _restore_handlers()

    return cancel


@dataclass(frozen=True)
class _Handler:
    """Flushes all writers, and then does what the `previous` handler does."""

    previous: Any

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # A later handler that calls this one has taken over the decision to exit.
        fatal = self.previous is signal.SIG_DFL and signal.getsignal(number) is self
        for flush in list(_flushes):
            flush(stopping=fatal, abrupt=True)
        if callable(self.previous):
            self.previous(number, frame)
        elif fatal:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            # Process 1, as in a container, is immune to default actions.
            raise SystemExit(128 + number)


def _changeable_handlers() -> dict[int, Any]:
    """The current handler of each signal. Only the main thread can change any."""
    is_main = threading.current_thread() is threading.main_thread()
    return {number: signal.getsignal(number) for number in _SIGNALS if is_main}


def _restore_handlers() -> None:
    for number, handler in _changeable_handlers().items():
        if isinstance(handler, _Handler):
            signal.signal(number, handler.previous)


@cache
def _prepare_for_forks() -> None:
    """Python loses a handled signal that reaches a child during fork, such as `terminate()`."""
    masks = threading.local()

    def hold() -> None:
        masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.before)

    def release_in_child() -> None:
        _flushes.clear()  # the child has no writer threads
        _restore_handlers()
        release()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=hold, after_in_parent=release, after_in_child=release_in_child)
