"""The first screen: its sentences are those of its chart, and it always has an example."""

import re

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import analyze
from analyze.report.summary import summarize
from reports.document import Chart, Excerpt, Paragraph, Table, plain, walk
from reports.text import format_number
from tests.analyze.objectives import helpers as objectives
from tests.analyze.report.helpers import batch, logits, mixture, record, recorder, run, view
from tests.analyze.stats import scripted as s

POINT = r"(-?[\d.e-]*\d) (?:before training|at steps? (?:[\d,]+–)?(\d+))"
CHANGE = re.compile(
    rf"(?:Group “(\w+)”: )?The ([^.]+?) (fell|rose|went) from (?:its (\w+) value, )?{POINT},? to "
    + POINT
)
ABILITY = re.compile(r"([\d.]+%) are still answered correctly at step (\d+)")


def assert_sentences_read_the_chart(overview):
    """Find each quoted value in the chart's line of that name. No other number may be left."""
    blocks = list(walk(overview.blocks))
    [chart] = [block for block in blocks if isinstance(block, Chart)]
    text = plain(blocks[blocks.index(chart) + 1].text, "en")
    lines = {line.name.en: dict(zip(line.x, line.y, strict=True)) for line in chart.series}
    described = set()
    for group, name, verb, extreme, *quoted in CHANGE.findall(text):
        name = f"group “{group}”" if group else name
        start, end = (lines[name][int(step or 0)] for step in quoted[1::2])
        assert [format_number(start), format_number(end)] == quoted[::2]
        assert int(quoted[3]) == max(lines[name])
        assert verb in ("went", "fell" if end < start else "rose")
        values = list(lines[name].values())
        assert start == {"lowest": min(values), "highest": max(values), "": values[0]}[extreme]
        described.add(name)
    for fraction, step in ABILITY.findall(text):
        [(name, line)] = lines.items()
        assert format_number(line[int(step)], chart.format) == fraction
        described.add(name)
    assert described == set(lines)
    rest = ABILITY.sub("", CHANGE.sub("", text))
    assert not re.search(r"\d", re.sub(r"left the training data after step \d+", "", rest))
    return chart, lines


losses = st.lists(st.floats(0.2, 6), min_size=4, max_size=4)


@settings(max_examples=15)
@given(losses, st.none() | losses, st.none() | st.sampled_from([10, 20, 30]))
@example([4, 3, 2, 1], [4, 3, 3.5, 4.5], None)
@example([4, 3, 2, 1], [4, 3, 2.5, 2], None)
@example([3, 3, 3, 3], None, None)
def test_the_sentences_and_the_verdict_agree_with_the_chart(
    tmp_path_factory, training, held_out, collapse
):
    steps = (0, 10, 20, 30)
    rows = s.curve("train", dict(zip(steps, training, strict=True)))
    if held_out:
        rows += s.curve("eval", dict(zip(steps, held_out, strict=True)))
    if collapse:
        rows += s.general({n: s.right if n < collapse else s.one_answer for n in steps})
    paths = {step: f"out/{step}" for step in steps[1:]}
    context = view(s.dump(tmp_path_factory.mktemp("run"), rows, paths, steps=30))
    overview, summary = summarize(context, {})
    chart, lines = assert_sentences_read_the_chart(overview)

    status, ends = summary["learning"], [[*line.values()] for line in lines.values()]
    assert (overview.level == "ok") == (status == "learning")
    if status == "learning":
        assert any(values[-1] < values[0] for values in ends)
    if status == "overfitting":
        assert ends[0][-1] < ends[0][0] and ends[1][-1] > min(ends[1])
    if status == "forgetting":
        assert ends == [[float(step < collapse) for step in steps]]
    best = context.learning.checkpoints.best
    assert [mark.step for mark in chart.events] == ([best.step] if best else [])
    said = " ".join(plain(b.text, "en") for b in overview.blocks if isinstance(b, Paragraph))
    assert (f"Best checkpoint: {best.path} " if best else "Best checkpoint: none") in said
    assert "analyze verify" in said
    assert ("Overfitting could not be checked" in said) == (held_out is None)


@pytest.mark.parametrize(
    ("held_out", "is_log"),
    [([6, 0.39, 0.43, 0.48], True), ([6, 0.5, 0.4, 0.39], False), ([0.6, 0.39, 0.5, 0.7], False)],
)
def test_a_high_first_loss_does_not_flatten_a_later_rise(tmp_path, held_out, is_log):
    rows = s.curve("train", {0: held_out[0], 30: 0.3})
    rows += s.curve("eval", dict(zip((0, 10, 20, 30), held_out, strict=True)))
    overview, _ = summarize(view(s.dump(tmp_path, rows, steps=30)), {})
    chart, _ = assert_sentences_read_the_chart(overview)
    assert chart.log_y == is_log


RISING = [step / 2 for step in range(10)]
WITHOUT_PROBES = {
    "learning": lambda path: run(path, RISING),
    "setback": lambda path: run(path, [0, 1, 6, 6, 6, 6, 6, 2, 2, 2]),
    "overfitting": lambda path: run(path, RISING, [0, 2, 4, 5, 4, 3, 2, 2, 1, 1]),
    "forgetting": mixture,
    "preferences": lambda path: objectives.preferences(
        path / "dumps", lambda x: x, lambda _: 0.01, held_out=lambda done: done
    ),
}


@pytest.mark.parametrize("name", WITHOUT_PROBES)
def test_a_run_without_probes_has_a_chart_and_an_example(tmp_path, name):
    report = analyze.build_report(WITHOUT_PROBES[name](tmp_path))
    overview, held = report._document.overview, {e.key: e for e in report._document.examples}
    assert_sentences_read_the_chart(overview)
    [shown] = [block for block in walk(overview.blocks) if isinstance(block, Excerpt)]
    assert held[shown.key].group == ("zqcode" if name == "forgetting" else "")
    assert (report.data["checkpoints"], report.data["best_checkpoint"]) == ([], None)
    assert report.data["summary"]["text"] in repr(report)
    assert ("On “eval”, the model agrees with" in repr(report)) == (name == "preferences")


@pytest.mark.parametrize("is_poor", [True, False])
def test_a_translator_that_learns_is_told_if_its_own_output_is_poor(tmp_path, is_poor):
    probe = batch(99, rows=4)
    generated = batch(98, rows=4)["labels"][:, [0, 1, 2, -1]] if is_poor else probe["labels"]
    with recorder(tmp_path) as dump:
        for step, skill in enumerate(RISING, 1):
            record(dump, step, skill)
            scores = logits(probe["labels"], skill)
            own = generated if step == len(RISING) else torch.full((4, 3), 1 + step)
            dump.record(step, probe, scores, split="probe", generated_ids=own)
    report = analyze.build_report(tmp_path)
    overview, bleu = report._document.overview, report.data["curves"]["probe"][-1]["generated_bleu"]
    assert ("output is still poor" in overview.verdict.en) == is_poor == (overview.level != "ok")
    assert (f"a BLEU of only {bleu:.1f}" in repr(report)) == is_poor
    [table] = [block for block in walk(overview.blocks) if isinstance(block, Table)]
    names = ["Source", "Reference", "Step 1", "Step 4", "Step 7", "Step 10"]
    assert [row[0].en for row in table.rows] == names
