"""The findings about a run's result: on scripted probes, and on tiny models that are trained."""

import math
import random
import re
from dataclasses import replace

import pytest
import torch

import analyze
from analyze.checks.monitor import LiveChecker
from benchmarks.faults.corpora import generated
from benchmarks.faults.training import Workshop
from benchmarks.results.__main__ import CODES
from benchmarks.results.runs import RUNS
from benchmarks.results.training import train
from dumper import Dumper
from tests.analyze.checks import helpers as h
from tests.analyze.stats import scripted as s


def results(diagnosis):
    return {finding.code: finding for finding in diagnosis.problems if finding.code in CODES}


def limits(diagnosis):
    return " ".join(sentence.en for sentence in diagnosis.limits)


def test_forgetting_has_its_step_its_size_and_an_example(tmp_path):
    answers = {0: s.right, 5: s.right, 10: s.one_answer, 20: s.one_answer}
    paths = {step: f"out/{step}" for step in (5, 10, 20)}
    dump = s.dump(tmp_path, s.general(answers) + s.curve("train", {0: 3, 20: 1}), paths)
    diagnosis = analyze.diagnose(dump)
    (finding,) = results(diagnosis).values()
    assert (finding.code, finding.first_step, finding.affected) == ("forgetting", 10, 10)
    lines = {line.side: str(line) for line in finding.example.lines}
    assert (lines["before"], lines["after"]) == ("bal", "secret")
    assert "out/5" in finding.fix.en and "out/5" in diagnosis.best_checkpoint.en
    narrow = analyze.diagnose(dump, ["forgetting"])
    assert (results(narrow), narrow.ignored) == ({}, ("forgetting",))


def test_an_all_clear_says_what_it_does_not_cover(tmp_path):
    loops = [s.probe(20, "train", n, [1.0] * 3, generated_ids=[7] * 12) for n in range(20, 24)]
    rows = s.general({0: s.one_answer, 20: s.one_answer}) + s.curve("train", {0: 3, 20: 1})
    diagnosis = analyze.diagnose(s.dump(tmp_path, rows + loops))
    assert results(diagnosis) == {}
    for words in (
        "4 repeat themselves and 4 do not stop",
        "Overfitting could not be checked, because no held-out set",
        "Forgetting could not be checked, because the base model answered fewer",
        "analyze verify MODEL",
    ):
        assert words in limits(diagnosis)


STALLS = {
    "flat": ({0: 3.0, 20: 2.999}, {}, True),
    "a small but clear gain": ({0: 3.0, 20: 2.95}, {}, False),
    "solved from the start": ({0: 0.02, 20: 0.02}, {}, False),
    "warming up": ({0: 3.0, 20: 3.0}, {"metrics": lambda step: {"learning_rate": step}}, False),
    "barely started": ({0: 3.0, 10: 3.0}, {"steps": 10}, False),
}


@pytest.mark.parametrize("name", STALLS)
def test_not_learning_needs_time_and_room_to_learn(tmp_path, name):
    losses, options, is_found = STALLS[name]
    dump = s.dump(tmp_path, s.curve("train", losses, noise=0.001), **options)
    assert list(results(analyze.diagnose(dump))) == ["not-learning"] * is_found


def test_a_loss_that_rose_is_one_finding_that_advises_a_lower_rate(tmp_path):
    diagnosis = analyze.diagnose(s.dump(tmp_path, s.curve("train", {0: 3.0, 20: 5.0})))
    (finding,) = diagnosis.problems
    assert (finding.code, finding.symptoms) == ("loss-rising", ("not-learning",))


def test_a_loss_that_rose_because_gradients_add_up_is_one_finding(tmp_path):
    torch.manual_seed(0)
    rng, size = random.Random(0), len(h.PIECES)
    model = torch.nn.Sequential(torch.nn.Embedding(size, 16), torch.nn.Linear(16, size))
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    options = {"task": "causal", "special_ids": h.SPECIAL_IDS, "every": 5}
    with Dumper(tmp_path, h.PIECES, model=model, optimizer=optimizer, **options) as dump:
        for step in range(1, 201):
            batch = h.causal_batch([h.sentence(rng) for _ in range(4)])
            logits = model(batch["input_ids"])
            loss = torch.nn.functional.cross_entropy(logits[:, :-1].mT, batch["labels"][:, 1:])
            loss.backward()
            optimizer.step()
            dump.record(step, batch, logits, loss=loss)
    (finding,) = analyze.diagnose(analyze.load(tmp_path)).problems
    assert finding.code == "gradients-not-cleared" and "loss-rising" in finding.symptoms


def test_the_guard_waits_until_well_after_warm_up(tmp_path):
    checker, told = LiveChecker(), []
    batch = h.causal_batch([h.sentence(random.Random(n)) for n in range(4)])
    logits = torch.zeros(*batch["labels"].shape, len(h.PIECES))
    with Dumper(tmp_path, h.PIECES, task="causal", special_ids=h.SPECIAL_IDS, every=60) as dump:
        for step in range(1, 241):
            rate = min(step / 110, 1.0)
            dump.record(step, batch, logits, loss=4.17, metrics={"learning_rate": rate})
            if step in (100, 180, 240):
                dump.flush()
                found = checker.new_findings(analyze.load(tmp_path, cache=False))
                told += [step for f in found if "not-learning" in (f.code, *f.symptoms)]
    assert told == [240]


