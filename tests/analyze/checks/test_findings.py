import math
from functools import partial

import pytest
import torch

from analyze.checks.catalog import CHECKS
from tests.analyze.checks.helpers import (
    BOS,
    EOS,
    PAD,
    UNK,
    check,
    codes,
    mask_eos,
    plain_loss,
    record,
)
from tests.analyze.report.helpers import mixture


def test_every_check_of_the_task_passes_or_says_why_it_could_not_run(tmp_path):
    diagnosis = check(record(tmp_path))
    reasons = {item.code: item.reason.en for item in diagnosis.skipped}
    assert diagnosis.findings == ()
    assert "not recorded" in reasons["learning-rate-zero"]
    assert sorted([*diagnosis.passed, *reasons]) == sorted(
        item.code for item in CHECKS if "causal" in item.tasks
    )


def test_a_finding_has_its_extent_its_first_step_and_the_place(tmp_path):
    doubled = []

    def double(ids, step, rng):
        if step >= 7 and (rng.random() < 0.1 or not doubled):
            doubled.append(step)
            return [BOS, *ids]
        return ids

    (finding,) = check(record(tmp_path, double)).findings
    assert (finding.code, finding.severity, finding.confirmed) == ("bos-doubled", "error", True)
    assert (finding.first_step, finding.affected) == (7, len(doubled))
    assert str(finding.example.lines[0]).startswith("⟦<s><s>⟧ secret")
    assert finding.example.positions == (0, 1)


def test_symptoms_fold_under_their_cause_and_are_ignored_with_it(tmp_path):
    def forget_padding(tensors, step):
        tensors["labels"] = tensors["input_ids"].clone()
        tensors["attention_mask"][:] = 1

    (finding,) = check(record(tmp_path, batch=forget_padding)).findings
    assert (finding.code, finding.symptoms) == ("padding-in-loss", ("attention-mask-wrong",))
    diagnosis = check(tmp_path, ignore=["padding-in-loss"])
    assert (diagnosis.findings, diagnosis.ignored) == ((), ("padding-in-loss",))


def test_a_suspected_cause_does_not_hide_a_worse_result(tmp_path):
    findings = check(mixture(tmp_path, padded=True)).findings
    found = {finding.code: finding.confirmed for finding in findings}
    assert (found["padding-in-loss"], found["group-loss-rising"]) == (False, True)


def test_two_causes_give_two_findings(tmp_path):
    record(tmp_path, lambda ids, step, rng: [BOS, *ids], mask_eos)
    assert codes(tmp_path) == ["bos-doubled", "eos-masked"]


@pytest.mark.parametrize("special_ids", [None, {"pad": PAD, "eos": EOS}])
def test_structure_is_checked_without_a_tokenizer(tmp_path, special_ids):
    diagnosis = check(record(tmp_path, batch=mask_eos, tokenizer=None, special_ids=special_ids))
    assert [finding.code for finding in diagnosis.findings] == ["eos-masked"]
    assert "text-garbled" in [item.code for item in diagnosis.skipped]


def test_special_tokens_are_known_by_their_spelling(tmp_path):
    record(tmp_path, lambda ids, step, rng: [*ids[:3], UNK, *ids[3:]], special_ids=None)
    assert codes(tmp_path) == ["unknown-tokens"]


@pytest.mark.parametrize(
    ("ignore_index", "found"), [(-100, [("padding-in-loss", "error")]), (PAD, [])]
)
def test_the_loss_tells_whether_padding_is_trained_on(tmp_path, ignore_index, found):
    record(
        tmp_path,
        batch=lambda tensors, step: tensors.update(labels=tensors["input_ids"]),
        loss=partial(plain_loss, ignore_index=ignore_index),
    )
    assert [(f.code, f.severity) for f in check(tmp_path).findings] == found


def test_a_loop_that_shifts_without_saying_so_is_not_blamed_for_shifting_twice(tmp_path):
    def shift(tensors, step):
        labels = tensors["labels"][:, 1:]
        tensors.update({key: value[:, :-1] for key, value in tensors.items()}, labels=labels)

    def loss(logits, labels):
        return torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels)

    assert codes(record(tmp_path / "silent", batch=shift, loss=loss)) == []
    assert codes(record(tmp_path / "said", batch=shift, loss=loss, shift=False)) == []


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (partial(plain_loss, label_smoothing=0.2), []),
        (partial(plain_loss, reduction="sum"), []),
        (lambda *args: plain_loss(*args) + 1.5, []),
        (lambda *args: plain_loss(*args).bfloat16(), []),
        (lambda *args: plain_loss(*args) / 8, ["loss-mismatch"]),
        (lambda *args: plain_loss(*args) * 4, ["loss-mismatch"]),
        (lambda *args: plain_loss(*args) * math.nan, ["non-finite"]),
    ],
)
def test_the_loss_is_held_against_the_labels(tmp_path, loss, expected):
    assert codes(record(tmp_path, loss=loss)) == expected


def test_a_rate_among_the_callers_metrics_is_checked(tmp_path):
    record(tmp_path, metrics=lambda step: {"lr": 1e-3 * (step < 6)}, every=100)
    (finding,) = check(tmp_path).findings
    assert (finding.code, finding.first_step, finding.last_step) == ("learning-rate-zero", 6, 12)


def test_a_sample_of_a_long_run_finds_a_late_fault(tmp_path):
    record(tmp_path, batch=lambda t, step: step > 90 and mask_eos(t, step), steps=120)
    diagnosis = check(tmp_path, ignore=["not-learning"], sample=6_000)  # its logits are random
    assert diagnosis.examples < diagnosis.recorded_examples / 2
    assert [(f.code, f.first_step > 90) for f in diagnosis.findings] == [("eos-masked", True)]


def test_a_run_without_any_label_has_one_finding(tmp_path):
    record(tmp_path, batch=lambda tensors, step: tensors["labels"].fill_(-100))
    (finding,) = check(tmp_path).findings
    assert (finding.code, finding.symptoms) == ("no-targets", ("non-finite",))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options",
    [
        {"steps": 1},
        {"loss": None},
        {"split": "eval"},
        {"top_k": 1},
        {"max_examples": 1},
        {"batch": lambda tensors, step: tensors.pop("attention_mask")},
        {"batch": lambda tensors, step: [tensors.pop(k) for k in ("input_ids", "attention_mask")]},
    ],
)
def test_a_sparse_dump_gives_skipped_checks_and_no_alarm(tmp_path, options):
    diagnosis = check(record(tmp_path, **options))
    assert diagnosis.findings == ()
    assert diagnosis.skipped
