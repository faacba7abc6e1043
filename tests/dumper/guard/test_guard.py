"""`on_fault=`, with the real monitor. The runs flush, so that no test waits for a file's turn."""

import contextlib
import errno
import json
import os
import pickle
import socket
import subprocess
import sys
import warnings
from pathlib import Path

import psutil
import pytest

from dumper import DumperCallback, DumperWarning, TrainingFault, guard
from dumper.capture.logits import LazyLogits
from dumper.writing.storage import LocalStorage
from tests.dumper.guard import runs
from tests.dumper.guard.runs import READY


@pytest.fixture
def said():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", DumperWarning)
        yield caught
    children = psutil.Process().children()
    assert [child for child in children if "analyze.cli.monitor" in child.cmdline()] == []


@contextlib.contextmanager
def job(name, folder, **variables):
    with subprocess.Popen(
        [sys.executable, "-m", "tests.dumper.guard.runs", name, str(folder)],
        cwd=Path(__file__).parents[3],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_stop_raises_at_the_start_of_a_step_and_tells_once(tmp_path, said):
    with pytest.raises(TrainingFault) as raised, runs.dumper(tmp_path, on_fault="stop") as dump:
        for step in runs.steps():
            runs.feed(dump, step)
            try:
                runs.feed(dump, step, seed=1)
            except TrainingFault:
                pytest.fail("stopped between two micro-batches")
            if step == 4:
                dump.flush()
    fault = pickle.loads(pickle.dumps(raised.value))
    assert (fault.code, fault.severity, fault.finding["first_step"]) == ("eos-masked", "error", 1)
    [warning] = said
    assert "[eos-masked]" in str(warning.message)
    assert fault.fix.split()[0] in str(warning.message)
    assert fault.finding["example"] is None and "⟦" not in str(warning.message)


def test_stop_raises_when_a_short_loop_closes(tmp_path, said):
    with (
        pytest.raises(TrainingFault, match="eos-masked"),
        runs.dumper(tmp_path, on_fault="stop") as dump,
    ):
        runs.feed(dump, 1)


def test_a_short_run_gets_its_final_check_and_a_fixed_resume_is_left_alone(
    tmp_path, said, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    for name in ("analyze.py", "dumper.py", "reports.py"):
        Path(name).write_text("raise SystemExit('the script of a user')")
    Path("sitecustomize.py").write_text("import sys; sys.path.insert(0, '.'); print('x', end='')")
    faults = []
    with runs.dumper("dumps", on_fault=faults.append, every=1) as dump:
        for step in range(1, 13):
            runs.feed(dump, step)
    with runs.dumper("dumps", on_fault=faults.append, every=1) as dump:
        for step in range(7, 10):
            runs.feed(dump, step, broken=False)
    assert [fault.code for fault in faults] == ["eos-masked"]
    assert said == []


def imitate(monkeypatch, code):
    monkeypatch.setattr(guard, "COMMAND", [sys.executable, "-c", code])


def test_a_warning_never_stops(tmp_path, said, monkeypatch):
    fault = {"code": "any", "severity": "warning", "message": "", "fix": "", "text": "a doubt"}
    imitate(
        monkeypatch, f"{READY}print({json.dumps({'fault': fault})!r}, flush=True); input(); input()"
    )
    with runs.dumper(tmp_path, on_fault="stop") as dump:
        steps = runs.steps()
        while not said:
            runs.feed(dump, next(steps))
        for _ in range(4):
            runs.feed(dump, next(steps))
    assert [str(item.message) for item in said] == ["ranklens: a doubt"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("raise MemoryError('no room')", "MemoryError: no room"),
        ("import os; os.kill(os.getpid(), 9)", "exit status -9"),
        ("import time; time.sleep(600)", "no answer"),
    ],
)
def test_a_failed_monitor_costs_one_warning(tmp_path, said, monkeypatch, code, cause):
    imitate(monkeypatch, code)
    if cause == "no answer":
        monkeypatch.setattr(guard, "FINAL_CHECK_SECONDS", 0.1)
    with runs.dumper(tmp_path, on_fault="warn", strict=True) as dump:
        for step in range(1, 20):
            runs.feed(dump, step)
    [warning] = said
    assert cause in str(warning.message) and "no longer checked" in str(warning.message)


@pytest.mark.parametrize(
    "cause", ["did not start", "not initialized", "in memory", "cannot be written"]
)
def test_stop_raises_at_the_first_step_if_it_cannot_guard(tmp_path, said, monkeypatch, cause):
    imitate(monkeypatch, "import no_such_package" if cause == "did not start" else "input()")
    if cause == "not initialized":
        monkeypatch.setenv("RANK", "0")
        monkeypatch.setenv("WORLD_SIZE", "2")
    (tmp_path / "file").touch()
    paths = {"in memory": "memory://guarded", "cannot be written": tmp_path / "file" / "dump"}
    dump = runs.dumper(paths.get(cause, tmp_path / "dump"), on_fault="stop")
    with pytest.raises(RuntimeError, match=cause), dump:
        runs.feed(dump, 1)


def test_stop_does_not_train_on_without_a_monitor(tmp_path, said, monkeypatch):
    imitate(monkeypatch, f"{READY}raise MemoryError")
    with (
        pytest.raises(TrainingFault, match="guard-failed"),
        runs.dumper(tmp_path, on_fault="stop") as dump,
    ):
        for step in runs.steps():
            runs.feed(dump, step, broken=False)


def fill_the_disk(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(LocalStorage, "write", refuse)


@pytest.mark.parametrize("cause", ["No space left", "max_bytes", "could not be recorded"])
def test_stop_does_not_train_on_when_recording_has_stopped(tmp_path, said, monkeypatch, cause):
    imitate(monkeypatch, f"{READY}input(); input()")
    options = {"max_bytes": 40_000} if cause == "max_bytes" else {}
    labels = {"input_ids": [[1, 2]], "labels": [[1, 2]]}
    with (
        pytest.raises(TrainingFault, match=f"guard-failed.*{cause}"),
        runs.dumper(tmp_path, on_fault="stop", every=1, **options) as dump,
    ):
        for step in range(1, 30):
            if step == 3 and cause == "No space left":
                fill_the_disk(monkeypatch)
            if step >= 3 and cause == "could not be recorded":
                dump.record(step, labels, LazyLogits((1, 2, 5), lambda *_: 1 / 0))
            else:
                runs.feed(dump, step, broken=False)
            dump.flush()
            if step == 3 and cause == "No space left":
                # Not earlier: with a limit of 0, any write that is under way counts as an outage.
                monkeypatch.setattr(guard, "OUTAGE_SECONDS", 0)
    assert 1 < step < 29


def test_stop_survives_a_short_outage_unless_the_run_ends_in_it(tmp_path, said, monkeypatch):
    imitate(monkeypatch, f"{READY}input(); input()")
    dump = runs.dumper(tmp_path, on_fault="stop", every=1)
    for step in range(1, 6):
        with monkeypatch.context() as outage:
            if step == 3:
                fill_the_disk(outage)
            runs.feed(dump, step, broken=False)
            dump.flush()
    assert not any("guard-failed" in str(warning.message) for warning in said)
    fill_the_disk(monkeypatch)
    with pytest.raises(TrainingFault, match="No space left"):
        dump.close()


def test_a_wrong_option_is_refused_where_it_is_given(tmp_path):
    for make in (runs.dumper, DumperCallback):
        with pytest.raises(ValueError, match="on_fault='halt'"):
            make(tmp_path, on_fault="halt")


def test_the_monitor_ends_with_a_killed_run(tmp_path):
    with job("with_a_forked_worker", tmp_path) as process:
        monitor, worker = (psutil.Process(int(pid)) for pid in process.stdout.readline().split())
        try:
            assert monitor.nice() > psutil.Process(process.pid).nice() or monitor.nice() == 19
            process.kill()
            with contextlib.suppress(psutil.NoSuchProcess):
                assert any(monitor.status() == psutil.STATUS_ZOMBIE for _ in runs.steps())
            assert worker.status() != psutil.STATUS_ZOMBIE
        finally:
            worker.kill()


def test_a_loop_that_never_closes_gets_its_final_check_at_exit(tmp_path):
    with job("never_closed", tmp_path) as process:
        assert process.communicate()[1].count("[eos-masked]") == 1
        assert process.returncode == 0


def test_two_processes_stop_at_one_step_or_not_at_all(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2"}
    group["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with (
        job("two_processes", tmp_path, RANK="0", **group) as zero,
        job("two_processes", tmp_path, RANK="1", **group) as one,
    ):
        for process in (zero, one):
            errors = process.communicate(timeout=500)[1]
            assert process.returncode == 0, errors
    first, second = (json.loads((tmp_path / f"process{n}.json").read_text()) for n in (0, 1))
    assert first["out of step"] == second["out of step"] > 500
    assert first["together"] == second["together"]
    assert first["together"]["code"] == "eos-masked"
    assert first["full"] == second["full"] and first["full"]["code"] == "guard-failed"
    assert "not every process" in first["alone"]
