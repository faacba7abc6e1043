"""Checks of preferences, rewards and classes. Those for supervised text stay out of them."""

from functools import partial

import pytest

import analyze
from tests.analyze.objectives import helpers as h


def falling(speed):
    return partial(h.preferences, chosen=lambda d: -speed * d, rejected=lambda d: -2 * speed * d)


def rewards(solved=lambda done: 0.5, **options):
    return partial(h.rewards, solved=solved, **options)


def fading(done):
    return 2 * 0.01**done


RUNS = {
    "sound preferences": (falling(0.05), {}),
    "sinking": (falling(0.5), {"chosen-falling": "warning"}),
    "own reference": (falling(0.0), {"reference-is-model": "error"}),
    "cut before they differ": (partial(falling(0.0), same=True), {"pairs-identical": "error"}),
    "sound rewards": (rewards(lambda done: 0.2 + done / 2), {}),
    "never rewarded": (rewards(lambda done: 0), {"rewards-flat": "error"}),
    "collapsed": (
        rewards(lambda done: 0.5 - done, entropy=fading),
        {"rewards-flat": "warning", "entropy-collapsed": "warning", "reward-falling": "warning"},
    ),
    "solved": (
        rewards(lambda done: 2 * done, entropy=fading),
        {"rewards-flat": "note", "entropy-collapsed": "note"},
    ),
    "cut": (rewards(cut=lambda done: 0.7), {"completions-cut": "warning"}),
    "less cut": (rewards(cut=lambda done: 1.1 - done / 2), {"completions-cut": "note"}),
    "sound classes": (partial(h.classes, steps=range(101, 131)), {}),
    "one class": (
        partial(h.classes, bias=9.0, steps=range(101, 131)),
        {"classes-unlearned": "warning"},
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_each_run_has_its_findings_and_no_others(tmp_path, name):
    write, expected = RUNS[name]
    diagnosis = analyze.diagnose(analyze.load(write(tmp_path / "dump")))
    assert {finding.code: finding.severity for finding in diagnosis.findings} == expected
    assert all(item.example for item in diagnosis.findings if item.unit == "examples")
    asked = {*diagnosis.passed, *(item.code for item in diagnosis.skipped)}
    assert asked.isdisjoint({"loss-mismatch", "token-not-learned", "unexplained-change"})
    assert "objective" in {category.name for category in diagnosis.promises}
