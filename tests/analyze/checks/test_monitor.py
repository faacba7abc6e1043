"""`analyze check --follow`. Each of its pauses lets the run take a step."""

import json
import random

import pytest
import torch
from click.testing import CliRunner

from analyze.cli import main
from analyze.report import show
from dumper import Dumper
from tests.analyze.checks import helpers as h


def training(path, steps=10, fault=None, metrics=None, interrupted=False, burst=0, every=1):
    """The first `burst` steps come at once."""
    rng = random.Random(0)
    yield
    with Dumper(path, h.PIECES, task="causal", special_ids=h.SPECIAL_IDS, every=every) as dump:
        for step in range(1, steps + 1):
            batch = h.causal_batch([h.sentence(rng) for _ in range(16)])
            if fault:
                fault(batch, step)
            logits = torch.zeros(*batch["labels"].shape, len(h.PIECES))
            dump.record(step, batch, logits, metrics=metrics and metrics(step))
            if step > burst:
                dump.flush()
                yield
        if interrupted:
            raise KeyboardInterrupt
    yield


@pytest.fixture
def follow(tmp_path, monkeypatch):
    def run(*options, **settings):
        progress = training(tmp_path / "dump", **settings)
        monkeypatch.setattr(show, "sleep", lambda _: next(progress))
        return CliRunner().invoke(main, ["check", str(tmp_path / "dump"), "--follow", *options])

    return run


@pytest.mark.parametrize(
    ("fault", "interrupted", "status"),
    [(None, False, 0), (None, True, 130), (h.mask_eos, False, 1), (h.mask_eos, True, 1)],
)
def test_it_waits_tells_once_and_ends_with_the_right_status(follow, fault, interrupted, status):
    result = follow(steps=4, fault=fault, interrupted=interrupted)
    assert "waiting" in result.stderr
    assert result.stdout.count("[eos-masked]") == bool(fault)
    assert ("The checks read" in result.stdout) != interrupted
    assert result.exit_code == status


def test_a_run_that_has_ended_is_checked_once(tmp_path):
    h.record(tmp_path, batch=h.mask_eos)
    plain, followed = (
        CliRunner().invoke(main, ["check", str(tmp_path), *more]) for more in ([], ["--follow"])
    )
    assert (followed.stdout, followed.exit_code) == (plain.stdout, 1)


@pytest.mark.parametrize("scaler", [False, True])
def test_a_rate_of_zero_is_borne_while_a_scaler_skips_the_first_steps(follow, scaler):
    def metrics(step):
        return {"learning_rate": 0.0} | ({"skipped": 1} if scaler else {})

    result = follow("--json", steps=6, burst=4, metrics=metrics, interrupted=True)
    codes = [json.loads(line)["code"] for line in result.stdout.splitlines()]
    assert codes == ["learning-rate-zero"] * (not scaler)


def test_a_late_fault_is_told_though_the_sample_is_small(follow):
    def late(batch, step):
        if step == 200:
            h.mask_eos(batch, step)

    result = follow("--json", "--sample=1000", steps=201, burst=197, fault=late, interrupted=True)
    [finding] = map(json.loads, result.stdout.splitlines())
    assert (finding["code"], finding["first_step"]) == ("eos-masked", 200)


def test_a_fault_of_the_scalars_is_told_between_recorded_steps(follow):
    def metrics(step):
        return {"learning_rate": 0.1 * (step < 20)}

    result = follow("--json", steps=24, burst=17, every=100, metrics=metrics, interrupted=True)
    [finding] = map(json.loads, result.stdout.splitlines())
    assert (finding["code"], finding["first_step"]) == ("learning-rate-zero", 20)
