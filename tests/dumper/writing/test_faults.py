import errno
import multiprocessing
import random
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings

import pytest
import torch

import analyze
from dumper import Dumper, DumperWarning
from dumper.capture.logits import LazyLogits
from dumper.writing import buffers, publisher, writer
from dumper.writing.storage import LocalStorage
from tests.dumper.helpers import random_batch, scalar, table
from tests.dumper.writing import job


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["dumper.recorder", "pandas"])
    return context


def rows_by_step(folder):
    return dict(table(folder).group_by("step").len().sort("step").iter_rows())


def wait_for_records(folder):
    deadline = time.monotonic() + 50
    while not list(folder.glob("*/*/records-*")):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("ending", "status", "last"),
    [
        ("SIGTERM", -signal.SIGTERM, 5),
        ("SIGINT", 1, 5),
        ("exception", 1, 5),
        ("no close", 0, 5),
        ("own handler", 0, 6),
        ("later handler", 0, 6),
        ("workers", 0, 6),
    ],
)
def test_an_ending_loses_nothing(ending, status, last, processes, tmp_path):
    process = processes.Process(target=job.job, args=(str(tmp_path), ending))
    process.start()
    process.join(60)
    assert process.exitcode == status
    assert rows_by_step(tmp_path) == dict.fromkeys(range(1, last + 1), 6)
    assert set(table(tmp_path)["reason"]) == {"scheduled"}
    assert len(table(tmp_path, "steps")) == last * job.MICRO_BATCHES
    assert (tmp_path / "handled").exists() == ending.endswith("handler")


def test_a_script_that_forgets_to_close_loses_nothing(tmp_path):
    subprocess.run([sys.executable, job.__file__, tmp_path, "no close"], check=True)
    assert rows_by_step(tmp_path) == dict.fromkeys(range(1, 6), 6)


def test_a_step_cut_short_is_kept_but_marked(processes, tmp_path):
    process = processes.Process(target=job.job, args=(str(tmp_path), "mid-step"))
    process.start()
    process.join(60)
    assert table(tmp_path).filter(reason="interrupted")["step"].to_list() == [6, 6]


@pytest.mark.parametrize(("ending", "seed"), [("idle", 0), *(("endless", n) for n in range(3))])
def test_a_kill_leaves_whole_steps(ending, seed, processes, tmp_path):
    process = processes.Process(target=job.job, args=(str(tmp_path), ending))
    process.start()
    wait_for_records(tmp_path)
    time.sleep(random.Random(seed).random() / 4)
    process.kill()
    process.join()
    found = rows_by_step(tmp_path)
    assert found == dict.fromkeys(range(1, 6 if ending == "idle" else len(found) + 1), 6)
    assert not analyze.load(tmp_path).damaged


def outgrow_the_disk(folder, results):
    """The kernel refuses writes, as it does on a full disk."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with Dumper(folder, task="causal", every=1) as dump:
            for step in range(1, 7):
                resource.setrlimit(resource.RLIMIT_FSIZE, (100 if 2 < step < 6 else hard, hard))
                job.run_step(dump, step)
                dump.flush()
    results.put([str(warning.message) for warning in caught])


def test_a_full_disk_warns_once_and_catches_up(processes, tmp_path):
    results = processes.Queue()
    processes.Process(target=outgrow_the_disk, args=(str(tmp_path), results)).start()
    (message,) = results.get(timeout=60)
    assert "could not write the dump" in message
    assert rows_by_step(tmp_path) == dict.fromkeys(range(1, 7), 6)
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_long_outage_is_bounded_and_counted(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(publisher, "BACKLOG_BYTES", 10_000)
    with (
        pytest.warns(DumperWarning, match="Read-only") as caught,
        Dumper(tmp_path, task="causal", every=1) as dump,
        monkeypatch.context() as outage,
    ):
        outage.setattr(LocalStorage, "write", refuse)
        for step in range(1, 21):
            dump.record(step, *random_batch())
            dump.flush()
    assert len(caught) == 1
    kept = len(rows_by_step(tmp_path))
    assert 0 < kept < 20
    assert analyze.statistics(analyze.load(tmp_path)).events.dropped_batches == 20 - kept


def test_a_folder_that_vanishes_is_made_again(tmp_path):
    folder = tmp_path / "dump"
    with (
        pytest.warns(DumperWarning, match="was deleted"),
        Dumper(folder, list("abc"), task="causal", every=1) as dump,
    ):
        dump.record(1, *random_batch())
        dump.flush()
        shutil.rmtree(folder)
        dump.record(2, *random_batch())
    assert rows_by_step(folder) == {2: 3}
    assert analyze.load(folder).vocabulary.decode([0]) == "a"
    assert scalar(folder, "dropped_batches") == {2: 1}


def test_slow_storage_does_not_hold_training(tmp_path, monkeypatch):
    free, write = threading.Event(), LocalStorage.write
    monkeypatch.setattr(LocalStorage, "write", lambda *call: (free.wait(60), write(*call)))
    monkeypatch.setattr(writer, "QUEUE_BYTES", 50_000)
    with (
        pytest.warns(DumperWarning, match="too slow") as caught,
        Dumper(tmp_path, task="causal", every=1) as dump,
    ):
        for step in range(1, 51):
            dump.record(step, *random_batch())
        free.set()
    assert len(caught) == 1
    kept = len(rows_by_step(tmp_path))
    assert kept < 20
    assert analyze.statistics(analyze.load(tmp_path)).events.dropped_batches == 50 - kept


def too_large():
    return LazyLogits((3, 5, 20), lambda *_: torch.empty(1 << 60, dtype=torch.uint8))


def test_no_memory_drops_a_batch_and_keeps_its_step_out_of_the_curves(tmp_path):
    batch, logits = random_batch()
    with pytest.warns(DumperWarning, match="step 1"), Dumper(tmp_path, task="causal") as dump:
        dump.record(1, batch, logits)
        dump.record(1, batch, too_large())
        dump.record(2, batch, logits)
    reasons = table(tmp_path).select("step", "reason").unique(maintain_order=True).rows()
    assert reasons == [(1, "interrupted"), (2, "scheduled")]
    assert sum(scalar(tmp_path, "dropped_batches").values()) == 1


def test_strict_raises(tmp_path):
    batch, logits = random_batch()
    with pytest.raises(RuntimeError), Dumper(tmp_path, task="causal", strict=True) as dump:
        dump.record(1, batch, too_large())
    (tmp_path / "file").touch()
    with pytest.raises(OSError), Dumper(tmp_path / "file/x", task="causal", strict=True) as dump:
        dump.record(1, batch, logits)


def test_a_pause_inside_a_step_writes_none_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(buffers, "IDLE_SECONDS", 0)
    with Dumper(tmp_path, task="causal", every=1) as dump:
        job.run_step(dump, 1)
        job.run_step(dump, 2, 2)
        dump.flush()
        assert rows_by_step(tmp_path) == {1: 6}


def test_the_size_cap_holds(tmp_path):
    with (
        pytest.warns(DumperWarning, match="max_bytes"),
        Dumper(tmp_path, task="causal", every=1, max_bytes=40_000) as dump,
    ):
        for step in range(1, 20):
            dump.record(step, *random_batch())
            dump.flush()
    assert 20_000 < sum(path.stat().st_size for path in tmp_path.rglob("*.parquet")) <= 40_000


def test_close_gives_the_signals_back(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    one, two = (Dumper(tmp_path / name, task="causal") for name in "ab")
    for dump in (one, two):
        dump.record(1, *random_batch())
    one.close()
    two.close()
    assert signal.getsignal(signal.SIGTERM) is before
