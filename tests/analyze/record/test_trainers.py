"""Real trainers under `analyze record`. Starting one is slow, so each command covers much."""

import shlex
import shutil
import sys
import zipfile

import pytest
import torch

import analyze
from tests.analyze.record import project
from tests.analyze.record.helpers import record


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A project whose own modules have the names of ranklens's packages."""
    folder = tmp_path_factory.mktemp("project")
    shutil.copy(project.__file__, folder / "train.py")
    for name in ("analyze", "dumper", "reports", "sitecustomize"):
        (folder / f"{name}.py").write_text("OWNER = 'user'\n")
    with (folder / "sitecustomize.py").open("a") as file:
        file.write("import reports\nprint('no line break', end='')\n")
    return folder


@pytest.fixture(scope="module")
def done(folder):
    options = ("-o", "my dumps", "--preflight", "--on-fault", "warn", "--top-k", 3, "--every", 1)
    script = f"{shlex.quote(sys.executable)} train.py beside_own_modules; exit $?"
    done = record(folder, *options, "--", "sh", "-c", script, path=[folder])
    assert done.returncode == 0, done.stderr
    return done


def test_each_trainer_is_a_run(folder, done):
    dumps = [analyze.load(folder / "my dumps", run=run) for run in ("run-001", "run-002")]
    assert [dump.header.settings["trainer"] for dump in dumps] == ["SavesWholeModel", "Lightning"]
    assert [(dump.last_step, dump.header.top_k, dump.ended) for dump in dumps] == [(3, 3, True)] * 2
    assert len(dumps[0].runs) == 2
    assert {dump.header.settings["recorded_by"] for dump in dumps} == {"analyze record"}
    assert done.stderr.count("Recorded run-") == 2
    assert "does not resume" not in done.stderr
    assert "analyze report 'my dumps' --run run-002" in done.stderr


def test_the_weights_are_identical(folder, done, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recorded = torch.load(folder / "elsewhere" / "weights.pt")
    torch.testing.assert_close(recorded, project.several(), rtol=0, atol=0)


def test_the_projects_modules_stay_its_own_and_break_nothing(done):
    assert "owners: user user user user" in done.stdout
    assert "A training row as the model receives it" in done.stderr
    assert "guard-failed" not in done.stderr


def test_a_model_that_cannot_be_recorded_still_trains(done):
    assert "warning: Module was not recorded" in done.stderr


def test_checkpoints_hold_nothing_of_ranklens(folder, done):
    files = [path for path in (folder / "elsewhere").rglob("*") if path.is_file()]
    assert {"whole.pt", "trainer_state.json"} <= {path.name for path in files}
    assert any(path.suffix == ".ckpt" and zipfile.is_zipfile(path) for path in files)
    for path in files:  # torch does not compress its archives
        assert not any(word in path.read_bytes() for word in (b"ranklens", b"umper")), path


def test_an_own_callback_is_not_doubled_and_a_failed_preflight_stops(tmp_path):
    done = record(tmp_path, "--preflight", "--", sys.executable, project.__file__, "own_callback")
    assert done.returncode == 1
    assert "Recorded run-001 in own-dumps" in done.stderr
    assert "[eos-masked]" in done.stderr and "Training did not start" in done.stderr
    assert not (tmp_path / "dumps").exists()
