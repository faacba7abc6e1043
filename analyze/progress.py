"""Progress, messages and warnings, on standard error.

Work that ends within two seconds shows nothing. Slower work shows a progress bar on a terminal,
and an occasional line in a log file or a notebook.
"""

import math
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TYPE_CHECKING, ClassVar, TypeVar

from reports.locale import Phrase, tr

if TYPE_CHECKING:
    from rich.progress import Task

T = TypeVar("T")

_QUIET_SECONDS = 2.0
_REFRESH_SECONDS = 0.25


def printable(text: str) -> str:
    """Escape control characters, so that text from a file cannot control the terminal."""
    return re.sub(
        "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
        lambda match: match[0].encode("unicode_escape").decode(),
        text,
    )


def tell(message: str | Phrase) -> None:
    """Print one line to standard error, in the language of the command."""
    print(printable(str(message)), file=sys.stderr)


def warn(message: str | Phrase) -> None:
    """Like `tell`, with "warning:" in front."""
    tell(tr("warning: {message}", message=message))


def track(items: Iterable[T], label: str | Phrase, total: int | None = None) -> Iterator[T]:
    """Yield `items`, and show how many are done and how long the rest will take.

    Args:
        items: The units of work. The estimate assumes that they take about equally long.
        label: What is being done, such as `tr("scoring batches")`.
        total: The number of items, if `items` has no length. Without it there is no estimate.
    """
    if total is None and isinstance(items, Sized):
        total = len(items)
    with working(label, total) as advance:
        pending, due = 0, 0.0
        for item in items:
            yield item
            pending += 1
            if (now := time.monotonic()) >= due:  # an update costs more than some items do
                advance(pending)
                pending, due = 0, now + _REFRESH_SECONDS


@contextmanager
def working(label: str | Phrase, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show that a slow step is running, and for how long. Steps can be nested.

    Args:
        label: What is being done, such as `tr("loading the model")`.
        total: The amount of work, if it can be counted.

    Yields:
        A function to call with each amount of work that is finished.

    Example:
        with working(tr("loading the model")):
            model = load_model(name)
    """
    with _Display.lock:
        display = _Display.current = _Display.current or _Display()
        bars = display.bars
        task = bars.add_task("", total=total, visible=False, label=label, due=_QUIET_SECONDS)
    try:
        bars.advance(task, 0)  # rich measures the speed from its first update
        yield lambda amount: bars.advance(task, amount)
    finally:
        with _Display.lock:
            bars.remove_task(task)
            if not bars.tasks:
                _Display.current = None
                display.close()


class _Display:
    """Shows all running steps from a thread, so that the clock also runs during a long call."""

    current: ClassVar["_Display | None"] = None
    lock = threading.RLock()

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        console = Console(file=sys.stderr, force_jupyter=False)
        self.in_place = console.is_interactive and console.file.isatty()
        self.bars = Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=console,
            auto_refresh=False,
            transient=True,
            speed_estimate_period=math.inf,  # rich then uses the last 1,000 updates
            redirect_stdout=self.in_place and sys.stdout.isatty(),  # piped results stay piped
        )
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="progress", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(timeout=5)  # at exit, Python may have frozen the thread
        self.bars.live.stop()

    def _run(self) -> None:
        while not self._closed.wait(_REFRESH_SECONDS):
            for task in self.bars.tasks:
                elapsed = task.elapsed or 0
                if elapsed < task.fields["due"]:
                    continue
                if self.in_place:
                    task.description, task.visible = printable(str(_describe(task))), True
                    self.bars.start()
                else:
                    tell(_describe(task))
                    # A long job writes ever fewer lines to its log.
                    task.fields["due"] = elapsed + min(8 + elapsed / 4, 60)
            self.bars.refresh()


def _describe(task: "Task") -> Phrase:
    label, done = task.fields["label"], task.completed
    if done and (left := task.time_remaining):
        return tr(
            "{label}: {done:,} of {total:,}, about {time} left",
            label=label,
            done=done,
            total=task.total,
            time=_duration(left),
        )
    elapsed = _duration(task.elapsed or 0)
    if done:
        return tr("{label}: {done:,} done in {time}", label=label, done=done, time=elapsed)
    return tr("{label}: running for {time}", label=label, time=elapsed)


def _duration(seconds: float) -> Phrase:
    if seconds < 100:
        return tr("{seconds:.0f} s", seconds=seconds)
    if seconds < 100 * 60:
        return tr("{minutes:.0f} min", minutes=seconds / 60)
    return tr("{hours:.1f} h", hours=seconds / 3600)
