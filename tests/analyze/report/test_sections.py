import polars as pl
import pytest
import torch

import analyze
from analyze.examples.decoded import key_column
from analyze.report.blocks.examples import display
from analyze.report.section import SectionResult
from analyze.report.sections import about, convergence, examples, optimizer, probes, tokens
from reports.document import (
    Callout,
    Excerpt,
    Explorer,
    Paragraph,
    Table,
    linked_keys,
    plain,
    say,
    walk,
)
from reports.text import format_number
from tests.analyze.report.helpers import (
    WORDS,
    batch,
    charts,
    logits,
    record,
    recorder,
    run,
    section,
    tables,
    view,
)


def prose(report, name):
    blocks = walk([section(report, name)])
    return " ".join(plain(block.text, "en") for block in blocks if isinstance(block, Paragraph))


def lines(example):
    return {line.role: "".join(token.text for token in line.tokens) for line in example.lines}


def test_charts_draw_the_dump_and_keep_splits_apart(full, report):
    hit = (pl.col("label_rank") + pl.col("label_ties") == 1).mean().alias("top1")
    truth = analyze.load(full).tokens.group_by("split", "step").agg(hit).sort("step").collect()
    drawn = section(report, "convergence").blocks[0].series[0]
    assert drawn.y == pytest.approx(truth.filter(split="train")["top1"].to_list())
    held_out = charts(report, "convergence")["Top-1 accuracy"].series[1]
    assert held_out.x == [5, 10, 15, 20]
    assert held_out.y == pytest.approx(truth.filter(split="eval")["top1"].to_list())
    assert "teacher forcing" in prose(report, "convergence")
    assert "dropout" in prose(report, "convergence")


def test_optimizer_state_metrics_and_settings(report):
    drawn = charts(report, "optimizer")
    assert [max(line.y) for line in drawn["Learning rate"].series] == pytest.approx([1e-3, 1e-4])
    assert [(e.label.en, e.step, e.last_step) for e in drawn["Logged loss"].events] == [
        ("warm-up", 1, 5)
    ]
    assert drawn["speed"].series[0].y == list(range(1, 21))
    assert "Gradient norm, after any clipping" in drawn
    settings = {row[0].text: row[1:] for row in tables(report, "optimizer")[""].rows}
    assert settings["weight_decay"] == ["0.25", "0.25"]


def test_restarts_skipped_steps_and_losses_are_told(tmp_path):
    for steps in (range(1, 7), range(5, 9)):
        with recorder(tmp_path) as dump:
            for step in steps:
                record(dump, step, step, loss=1.0)
                dump.log(step, skipped=int(step in (2, 3)), dropped_batches=3 * (step == 7))
                dump.flush()
    broken = sorted(tmp_path.glob("*/attempt002*/records-*"))[-1]
    broken.write_bytes(broken.read_bytes()[:-9])
    found = analyze.build_report(tmp_path)
    marks = [
        (e.label.en, e.step, e.last_step) for e in charts(found, "optimizer")["Logged loss"].events
    ]
    assert marks == [("restart", 5, None), ("update skipped", 2, 3)]
    assert [item["path"].split("/")[-1] for item in found.data["about"]["damaged"]] == [broken.name]
    assert "1 corrupted or missing file" in prose(found, "about")
    assert "3 batches could not be recorded" in prose(found, "about")
    assert "corrupted" in repr(found)


def test_examples_span_the_run_and_every_link_has_its_example(report):
    document = report._document
    held = {example.key: example for example in document.examples}
    [explorer] = [block for block in walk(document.blocks) if isinstance(block, Explorer)]
    assert [held[key].step for key in explorer.featured] == [1, 10, 20]
    assert set(linked_keys(document.blocks)) <= set(held)
    last = held[explorer.featured[-1]]
    assert lines(last)["labels"] == lines(last)["source"]
    assert "zqakitis" in lines(last)["labels"]
    assert all(len(token.score.top) == 3 for token in last.lines[1].tokens)


def test_the_sample_is_bounded_and_says_so(full, monkeypatch):
    monkeypatch.setattr(examples, "_MAX_EXAMPLES", 12)
    found = analyze.build_report(analyze.load(full, splits="train"))
    assert "a sample of 12 examples" in prose(found, "examples")


