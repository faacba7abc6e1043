"""Ranks are those that the loss scored, whatever the loop does and however it reduces its loss."""

import copy

import polars as pl
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import analyze
from analyze.checks.diagnosis import diagnose
from dumper import Dumper, DumperWarning

WIDTH, PAD = 40, 0


def batch_of(seed, shifted=False, ignored=-100, padded=True):
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(1, WIDTH, (6, 13), generator=generator)
    real = torch.arange(13) < torch.tensor([13, 11, 9, 8, 7, 5] if padded else [13] * 6)[:, None]
    inputs, labels = ids.where(real, PAD), ids.where(real, ignored)
    if shifted:
        inputs, labels = inputs[:, :-1], labels[:, 1:]
    return {"input_ids": inputs, "labels": labels}


def untrained():
    """Its logits are near 0, so every alignment gives nearly the same loss."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(WIDTH, 8), nn.Linear(8, WIDTH, bias=False))
    model[1].weight.data *= 0.05
    return model


def entropy(logits, labels, ignored, **options):
    return cross_entropy(logits.transpose(1, 2), labels, ignore_index=ignored, **options)


def z_loss(logits):
    return 1e-3 * logits.logsumexp(-1).square().mean()


LOSSES = {
    "mean": entropy,
    "a float": lambda *given: entropy(*given).item(),
    "sum": lambda *given: entropy(*given, reduction="sum").detach(),
    "accumulation": lambda *given: entropy(*given).detach() / 4,
    "smoothing": lambda *given: entropy(*given, label_smoothing=0.1).detach(),
    "odd smoothing": lambda *given: entropy(*given, label_smoothing=0.123),
    "the step's tokens": lambda *given: entropy(*given, reduction="sum") / 1237,
    "an added term": lambda logits, *rest: entropy(logits, *rest) + z_loss(logits),
    "bfloat16": lambda logits, *rest: entropy(logits.bfloat16(), *rest),
}


def record(path, batches, loss_of, loss_shifts, ignored, task="causal", **options):
    """Returns the dump, after checking each step's targets against those of the loss."""
    model, expected = untrained(), []
    with Dumper(path, task=task, every=1, strict=True, **options) as dumper:
        for step, batch in enumerate(batches, 1):
            logits = model(batch["input_ids"])
            scores, labels = logits, batch["labels"]
            if loss_shifts:
                scores, labels = scores[:, :-1], labels[:, 1:]
            dumper.record(step, batch, logits, loss=loss_of(scores, labels, ignored))
            expected += (-entropy(scores, labels, ignored, reduction="none"))[
                labels != ignored
            ].tolist()
    dump = analyze.load(path)
    found = dump.tokens.sort("step", "row", "position").select(pl.col("label_logprob")).collect()
    assert found.to_series().to_list() == pytest.approx(expected, abs=0.003)
    assert dump.header.shift == loss_shifts
    return dump


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("labels_shifted", "loss_shifts", "ignored"),
    [(True, False, PAD), (False, True, -1), (True, True, -100), (False, False, PAD)],
    ids=["the loop shifts", "the loss shifts", "both shift", "neither shifts"],
)
def test_the_loss_decides(tmp_path, loss, labels_shifted, loss_shifts, ignored):
    batches = [batch_of(1, labels_shifted, ignored)]
    dump = record(tmp_path, batches, LOSSES[loss], loss_shifts, ignored)
    assert dump.header.ignore_index == ignored


@pytest.mark.parametrize("loss", ["mean", "an added term"])
@pytest.mark.parametrize("given", [-100, PAD])
def test_padding_that_the_loss_counts_is_ranked(tmp_path, loss, given):
    record(tmp_path, [batch_of(1, ignored=PAD)], LOSSES[loss], True, -100, ignore_index=given)


@pytest.mark.parametrize("ignored", [PAD, -1])
def test_the_first_batch_may_have_no_padding(tmp_path, ignored):
    batches = [batch_of(seed, True, ignored, padded=seed > 0) for seed in range(3)]
    record(tmp_path, batches, entropy, False, ignored)


