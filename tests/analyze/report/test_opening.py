import pytest
import torch

import analyze
from analyze.report.summary import explain
from analyze.stats.learning import judge
from reports.document import plain
from reports.text import format_number
from tests.analyze.report.helpers import PIECES, batch, charts, logits, record, recorder, run, view

RISING = [step / 2 for step in range(10)]


def learning(path):
    return judge(view(analyze.load(path)))


@pytest.mark.parametrize(
    ("skills", "held_out", "status", "says"),
    [
        (RISING, (), "learning", "still falling"),
        ([0, 2, *[4] * 12], (), "learning", "no clear gain since step"),
        ([0, *[7, 5] * 4], (), "learning", "no clear gain"),
        ([2] * 10, (), "unclear", "no more than it varies"),
        (RISING[::-1], (), "worse", "NLL has risen"),
        ([0, 3, 6, 6, 6, 6, 6, 2, 2, 2], (), "setback", "NLL has risen"),
        (RISING, [0, 2, 4, 5, 4, 3, 2, 2, 1, 1], "overfitting", "On “eval”, NLL was lowest"),
        (RISING, [3] * 8 + [2.8] * 2, "uneven", "got worse on “eval”"),
        (RISING, [1] * 8 + [float("nan")] * 2, "uneven", "got worse on “eval”"),
        ([2] * 10, RISING, "learning", "On “eval”, NLL went from"),
        ([1, 2, float("nan"), float("nan")], (), "non-finite", "From step 3 on"),
        ([2], (), "snapshot", "of 96 targets"),
    ],
)
def test_the_verdict_follows_the_numbers(tmp_path, skills, held_out, status, says):
    found = learning(run(tmp_path, skills, held_out))
    assert found.status == status
    assert says in explain(view(analyze.load(tmp_path)), found).en


def test_a_gain_too_small_for_changing_batches_shows_on_the_same_examples(tmp_path):
    probe = batch(99)
    with recorder(tmp_path) as dump:
        for step in range(1, 5):
            skill = 2 + step / 30
            record(dump, step, skill)
            dump.record(step, probe, logits(probe["labels"], skill), split="probe")
    found = learning(tmp_path)
    assert (found.status, found.end["split"]) == ("learning", "probe")


def test_guessing_the_commonest_token_is_only_a_beginning(tmp_path):
    with recorder(tmp_path) as dump:
        for step in range(1, 6):
            fed = batch(step, rows=40, length=20)
            scores = logits(fed["labels"], 0, step) * (6 - step)
            scores[..., 1] += step
            dump.record(step, fed, scores)
    assert learning(tmp_path).status == "early"


def test_the_opening_quotes_the_summary(report):
    summary = report.data["summary"]
    assert summary["learning"] == "learning"
    assert f"{summary['end']['top1']:.1%} of the time" in summary["text"]
    assert summary["text"] in repr(report)


def test_the_story_is_in_order_and_quotes_the_curves(report):
    told, curve = report.data["summary"]["story"], report.data["curves"]["train"]
    assert [line["first_step"] for line in told] == sorted(line["first_step"] for line in told)
    first, turn = (curve[told[0][end] - 1]["nll"] for end in ("first_step", "last_step"))
    assert f"fell from {format_number(first)} to {format_number(turn)}" in told[0]["text"]
    assert all(line["text"] in repr(report) for line in told)
    assert "Only watched: " in repr(report)


def test_a_dump_that_is_mostly_lost_never_reads_as_healthy(tmp_path):
    with recorder(tmp_path) as dump:
        for step, skill in enumerate(RISING, 1):
            record(dump, step, skill)
            dump.flush()
    for path in sorted(tmp_path.rglob("records-*"))[2:-2]:
        path.unlink()
    found = analyze.build_report(tmp_path)
    assert "ok" not in [answer.level for answer in found._document.answers]
    assert "Too little could be read" in repr(found)
    assert "step 3: 6 damaged or missing files" in repr(found)


def test_a_fault_leads_and_qualifies_a_falling_loss(tmp_path):
    with recorder(tmp_path) as dump:
        for step in range(1, 7):
            fed = batch(step, rows=30)
            fed["labels"] = torch.nn.functional.pad(fed["labels"], (0, 6), value=0)
            dump.record(step, fed, logits(fed["labels"], step, step))
    found = analyze.build_report(tmp_path)
    wrong, learns, happened, look = found._document.answers
    assert found.data["findings"][0]["code"] == "padding-in-loss"
    assert wrong.level == found.data["summary"]["severity"]
    assert wrong.blocks[0].items[0].id == "padding-in-loss"
    assert found._document.blocks[0].id == "findings"
    assert plain(look.blocks[0].items[0], "en").startswith("Findings")
    assert found.data["findings"][0]["fix"] in plain(look.blocks[0].items[0], "en")
    assert "padding-in-loss" in [item[0].id for item in happened.blocks[0].items]
    assert (learns.level == "ok") == (wrong.level != "error")
    ignored = analyze.build_report(tmp_path, ignore=["padding-in-loss"])
    assert "padding-in-loss" not in [finding["code"] for finding in ignored.data["findings"]]


def test_bleu_that_an_echo_inflates_is_not_drawn(tmp_path):
    with recorder(tmp_path, PIECES) as dump:
        for step, lag in ((1, 1), (2, 0)):
            fed = batch(step, length=20)
            dump.record(step, fed, logits(fed["labels"].roll(lag, 1), 20))
    found = analyze.build_report(tmp_path)
    chart = charts(found, "convergence")["Teacher-forced BLEU (words)"]
    assert chart.series[0].y == [None, 100]
    assert "repeats the token" in chart.caption.en
    early = next(example for example in found._document.examples if example.step == 1)
    assert "repeats the token" in early.note.en
