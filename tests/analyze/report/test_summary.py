import json

import pytest
import torch

import analyze
from analyze.checks.catalog import RESULT_CODES
from reports.document import Excerpt, walk
from reports.text import format_number
from tests.analyze.objectives import helpers as objectives
from tests.analyze.report.helpers import (
    PIECES,
    batch,
    charts,
    cli,
    logits,
    mixture,
    record,
    recorder,
    run,
)

RISING = [step / 2 for step in range(10)]


NAN = float("nan")


def summary(path):
    return analyze.build_report(path).data["summary"]


@pytest.mark.parametrize(
    ("skills", "held_out", "status", "code", "says"),
    [
        (RISING, (), "learning", None, "still falling"),
        ([0, 2, *[4] * 12], (), "learning", None, "no clear gain in the second half"),
        ([2] * 10, (), "unclear", None, "may be noise"),
        (RISING[::-1], (), "worse", "loss-rising", "training loss rose"),
        ([0, 1, 6, 6, 6, 6, 6, 2, 2, 2], (), "setback", "loss-rising", "from its lowest value"),
        (RISING, [0, 2, 4, 5, 4, 3, 2, 2, 1, 1], "overfitting", "overfitting", "at step 4, to"),
        (RISING, [1] * 8 + [NAN] * 2, "uneven", "eval-non-finite", "From step 9 on"),
        ([2] * 10, RISING, "learning", None, "eval loss fell"),
        ([3] * 5 + [2] * 5, RISING, "learning", None, "Harder batches"),
        ([1, 2, NAN, NAN], (), "non-finite", "non-finite", "From step 3 on"),
        ([2], (), "snapshot", None, "first choice is correct at"),
    ],
)
def test_the_report_and_check_give_one_verdict(tmp_path, skills, held_out, status, code, says):
    report = analyze.build_report(run(tmp_path, skills, held_out))
    assert report.data["summary"]["learning"] == status
    assert says in report.data["summary"]["text"]
    checked = json.loads(cli("check", tmp_path, "--json").stdout)["findings"]
    assert checked == report.data["findings"]
    codes = {code for finding in checked for code in (finding["code"], *finding["symptoms"])}
    assert codes & {*RESULT_CODES, "non-finite"} == {code} - {None}
    overview = report._document.overview
    assert overview.level == (checked[0]["severity"] if code else overview.level)
    assert (overview.level == "ok") == (status == "learning")
    assert not code or overview.verdict.en.startswith(checked[0]["title"])


def test_overfitting_names_the_evaluation_with_the_lowest_loss(tmp_path):
    report = analyze.build_report(run(tmp_path, RISING, [1, 3, 3.1, 3, 3, 3, 3, 3, 2.9, 2.7]))
    lowest = min(report.data["curves"]["eval"], key=lambda row: row["nll"])
    [finding] = [item for item in report.data["findings"] if item["code"] == "overfitting"]
    assert (finding["severity"], finding["first_step"]) == ("warning", lowest["step"])
    assert f"{format_number(lowest['nll'])} at step {lowest['step']}," in finding["message"]
    assert f"stop near step {lowest['step']}" in repr(report)
    silenced = analyze.build_report(tmp_path, ignore="overfitting")
    assert silenced._document.overview.level == "note"


def test_a_small_rise_in_eval_loss_is_only_a_note(tmp_path):
    with recorder(tmp_path) as dump:
        for step, skill in enumerate(RISING, 1):
            record(dump, step, skill)
            fed = batch(999)
            dump.record(step, fed, logits(fed["labels"], 1 if step < 9 else 0.9), split="eval")
    data = analyze.build_report(tmp_path).data
    assert data["summary"]["learning"] == "learning" and "eval loss rose" in data["summary"]["text"]
    assert [f["severity"] for f in data["findings"] if f["code"] == "overfitting"] == ["note"]


def test_overfitting_is_not_checked_without_evaluations(tmp_path):
    skipped = analyze.diagnose(analyze.load(run(tmp_path, RISING))).skipped
    assert "overfitting" in [item.code for item in skipped]


@pytest.mark.parametrize(
    ("code", "make"),
    [
        ("margin-falling", lambda path: objectives.preferences(path, lambda _: 0.01, lambda x: x)),
        ("reward-falling", lambda path: objectives.rewards(path, lambda done: 0.9 - 0.7 * done)),
        (
            "overfitting",
            lambda path: objectives.preferences(
                path, lambda x: x, lambda _: 0.01, held_out=lambda done: 1.2 - done
            ),
        ),
    ],
)
def test_a_falling_margin_or_reward_is_a_finding(tmp_path, code, make):
    data = analyze.build_report(make(tmp_path / "dumps")).data
    [finding] = [item for item in data["findings"] if item["code"] in RESULT_CODES]
    assert (finding["code"], finding["severity"]) == (code, "warning")
    assert finding["message"].split(". ")[0] in data["summary"]["text"]


