"""A real Dask cluster on loopback."""

import gc
import os
import socket

import distributed
import pytest

import analyze
from analyze import RanklensError
from analyze.dump import frames
from analyze.scan import scan, workers
from tests.analyze.helpers import assert_same_statistics, files
from tests.analyze.scan.jobs import DieOnce


@pytest.fixture(scope="module")
def address():
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(autouse=True)
def one_task_per_file(monkeypatch):
    monkeypatch.setattr(frames, "_BATCH_FILES", 1)


@pytest.mark.parametrize("least_tasks", [1, 32])
def test_results_equal_the_local_ones(address, folder, reads, monkeypatch, least_tasks):
    monkeypatch.setattr("analyze.scan.passes._LEAST_TASKS", least_tasks)
    files(folder)[1].write_bytes(b"")
    remote = analyze.load(folder, scheduler=address, cache=False)
    reads.clear()
    found = analyze.statistics(remote)
    assert [damage.reason for damage in remote.damaged] == ["it is empty"]
    assert reads == []
    assert_same_statistics(found, analyze.statistics(analyze.load(folder, cache=False)))


def test_the_whole_report_equals_the_local_one(address, original):
    remote, local = (
        analyze.build_report(analyze.load(original, scheduler=scheduler, cache=False))
        for scheduler in (address, None)
    )
    assert remote.data == local.data


def test_results_survive_a_killed_worker(address, original, tmp_path):
    mark = tmp_path / "killed"
    job = DieOnce(origin=1, top_k=5, task="seq2seq", mark=str(mark), spared=os.getpid())
    remote = scan(analyze.load(original, scheduler=address, cache=False), job)
    assert int(mark.read_text()) != os.getpid()
    local = scan(analyze.load(original, cache=False), job)
    for name, frame in local.items():
        assert sorted(map(repr, remote[name].rows())) == sorted(map(repr, frame.rows())), name


def test_no_scheduler_is_a_clear_error(original, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        dump = analyze.load(original, scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(RanklensError, match="no Dask scheduler answers"):
            analyze.statistics(dump)
    gc.collect()  # a client that failed to start keeps its thread until it is collected
