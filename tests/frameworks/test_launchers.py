"""`analyze record` with launchers that start two processes on a CPU."""

import socket
import sys

import pytest
import torch

import analyze
from tests.analyze.record import project
from tests.frameworks import helpers


def torchrun(port):
    addresses = ("--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}")
    return ["torchrun", "--nproc-per-node=2", *addresses, project.__file__, "in_each_process"]


def lightning_spawn(port):
    return ["python", project.__file__, "in_spawned_processes"]


@pytest.mark.parametrize("launcher", [torchrun, lightning_spawn])
def test_all_processes_write_one_run(tmp_path, monkeypatch, launcher):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    weights = []
    for prefix in ((), ("analyze", "record", "--preflight", "--on-fault", "warn", "--")):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        # The script replaces PYTHONPATH, as many do, so only ranklens.pth can start the recorder.
        said = helpers.run(*prefix, "env", "PYTHONPATH=", *launcher(port), cwd=tmp_path)
        weights.append(torch.load(tmp_path / "weights.pt"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert said.count("Recorded run-001") == 1
    dump = analyze.load(tmp_path / "dumps")
    assert (len(dump.runs), dump.attempts[0].processes) == (1, 2)
