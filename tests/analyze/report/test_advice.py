"""Advice and examples fit the way the run was recorded, and what was found in it."""

import re

import pytest

import analyze
from analyze.checks.catalog import CHECKS
from analyze.checks.frameworks import framework_fix
from analyze.checks.probe_examples import probe_example
from analyze.report.sections.findings import callout
from reports.document import Excerpt, Paragraph, Table, plain, walk
from reports.markdown import to_markdown
from tests.analyze.checks import helpers as h
from tests.analyze.report.helpers import cli
from tests.analyze.stats import scripted as s

PATHS = {step: f"out/{step}" for step in (10, 20)}


@pytest.mark.parametrize("tokenizer", [h.PIECES, None])
def test_a_user_of_analyze_record_is_told_its_options(tmp_path, tokenizer):
    settings = {"trainer": "Trainer", "recorded_by": "analyze record"}
    h.record(tmp_path, steps=3, tokenizer=tokenizer, settings=settings)
    report = to_markdown(analyze.build_report(tmp_path)._document).text
    for text in (report, " ".join(cli("check", tmp_path, "--verbose").stdout.split())):
        assert "recorded without analyze record --audit" in text
        assert re.search(r"To check more, record with [^.]*analyze record --audit", text)
        assert ("analyze record --tokenizer" in text) == (tokenizer is None)
        assert not re.search(r"Dumper|(audit|probes|tokenizer|model|optimizer)=", text)


@pytest.mark.parametrize(
    ("framework", "option"),
    [("ms-swift", "--template"), ("LLaMA-Factory", "template"), ("Axolotl", "chat_template")],
)
def test_a_frameworks_user_is_told_its_options(tmp_path, framework, option):
    settings = {"trainer": "Seq2SeqTrainer", "padding_free": False, "framework": framework}
    [finding] = h.check(h.record(tmp_path, batch=h.mask_eos, steps=3, settings=settings)).problems
    assert finding.fix.en.startswith(f"In {framework}, set {option} ")
    for check in CHECKS:
        fix = framework_fix(framework, check.code) or check.fix.worded_for("trainer")
        assert not re.search("SFTTrainer|SFTConfig|DataCollator", fix.en), check.code


def never_stops(path, first_step=1):
    def mask_eos(tensors, step):
        if step >= first_step:
            h.mask_eos(tensors, step)

    rows = s.curve("eval", {0: 3, 10: 2, 20: 1})
    for row in rows:
        if row["example_id"] in ("eval-0", "eval-1"):
            stops = row["example_id"] == "eval-0" or not row["step"]
            row["generated_ids"] = s.right(0) if stops else list(s.WORD[:9])
    return s.dump(path, rows, PATHS, batch=mask_eos)


def test_a_model_that_never_stops_is_shown_running_on(tmp_path):
    report = analyze.build_report(never_stops(tmp_path))
    overview = report._document.overview
    assert overview.verdict.en == "The EOS token is masked out of the loss"
    blocks = list(walk(overview.blocks))
    assert not any(isinstance(block, Excerpt) for block in blocks)
    table = next(block for block in blocks if isinstance(block, Table))
    assert plain(table.rows[-1][1], "en").endswith("…")
    assert "At step 20, 1 of 2 answers did not stop" in repr(report)


@pytest.mark.parametrize(
    ("first_step", "caveat"),
    [(1, "Every checkpoint, including"), (20, "Every checkpoint from step 20 on"), (21, None)],
)
def test_the_best_checkpoint_has_a_caveat_under_an_error(tmp_path, first_step, caveat):
    dump = never_stops(tmp_path, first_step)
    for text in (repr(analyze.build_report(dump)), analyze.diagnose(dump).best_checkpoint.en):
        assert "out/20" in text
        assert caveat in text if caveat else "Every checkpoint" not in text


def test_a_probes_reference_is_the_answer_alone_and_its_marks_are_explained(tmp_path):
    rows = s.curve("eval", {0: 3, 10: 1, 20: 4}) + s.curve("train", {0: 3, 10: 1, 20: 0.5})
    for row in rows:  # the loss covers the prompt and a later turn
        row["labels"] = row["input_ids"] = [*row["input_ids"], h.SECRET]
        row["position"] = [1, *row["position"], 5]
        for name in ("label_logprob", "label_rank", "label_ties", "entropy"):
            row[name] = [row[name][0]] * 5
        row["topk_ids"], row["topk_logprobs"] = [[h.SECRET]] * 5, [[-9.0]] * 5
    dump = s.dump(tmp_path, rows, PATHS)
    example = probe_example(dump, "eval", (10, 20))
    number = int(example.example_id.removeprefix("eval-"))
    answer = "".join(dump.vocabulary.spans([s.WORD[number], s.WORD[number + 1], h.EOS]))
    assert "".join(text for text, _ in example.lines[-1].runs) == answer
    [finding] = analyze.diagnose(dump).problems
    said = [plain(b.text, "en") for b in callout(finding).blocks if isinstance(b, Paragraph)]
    assert any("have become much less likely" in text for text in said)


def test_the_terminal_shows_the_marked_row_of_an_error(tmp_path):
    def two_turns(ids, step, rng):
        return [*ids, *ids[1:]]

    h.record(tmp_path, row=two_turns, batch=h.mask_eos, steps=3)
    lines = repr(analyze.build_report(tmp_path)).splitlines()
    row = lines[lines.index("  An example of the problem") + 1]
    assert re.search(r"</s>[^⟦]+⟦ ?</s>⟧", row)  # the answer's EOS, and not the question's
    assert "secret" not in repr(analyze.build_report(tmp_path, text=False))
