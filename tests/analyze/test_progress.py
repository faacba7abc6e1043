import io
import sys
import threading

import pytest
from rich.progress import Progress

from analyze import progress
from analyze.progress import track, working


class Stream(io.StringIO):
    """Standard error, on which a test can wait for the display's thread."""

    def __init__(self, terminal):
        super().__init__()
        self.terminal, self.changed = terminal, threading.Condition()

    def isatty(self):
        return self.terminal

    def write(self, text):
        with self.changed:
            self.changed.notify_all()
            return super().write(text)

    def shows(self, text):
        with self.changed:
            return self.changed.wait_for(lambda: text in self.getvalue(), timeout=60)


@pytest.fixture
def stderr(monkeypatch):
    def replace(terminal):
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
        monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0.01)
        monkeypatch.setattr(sys, "stderr", stream := Stream(terminal))
        return stream

    return replace


def test_quick_work_shows_nothing(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 3600)
    assert list(track(iter("abc"), "letters")) == ["a", "b", "c"]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("terminal", [False, True])
def test_nested_steps_show_while_they_block_and_leave_nothing_running(stderr, capsys, terminal):
    stream = stderr(terminal)
    with pytest.raises(KeyError), working("loading [b]\x1b[2J"):
        for _ in track("ab", "letters"):
            assert stream.shows("loading [b]\\x1b[2J: running for")
            assert stream.shows("letters: running for")
            print("a result")
            raise KeyError
    assert ("\x1b" in stream.getvalue()) == terminal
    assert (sys.stderr, capsys.readouterr().out) == (stream, "a result\n")
    assert "progress" not in [thread.name for thread in threading.enumerate()]


def test_the_estimate_follows_the_speed():
    now = [0.0]
    bars = Progress(get_time=lambda: now[0], disable=True)
    known, unknown = (bars.add_task("", total=total, label="rows") for total in (4_000, None))
    for now[0], amount in ((0.0, 0), (10.0, 100)):
        bars.advance(known, amount)
        bars.advance(unknown, amount)
    assert [progress._describe(task).en for task in bars.tasks] == [
        "rows: 100 of 4,000, about 6 min left",
        "rows: 100 done in 10 s",
    ]