def test_a_forgotten_group_is_a_finding_and_not_overfitting(tmp_path):
    findings = {
        item.code: item for item in analyze.diagnose(analyze.load(mixture(tmp_path))).findings
    }
    assert "overfitting" not in findings
    assert "“zqcode”" in findings["group-loss-rising"].message.en
    assert "left the training data after step 20" in findings["group-loss-rising"].message.en


def test_a_gain_too_small_for_changing_batches_shows_on_the_same_examples(tmp_path):
    probe = batch(99)
    with recorder(tmp_path) as dump:
        for step in range(1, 5):
            skill = 2 + step / 30
            record(dump, step, skill)
            dump.record(step, probe, logits(probe["labels"], skill), split="probe")
    found = summary(tmp_path)
    assert (found["learning"], found["end"]["split"]) == ("learning", "probe")


def test_guessing_the_commonest_token_is_only_a_beginning(tmp_path):
    with recorder(tmp_path) as dump:
        for step in range(1, 6):
            fed = batch(step, rows=40, length=20)
            scores = logits(fed["labels"], 0, step) * (6 - step)
            scores[..., 1] += step
            dump.record(step, fed, scores)
    assert summary(tmp_path)["learning"] == "early"


def test_the_first_screen_quotes_the_summary(report):
    summary = report.data["summary"]
    assert summary["learning"] == "learning"
    assert f"to {format_number(summary['end']['nll'])} at" in summary["text"]
    assert summary["text"] in repr(report)


def test_the_story_is_in_order_and_quotes_the_curves(report):
    told, curve = report.data["summary"]["story"], report.data["curves"]["train"]
    assert [line["first_step"] for line in told] == sorted(line["first_step"] for line in told)
    assert f"fell from {format_number(curve[0]['nll'])} at" in told[0]["text"]
    assert all(line["text"] in repr(report) for line in told)
    assert "No problem found in: " in repr(report)


def test_a_dump_that_is_mostly_lost_never_reads_as_healthy(tmp_path):
    with recorder(tmp_path) as dump:
        for step, skill in enumerate(RISING, 1):
            record(dump, step, skill)
            dump.flush()
    for path in sorted(tmp_path.rglob("records-*"))[2:-2]:
        path.unlink()
    found = analyze.build_report(tmp_path)
    assert found._document.overview.level == "warning"
    assert "Too little of the dump could be read" in repr(found)
    assert "step 3: 6 corrupted or missing files" in repr(found)


def test_a_fault_leads_and_qualifies_a_falling_loss(tmp_path):
    with recorder(tmp_path) as dump:
        for step in range(1, 7):
            fed = batch(step, rows=30)
            fed["labels"] = torch.nn.functional.pad(fed["labels"], (0, 6), value=0)
            dump.record(step, fed, logits(fed["labels"], step, step))
    found = analyze.build_report(tmp_path)
    overview, finding = found._document.overview, found.data["findings"][0]
    assert (finding["code"], found.data["summary"]["learning"]) == ("padding-in-loss", "learning")
    assert (overview.verdict.en, overview.level) == (f"{finding['title']} (suspected)", "error")
    assert f"Usual fix: {finding['fix']} (padding-in-loss)" in repr(found)
    [shown] = [block for block in walk(overview.blocks) if isinstance(block, Excerpt)]
    assert shown.positions and shown.key in {item.key for item in found._document.examples}
    ignored = analyze.build_report(tmp_path, ignore=["padding-in-loss"])
    assert "padding-in-loss" not in [finding["code"] for finding in ignored.data["findings"]]


def test_bleu_that_an_echo_inflates_is_not_drawn(tmp_path):
    with recorder(tmp_path, PIECES) as dump:
        for step, lag in ((1, 1), (2, 0)):
            fed = batch(step, length=20)
            dump.record(step, fed, logits(fed["labels"].roll(lag, 1), 20))
    found = analyze.build_report(tmp_path)
    [chart] = [c for title, c in charts(found, "convergence").items() if "BLEU" in title]
    assert chart.series[0].y == [None, 100]
    assert "repeats its input token" in chart.caption.en
    early = next(example for example in found._document.examples if example.step == 1)
    assert "repeats its input token" in early.note.en


@pytest.mark.parametrize("split", ["train", "corpus"])
def test_only_training_has_steps_and_advice_for_the_recorder(tmp_path, split):
    with recorder(tmp_path) as dump:
        for step in (1, 2, 3):
            fed = batch(step)
            fed["labels"] = torch.nn.functional.pad(fed["labels"], (0, 6))
            dump.record(step, fed, logits(fed["labels"], 3), split=split)
    checked, first_screen = cli("check", tmp_path).stdout, repr(analyze.build_report(tmp_path))
    assert "[padding-in-loss]" in checked
    assert (" at step" in checked) == ("to Dumper." in checked) == (split == "train")
    assert "padding-in-loss" in first_screen and (" step" in first_screen) == (split == "train")
    assert "See what was checked" not in first_screen
