"""Preference pairs as one example each, with their rewards and their difference."""

import polars as pl
import pytest
import torch

import analyze
from analyze.objectives.answers import last_answers
from analyze.report.blocks.pairs import marked_texts
from dumper import Dumper
from reports.document import Marked, plain
from reports.markdown import to_markdown
from reports.text import format_number
from tests.analyze.checks.helpers import causal_batch
from tests.analyze.checks.rules import chats
from tests.analyze.objectives.helpers import preferences
from tests.analyze.report.helpers import tables


@pytest.mark.parametrize(
    ("chosen", "rejected", "marked"),
    [
        ("It rains today.", "It rains rains rains today.", [[], ["rains rains"]]),
        ("我喜欢喝茶。", "我喜欢喝酒。", [["茶"], ["酒"]]),
        ("Nothing alike here", "Quite another answer", [[], []]),
        ("a b c d e f…", "a x x b c d…", [[], ["x x"]]),  # both were cut
    ],
)
def test_only_the_difference_is_marked(chosen, rejected, marked):
    texts = marked_texts(chosen, rejected)
    assert [plain(text, "en") for text in texts] == [chosen, rejected]
    assert [[span.text for span in text if isinstance(span, Marked)] for text in texts] == marked


@pytest.mark.parametrize("paired", [True, False])
def test_each_answer_has_its_own_reward_and_suspects_are_in_order(tmp_path, paired):
    preferences(tmp_path, lambda d: d, lambda d: -d, swapped=[2, 13, 30], paired=paired)
    report = analyze.build_report(tmp_path)
    outcomes = pl.concat(analyze.load(tmp_path).read("outcomes"))
    listed = [example for example in report._document.examples if example.listed]
    assert len(listed) == outcomes["recorded"].sum() // (1 + paired)
    for example in listed:
        own = outcomes.filter(step=example.step, example_id=example.example_id)
        lines = [line for line in example.lines if line.note]
        assert len(lines) == 1 + paired
        for line in lines:
            reward = own.filter(chosen="chosen" in line.title.en.lower())["reward"].item()
            assert line.note.en == f"reward {format_number(reward, 'change')}"

    rows = tables(report, "suspects")[""].rows
    scores = [row[1] for row in rows]
    assert len(rows) >= 3 and scores == sorted(scores, reverse=True)
    assert {row[0].key for row in rows} <= {example.key for example in report._document.examples}


def test_markdown_shows_both_answers_together(tmp_path):
    preferences(tmp_path, lambda done: done, lambda done: -done)
    text = to_markdown(analyze.build_report(tmp_path)._document).text
    assert text.count("- Chosen (reward") == text.count("- Rejected (reward") > 0


def test_a_prompt_is_shown_without_its_template(tmp_path):
    tokenizer, rows = chats.tokenizer(), []
    for question in ("bal den.", "fix gom. " * 200):  # only the end of a long prompt is kept
        messages = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        rows += [tokenizer.encode(f"{prompt}{answer}<|im_end|>") for answer in ("bal", "den")]
    batch = causal_batch(rows, tokenizer.pad_token_id)
    for labels, ids in zip(batch["labels"], rows, strict=True):
        labels[: len(ids) - 2] = -100
    outcomes = {"chosen": [True, False] * 2, "pair": [0, 0, 1, 1], "reward": [1.0, 0.0] * 2}
    with Dumper(tmp_path, tokenizer, task="causal", strict=True) as dump:
        dump.record(
            1, batch, torch.zeros(*batch["labels"].shape, len(tokenizer)), outcomes=outcomes
        )
    short, long = sorted(last_answers(analyze.load(tmp_path))["source"], key=len)
    assert short == "bal den." and ("fix gom. " * 200).strip().endswith(long)