@pytest.mark.parametrize("loss", ["mean", "a float", "an added term"])
@pytest.mark.parametrize("shifts", [True, False])
def test_a_loss_may_mask_padding_that_is_also_the_end_token(tmp_path, loss, shifts):
    batch = batch_of(1, not shifts, PAD)
    mask = (batch["labels"] == PAD).cumsum(1) <= 1  # the first one ends the text
    logits, labels = untrained()(batch["input_ids"]), batch["labels"].where(mask, -100)
    scores, labels = (logits[:, :-1], labels[:, 1:]) if shifts else (logits, labels)
    with Dumper(tmp_path, task="causal", strict=True) as dumper:
        value = LOSSES[loss](scores, labels, -100)
        dumper.record(1, batch | {"attention_mask": mask}, logits, loss=value)
    found = analyze.load(tmp_path).tokens.sort("row", "position").collect()
    assert found["label_id"].to_list() == labels[labels >= 0].tolist()


@pytest.mark.parametrize("task", ["seq2seq", "masked", "tagging"])
def test_other_tasks_may_ignore_their_padding(tmp_path, task):
    record(tmp_path, [batch_of(1, ignored=PAD)], entropy, False, PAD, task)


@pytest.mark.parametrize("shifted", [True, False])
def test_without_a_loss_the_labels_are_the_next_tokens(tmp_path, shifted):
    record(tmp_path, [batch_of(1, shifted)], lambda *given: None, not shifted, -100)


def test_the_loss_overrules_the_option(tmp_path):
    with pytest.warns(DumperWarning, match="ranks follow the loss"):
        record(tmp_path, [batch_of(1, shifted=True)], entropy, False, -100, shift=True)


def test_a_masked_loss_that_shifts_is_named(tmp_path):
    ids, hidden = batch_of(1, padded=False)["input_ids"], torch.arange(13) % 6 == 3
    batch = {"input_ids": ids.masked_fill(hidden, WIDTH - 1), "labels": ids.where(hidden, -100)}
    dump = record(tmp_path, [batch], entropy, True, -100, "masked")
    assert any("shifts the labels" in item.message.en for item in diagnose(dump).findings)


def test_offloaded_activations_are_not_fetched(tmp_path):
    """TRL's offloading gives each tensor back once, and the real backward pass needs it."""
    batch, model = batch_of(1, shifted=True), untrained()
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: [tensor.detach()], list.pop):
        logits = model(batch["input_ids"])
        loss = LOSSES["an added term"](logits, batch["labels"], -100)
    with Dumper(tmp_path, task="causal", strict=True) as dumper:
        dumper.record(1, batch, logits, loss=loss)
    loss.backward()
    assert not dumper.shift and model[1].weight.grad.any()


def test_a_batch_may_be_recorded_after_the_backward_pass(tmp_path):
    def loss_of(*given):
        loss = LOSSES["an added term"](*given)
        loss.backward()
        return loss

    record(tmp_path, [batch_of(1, shifted=True)], loss_of, False, -100)


class Fused(torch.autograd.Function):
    calls = 0

    @staticmethod
    def forward(ctx, logits):
        return logits.clone()

    @staticmethod
    def backward(ctx, gradient):
        Fused.calls += 1
        return gradient


@pytest.mark.parametrize("fused", [False, True])
def test_gradients_are_as_without_a_recorder(tmp_path, fused):
    batch, plain = batch_of(1, shifted=True), untrained()
    recorded, Fused.calls = copy.deepcopy(plain), 0
    with Dumper(tmp_path, task="causal", strict=True) as dumper:
        for model in (plain, recorded):
            logits = model(batch["input_ids"])
            scores = Fused.apply(logits) if fused else logits
            loss = LOSSES["an added term"](scores, batch["labels"], -100)
            if model is recorded:
                dumper.record(1, batch, logits, loss=loss)
            loss.backward()
    assert not dumper.shift and Fused.calls == 2 * fused
    for one, other in zip(plain.parameters(), recorded.parameters(), strict=True):
        assert torch.equal(one.grad, other.grad)
