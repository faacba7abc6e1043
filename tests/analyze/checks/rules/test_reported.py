"""Kinds of fault that public reports showed, each beside what looks like it."""

import math
import random

import pytest
import torch
from tokenizers import processors
from torch.nn import functional

import analyze
from analyze.checks.evidence import Evidence
from dumper import Dumper, DumperWarning
from tests.analyze.checks.helpers import (
    BOS,
    EOS,
    PIECES,
    SPECIAL_IDS,
    causal_batch,
    check,
    codes,
    plain_loss,
    record,
    sentence,
)
from tests.analyze.checks.rules import chats
from tests.analyze.checks.rules.chats import CHATML, SYSTEM, assert_named, found, turn, words


def only(path):
    (finding,) = check(path).findings
    return finding


def answered(opening):
    return lambda rng: [
        SYSTEM,
        *turn("user", words(rng)),
        *turn("assistant", opening + words(rng), True),
    ]


def test_a_space_before_every_answer(tmp_path):
    assert_named(found(tmp_path, answered(" ")), "template-mismatch", "warning", "with a space")


def test_a_generation_prompt_that_ends_inside_a_token(tmp_path):
    tok = chats.tokenizer(CHATML + "{% if add_generation_prompt %}So: {% endif %}")
    finding = found(tmp_path, answered("So: "), tok)
    assert_named(finding, "template-mismatch", "warning", "ends inside a token")


def test_a_generation_prompt_that_ends_with_a_token(tmp_path):
    tok = chats.tokenizer(CHATML + "{% if add_generation_prompt %}So:{% endif %}")
    assert found(tmp_path, answered("So: "), tok) is None


@pytest.mark.parametrize(("opening", "expected"), [("", None), ("<s>", "bos-missing")])
def test_chats_need_bos_only_if_their_template_writes_it(tmp_path, opening, expected):
    tok = chats.tokenizer(opening + CHATML)
    tok.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", tok.bos_token_id)]
    )
    finding = found(
        tmp_path, tok=tok, edit=lambda row: [pair for pair in row if pair[0] != tok.bos_token_id]
    )
    assert (finding and finding.code) == expected


@pytest.mark.parametrize("filler", [BOS, EOS])
def test_rows_of_filler_that_is_not_the_pad(tmp_path, filler):
    record(tmp_path, lambda ids, step, rng: [filler] * 14 if rng.random() < 0.15 else ids, steps=6)
    assert_named(only(tmp_path), "padding-in-loss", "warning", "runs of BOS or EOS")


def test_a_small_share_of_the_nll_is_not_a_raw_score(tmp_path):
    rng = random.Random(0)
    record(tmp_path, loss=lambda *pair: plain_loss(*pair) * rng.uniform(0.09, 0.11))
    assert codes(tmp_path) == ["loss-mismatch"]


def test_a_raw_score_still_is_one(tmp_path):
    record(tmp_path, loss=lambda x, y: functional.nll_loss(x[:, :-1].transpose(1, 2), y[:, 1:]))
    assert codes(tmp_path) == ["not-logits"]


SCHEDULES = {
    "past its end": (lambda step: 1 + math.cos(math.pi * step / 12), ["schedule-overrun"]),
    "to its end": (lambda step: 1 + math.cos(math.pi * step / 30), []),
    "warm restarts": (lambda step: 1 + math.cos(math.pi * (step % 12) / 11), []),
    "triangles": (lambda step: abs(step % 24 - 12), []),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_cosine_that_is_stepped_past_its_end(tmp_path, name):
    rate, expected = SCHEDULES[name]
    record(tmp_path, steps=30, every=100, metrics=lambda step: {"lr": rate(step) / 1000})
    assert codes(tmp_path) == expected


@pytest.mark.parametrize("noise", [0.05, 2])
def test_a_first_update_that_throws_the_loss_up(tmp_path, noise):
    rng = random.Random(0)
    losses = iter([2.0, *(6 + rng.uniform(-noise, noise) for _ in range(29))])
    record(tmp_path, steps=30, every=100, loss=lambda x, y: x.new_tensor(next(losses)))
    said = [item.message.en for item in check(tmp_path).findings]
    assert any("first update raises the loss from 2 " in text for text in said) == (noise < 1)


def bigrams():
    torch.manual_seed(0)
    return torch.nn.Embedding(len(PIECES), len(PIECES))


@pytest.mark.parametrize("learns", [True, False])
def test_updates_during_evaluation(tmp_path, learns):
    model, rng = bigrams(), random.Random(0)
    optimizer = torch.optim.Adam(model.parameters())
    options = {"task": "causal", "special_ids": SPECIAL_IDS, "optimizer": optimizer}
    with Dumper(tmp_path, PIECES, model=model, strict=True, **options) as dump:
        for step in range(1, 17):
            for split in ["train"] + ["eval"] * 2 * (step == 12):
                batch = causal_batch([sentence(rng) for _ in range(8)])
                logits = model(batch["input_ids"])
                loss = plain_loss(logits, batch["labels"])
                dump.record(step, batch, logits, loss=loss, split=split)
                if split == "train" or learns:
                    loss.backward()
                    optimizer.step()
                    optimizer.zero_grad()
    said = [item.message.en for item in check(tmp_path).findings if item.code == "eval-in-train"]
    assert ["more updates" in text for text in said] == [True] * learns


def test_an_experiment_that_could_not_run_is_no_damage(tmp_path):
    """The model's forward pass takes none of the batch's keys, so the audit cannot call it."""
    with pytest.warns(DumperWarning, match="audit"):
        record(tmp_path, steps=2, model=bigrams(), audit=True)
    evidence = Evidence(analyze.load(tmp_path, cache=False), 1000)
    assert evidence.experiments["obstacle"].drop_nulls().len() > 0
