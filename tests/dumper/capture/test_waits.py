import json
import subprocess
import sys

import pytest

KINDS = ["loop", "logits", "no logits", "kept", "offloaded"]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    command = [sys.executable, "-m", "tests.dumper.capture.simulated", tmp_path_factory.mktemp("d")]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


@pytest.mark.parametrize("kind", KINDS)
def test_an_unrecorded_step_never_waits(seen, kind):
    assert seen["runs"][kind]["large"]["unrecorded"] == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_recorded_step_waits_as_often_whatever_its_size(seen, kind):
    run = seen["runs"][kind]
    assert run["small"]["recorded"] == run["large"]["recorded"]
    assert 0 < len(run["large"]["recorded"]) <= 6


@pytest.mark.parametrize("kind", KINDS)
def test_ranks_are_those_of_the_host(seen, kind):
    run = seen["runs"][kind]
    assert run["large"]["ranks"] == run["host"]["ranks"] != []


def test_the_writer_touches_only_its_own_device(seen):
    assert seen["touched"] == [seen["own"]]


def test_the_audit_runs_there_and_allows_for_tf32(seen):
    assert {(obstacle, epsilon) for _, obstacle, epsilon in seen["audit"]} == {(None, 2**-10)}
