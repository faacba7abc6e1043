"""The checks of context, loss, updates and resuming, on loops that really train."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.faults.loops import findings, loops
from dumper import Dumper
from tests.analyze.checks.helpers import check, plain_loss, record

LOOPS = {f"{loop.code or 'healthy'}: {loop.name}": loop for loop in loops()}
NEW_CODES = {
    *("examples-interfere", "padding-changes-output", "loss-weights-uneven", "not-logits"),
    *("gradients-missing", "gradients-not-cleared", "updates-lost", "replicas-diverge"),
    *("dropout-off", "resume-broken"),
}


def states(path):
    return {promise.name: (promise.state, promise.options) for promise in check(path).promises}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_named_by_its_fault_and_by_nothing_else(tmp_path, name):
    loop = LOOPS[name]
    found = findings(loop, tmp_path, audit=not (loop.code and loop.watched))
    assert [finding.code for finding in found] == [loop.code] * bool(loop.code)
    assert all(loop.says in finding.message.en for finding in found)
    assert all(finding.example for finding in found if finding.unit in ("examples", "tokens"))


def test_every_code_has_a_loop():
    assert {loop.code for loop in LOOPS.values()} >= NEW_CODES


def test_only_an_experiment_proves_a_promise(tmp_path):
    loop = LOOPS["healthy: resumed"]
    loop.run(tmp_path / "audited", audit=True)
    loop.run(tmp_path / "watched")
    audited, watched = states(tmp_path / "audited"), states(tmp_path / "watched")
    assert {audited[name][0] for name in ("context", "loss", "updates", "resume")} == {"proven"}
    assert watched["context"] == ("watched", ("audit=True",))


def test_a_checkpoint_between_two_inspections_is_only_watched(tmp_path):
    LOOPS["healthy: resumed after a crash"].run(tmp_path)
    assert states(tmp_path)["resume"][0] == "watched"


def test_the_audit_turns_a_suspicion_into_a_proof_and_marks_the_target(tmp_path):
    loop = LOOPS["examples-interfere: a mask of ones beside position_ids"]
    (watched,), (audited,) = (findings(loop, tmp_path / str(on), on) for on in (False, True))
    assert (watched.confirmed, watched.severity) == (False, "warning")
    assert (audited.confirmed, audited.severity, audited.first_step) == (True, "error", 1)
    assert "⟦" in str(audited.example.lines[0])


def test_a_resume_says_all_that_it_lost(tmp_path):
    loop = replace(LOOPS["resume-broken: the weights"], forgets=("model", "optimizer", "schedule"))
    (found,) = findings(loop, tmp_path, audit=False)
    assert all(part in found.message.en for part in ("step 13", "weights", "optimizer", "schedule"))


def test_ranks_that_an_earlier_release_misaligned_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(Dumper, "_align", lambda *args: None)
    LOOPS["healthy: nanoGPT"].run(tmp_path)
    (found,) = check(tmp_path).findings
    assert (found.code, found.severity) == ("loss-mismatch", "warning")
    assert "does not affect the training" in found.message.en


def test_shifted_labels_are_no_proof_without_a_loss(tmp_path):
    def shift(tensors, step):
        tensors["labels"] = tensors["labels"].roll(-1, 1)
        tensors["labels"][:, -1] = -100

    assert not check(record(tmp_path / "silent", batch=shift, loss=None, steps=3)).findings
    found = check(record(tmp_path / "said", batch=shift, loss=None, steps=3, shift=True)).findings[
        0
    ]
    assert (found.code, found.confirmed) == ("labels-shifted-twice", False)


@pytest.mark.parametrize("trainer", ["Trainer", "Lightning"])
def test_a_callback_user_is_not_told_to_change_the_recorder(tmp_path, trainer):
    def quarter(logits, labels):
        return plain_loss(logits, labels) / 4

    diagnosis = check(record(tmp_path, loss=quarter, settings={"trainer": trainer}))
    (found,) = diagnosis.findings
    advice = [found.fix.en, *(f"{item.reason.en} {item.option}" for item in diagnosis.skipped)]
    assert found.code == "loss-mismatch"
    assert not re.search(r"record\(\)|model=|optimizer=", " ".join(advice))


def test_an_older_dump_says_which_checks_could_not_run():
    diagnosis = check(Path(__file__).parents[3] / "format-1")
    assert {item.code for item in diagnosis.skipped} >= NEW_CODES - {"resume-broken"}
    # Its losses and rates are enough to watch its resume, though not to prove it.
    assert {promise.name: promise.state for promise in diagnosis.promises}["resume"] == "watched"