def test_probes_show_ranks_through_time_and_both_gaps(full, report):
    gaps = report.data["probes"]
    assert gaps["train_mode_nll"] > gaps["nll"]
    assert gaps["generated_bleu"] < gaps["bleu"]
    targets = analyze.load(full, splits="probe").tokens
    ranks = targets.filter(example_id="zqsecond", position=0).sort("step").collect()["label_rank"]
    assert tables(report, "probes")[""].rows[0][1].ranks == ranks.to_list()
    assert len({e.step for e in report._document.examples if e.probe}) == 20


def test_the_probes_sentences_read_their_charts(report):
    drawn = charts(report, "probes")
    clean, noisy = (format_number(line.y[-1]) for line in drawn["Loss (NLL) of the probes"].series)
    forced, free = (line.y[-1] for line in drawn["BLEU (words)"].series)
    assert [item.en for item in section(report, "probes").blocks[-2].items] == [
        f"At step 20, the probes’ loss is {clean} in eval mode, and {noisy} in train mode "
        "(with dropout).",
        f"At step 20, the probes’ BLEU is {free:.1f} for generated text, and {forced:.1f} with "
        "teacher forcing.",
    ]
    assert {line.split for chart in drawn.values() for line in chart.series} == {"probe"}


@pytest.mark.parametrize("steps", [40, 70])
def test_a_probe_lists_every_change_of_its_text_or_says_that_it_does_not(tmp_path, steps):
    fed = batch(0, rows=1)
    with recorder(tmp_path) as dump:
        for step in range(1, steps + 1):
            generated = torch.full((1, 1), 2 + step // 2)
            dump.record(step, fed, logits(fed["labels"], 1), split="probe", generated_ids=generated)
    own = probes.section(view(analyze.load(tmp_path))).blocks[-1]
    table = next(block for block in walk([own]) if isinstance(block, Table))
    listed = [(int(plain(step, "en")), text) for step, text in table.rows]
    assert all(text == WORDS[step // 2] for step, text in listed)
    if steps == 40:
        assert [step for step, _ in listed] == [1, *range(2, 41, 2)]
    assert ("at each step where it changed" in table.title.en) == (steps == 40)


def test_a_token_is_learned_or_not_learned_only_on_enough_occurrences(tmp_path):
    labels = torch.tensor([[2, 3] * 9 + [4, 5]])
    with recorder(tmp_path) as dump:
        for step in range(1, 5):
            dump.record(step, {"input_ids": labels, "labels": labels}, logits(labels & ~1, 30))
    *_, table, _ = tokens.section(view(analyze.load(tmp_path))).blocks
    status = [column.title.en for column in table.columns].index("Status")
    assert [row[status].en for row in table.rows] == [
        "learned", "not learned", "not enough evidence", "not enough evidence",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("trainer", "name"),
    [(None, "Dumper"), ("SFTTrainer", "DumperCallback"), ("Lightning", "LightningDumper")],
)
def test_advice_names_the_class_that_the_user_created(tmp_path, trainer, name):
    with recorder(tmp_path, settings={"trainer": trainer} if trainer else {}) as dump:
        record(dump, 1, 1, loss=1.0)
    context = view(analyze.load(tmp_path))
    assert convergence.section(context).blocks[-1].text.en.endswith(f"pass probes= to {name}.")
    advised = [b for b in optimizer.section(context).blocks if isinstance(b, Paragraph)]
    assert len(advised) == (trainer is None)


@pytest.mark.parametrize("leaked", [True, False])
def test_the_curves_of_a_leaked_evaluation_set_have_a_warning(tmp_path, leaked):
    with recorder(tmp_path) as dump:
        for step in range(1, 5):
            record(dump, step, step)
            record(dump, step, step, seed=1 if leaked else 999, split="eval")
    held_out = convergence.section(view(analyze.load(tmp_path))).blocks[-1]
    assert isinstance(held_out.blocks[0], Callout) == leaked


def test_tables_of_tokens_name_their_steps_and_the_hardest_are_mostly_missed(tmp_path):
    found = analyze.build_report(run(tmp_path, [2.2] * 8))
    data, titled = found.data["tokens"], tables(found, "tokens")
    when = f"steps {data['first_step']}–8"
    assert f"The most frequent mistakes, {when}" in titled
    titles = [say(column.title, "en") for column in titled["Tokens and words"].columns]
    assert {"Count, all steps", f"Count, {when}"} <= set(titles)
    seen = [row for row in data["table"] if row["kind"] == "token" and row["late_count"] >= 5]
    missed = {row["text"]: row["late_count"] for row in seen if row["top1"] < 0.5}
    assert 0 < len(missed) < len(seen)
    hardest = titled[f"The hardest tokens with at least 5 occurrences, {when}"].rows
    assert [row[0].text for row in hardest] == [row["token"] for row in data["hardest"][:10]]
    assert len(hardest) == min(len(missed), 10)
    assert all(missed[token.text] == count for token, count, *_ in hardest)


def test_runs_in_folders_of_the_default_name_have_their_own_titles(tmp_path):
    path = run(tmp_path / "mt" / "dumps", [1])
    for named in (path, path / "run-001"):
        assert say(about.title(view(analyze.load(named))), "en") == "mt / dumps / run-001"


def test_the_table_has_tokens_and_whole_words(report):
    rows = {(row["kind"], row["text"]): row for row in report.data["tokens"]["table"]}
    word = rows["word", "zqakitis"]
    assert word["count"] == rows["token", "itis"]["count"] == 240
    assert word["curve_ranks"][0] > 10 > 1.1 > word["curve_ranks"][-1]
    assert word["learned_step"] >= rows["token", "itis"]["learned_step"]
    assert len(tables(report, "tokens")["Tokens and words"].rows) == len(rows)


def test_the_page_lists_only_the_most_frequent_tokens_and_says_so(full, monkeypatch):
    monkeypatch.setattr(tokens, "_MAX_ROWS", 5)
    part = tokens.section(view(analyze.load(full)))
    *_, table, note = part.blocks
    assert len(table.rows) == 5 < len(part.data["table"])
    assert "The table lists 4 of 42 tokens." in note.text.en


def test_terms_are_followed(report):
    terms = report.data["terms"]
    assert [(row["text"], row["count"]) for row in terms["table"]] == [("zqakitis", 240)]
    assert terms["unseen"] == ["zqnever"]
    assert terms["curve"][0]["top1"] < 0.2 < 0.9 < terms["curve"][-1]["top1"]


def shown(path, fed, scores, limit=None, **options):
    with recorder(path, **options) as dump:
        dump.record(1, {name: torch.tensor([row]) for name, row in fed.items()}, scores)
    dump = analyze.load(path)
    return display(dump, dump.records.collect(), limit=limit)[0]


def test_a_causal_row_sets_its_prompt_apart_and_cuts_padding(tmp_path):
    fed = {
        "input_ids": [0, 2, 3, 4, 1],
        "attention_mask": [0, 1, 1, 1, 1],
        "labels": [-100, -100, -100, 4, 1],
    }
    example = shown(tmp_path, fed, logits(torch.tensor([[0, 0, 5, 1, 0]]), 30), task="causal")
    assert [token.kind for token in example.lines[0].tokens] == [
        "prompt",
        "prompt",
        "text",
        "special",
    ]
    assert list(lines(example)) == ["labels", "prediction"]
    assert example.lines[0].title.en == "Prompt and answer"
    assert lines(example)["prediction"].startswith("zqan")


def test_a_masked_row_reads_as_filled_blanks(tmp_path):
    fed = {"input_ids": [2, 9, 4], "labels": [-100, 3, -100]}
    example = shown(tmp_path, fed, logits(torch.tensor([[0, 5, 0]]), 30), task="masked")
    assert lines(example)["labels"] == "zqak zqal zqam"
    assert lines(example)["prediction"] == "zqak zqan zqam"
    assert [token.kind for token in example.lines[1].tokens] == ["prompt", "mask", "prompt"]
    assert example.bleu is None


def test_a_very_long_row_is_cut_and_says_so(tmp_path):
    fed = {name: rows[0].tolist() for name, rows in batch(1, 1, 50).items()}
    example = shown(tmp_path, fed, logits(torch.tensor([fed["labels"]]), 3), limit=10)
    assert [len(line.tokens) for line in example.lines] == [10, 10, 10]
    assert say(example.note, "en") == "Showing tokens 1–10 of 50."


def test_a_linked_example_outside_the_sample_is_read_from_its_file(full):
    context = view(analyze.load(full))
    vars(context)["sample"] = context.sample.clear()
    key, example_id = context.dump.records.select(key_column(), "example_id").collect().row(99)
    held = examples.page_examples(context, [SectionResult("", [Excerpt(key)])])
    assert [example.example_id for example in held] == [example_id]