@pytest.mark.parametrize(("last_margin", "severity"), [(0.1, "note"), (-0.1, "warning")])
def test_a_classifier_overfits_only_if_its_accuracy_falls_too(tmp_path, last_margin, severity):
    labels = torch.arange(40) % 2
    batch = {"input_ids": torch.arange(40)[:, None].expand(40, 3) + 5, "labels": labels}

    def logits(margins):
        return torch.nn.functional.one_hot(labels) * torch.tensor(margins)[:, None]

    held_out = {1: [3.0] * 30 + [0.1] * 10, 2: [0.4] * 30 + [last_margin] * 10}
    with Dumper(tmp_path, h.PIECES, task="classification", every=1, strict=True) as dump:
        for step, margins in held_out.items():
            other_rows = batch | {"input_ids": batch["input_ids"][:, :2]}
            dump.record(step, other_rows, logits([2.0**step] * 40))
            dump.record(step, batch, logits(margins), split="eval")
    findings = analyze.diagnose(analyze.load(tmp_path)).findings
    assert [f.severity for f in findings if f.code == "overfitting"] == [severity]


TRAINED = {
    "chat, LoRA at 1e-5": {"steps": 16, "warm_steps": 10},
    "BERT at 1e-6, Chinese": {"steps": 18},
    "Llama at 1e-6, Lightning": {"steps": 18, "warm_steps": 0, "evaluations": 1},
    "a hand-written decoder at 1e-6": {"steps": 48, "batch": 8},
    "chat, 64 rows": {"rows": 8, "warm_steps": 60, "steps": 30, "evaluations": 3},
    "BART, 48 Chinese rows": {"rows": 8, "batch": 8, "steps": 90, "saves": False},
    "DPO at 3e-3": {"steps": 20, "warm_steps": 80},
    "T5, a fine-tune": {"steps": 18, "warm_steps": 10},
}


@pytest.fixture(scope="module")
def workshop():
    return Workshop(generated(0, 1000), 0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TRAINED)
def test_a_trained_model_gets_the_finding_of_its_result(tmp_path, workshop, name):
    run = replace(next(run for run in RUNS if run.name == name), **TRAINED[name])
    train(workshop, run, tmp_path)
    diagnosis = analyze.diagnose(analyze.load(tmp_path, cache=False))
    found = results(diagnosis)
    assert list(found) == [run.code] * bool(run.code)
    assert all(finding.example.lines for finding in found.values())
    if name == "chat, LoRA at 1e-5":
        assert "The run uses LoRA." in found["not-learning"].message.en
    if name == "BERT at 1e-6, Chinese":
        assert "The run does not use LoRA." in found["not-learning"].message.en
    if run.code == "chosen-falling":
        message = found["chosen-falling"].message.en
        change, percent = re.search(r"by (\S+) .* is (\d+)% less likely", message).groups()
        assert int(percent) == pytest.approx(100 * (1 - math.exp(float(change))), abs=1)
    if run.code == "overfitting":
        assert bool(diagnosis.best_checkpoint) == run.saves


def test_answers_that_do_not_stop_are_counted_although_eos_is_no_label(tmp_path):
    labels = [-100, -100, 7, 8, 9]
    loops = [
        s.probe(20, "train", n, [1.0] * 3, generated_ids=[7] * 12, labels=labels)
        | {"input_ids": [h.BOS, 6, 7, 8, 9]}
        for n in range(20, 24)
    ]
    dump = s.dump(tmp_path, s.curve("train", {0: 3, 20: 1}) + loops)
    assert "4 repeat themselves and 4 do not stop" in limits(analyze.diagnose(dump))


@pytest.mark.parametrize(
    ("held_out", "severities"),
    [
        ([4.1, 4.0, 4.01, 4.02, 4.03, 4.04, 4.05], ["note"]),
        ([4.1, 4.0, 4.03, 4.01, 4.04, 4.02, 4.05], []),
        ([4.1, 4.0, 4.001, 4.002, 4.003, 4.004, 4.005], []),
        ([0.2, 0.1, 0.102, 0.104, 0.106, 0.108, 0.11], ["note"]),  # over 5%, but under 0.02 nats
        ([4.1, 4.0, 4.1, 4.2, 4.3, 4.4, 4.5], ["warning"]),
    ],
)
def test_a_small_but_steady_rise_in_held_out_loss_is_a_note(tmp_path, held_out, severities):
    rows = s.curve("eval", dict(zip(range(0, 35, 5), held_out, strict=True)), noise=0)
    dump = s.dump(tmp_path, rows + s.curve("train", {0: 4, 30: 2}), steps=30)
    found = [f for f in analyze.diagnose(dump).findings if f.code == "overfitting"]
    assert [finding.severity for finding in found] == severities
    assert all(("5 evaluations in a row" in f.message.en) == (f.severity == "note") for f in found)


@pytest.mark.parametrize(("rate", "advice"), [(1e-5, "try 0.0001."), (1e-2, "2e-5 is usual")])
def test_a_loss_that_hardly_moves_needs_a_rate_many_times_higher(tmp_path, rate, advice):
    rows = s.curve("train", {0: 3.0, 20: 2.999}, noise=0.001)
    dump = s.dump(tmp_path, rows, metrics=lambda step: {"learning_rate": rate})
    finding = results(analyze.diagnose(dump))["not-learning"]
    assert advice in finding.fix.en
    assert "LoRA" not in finding.message.en  # the parameters were not recorded
