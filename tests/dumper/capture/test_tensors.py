import random

import polars as pl
import pytest
import torch
from torch.nn import functional

from benchmarks.faults import toy
from dumper import Dumper
from tests.analyze.checks.helpers import codes
from tests.dumper.helpers import random_batch, scalar, table


def train(folder, model, optimizer, steps=10, records="first"):
    rng = random.Random(0)
    with Dumper(folder, model=model, optimizer=optimizer, task="causal", strict=True) as dump:
        for step in range(1, steps + 1):
            batch = toy.lines(rng)
            logits = model(batch["input_ids"])
            loss = toy.entropy(logits[:, :-1], batch["labels"][:, 1:])
            actions = [loss.backward, optimizer.step, optimizer.zero_grad]
            place = ["first", "after backward", "after step"].index(records)
            actions.insert(place, lambda: dump.record(step, batch, logits, loss=loss))  # noqa: B023
            for action in actions:
                action()


def test_the_gaps_between_inspections_double_and_no_hook_stays(tmp_path):
    model = toy.Network()
    optimizer = toy.adam(model)
    train(tmp_path, model, optimizer, 102)
    rows = table(tmp_path, "tensors").filter(name="head.bias")
    assert rows["step"].to_list() == [1, 1, 2, 4, 8, 16, 32, 64, 100, 102]
    updates = rows.filter(moment="update")
    assert (updates["state_steps"] == updates["step"]).all()
    assert updates.select("backwards", "updates", "leftover", "moved").unique().rows() == [
        (1, 1, False, 1)
    ]
    assert not any(weight._backward_hooks for weight in model.parameters())
    assert not optimizer._optimizer_step_pre_hooks


@pytest.mark.parametrize("records", ["after backward", "after step"])
def test_a_loop_that_records_late_is_healthy(tmp_path, records):
    model = toy.Network()
    train(tmp_path, model, toy.adam(model), records=records)
    assert codes(tmp_path) == []


def test_a_step_that_calls_its_parents_counts_once(tmp_path):
    class Child(torch.optim.SGD):
        def step(self):
            super().step()

    model = toy.Network()
    torch.optim.SGD(model.parameters())  # which patches the parent's step too
    train(tmp_path, model, Child(model.parameters(), 0.1), 2)
    assert set(table(tmp_path, "tensors").filter(moment="update")["updates"]) == {1}


@pytest.mark.parametrize("has_shard", [True, False])
def test_empty_parameters_are_never_taken_for_frozen(tmp_path, has_shard):
    """Outside a forward pass, ZeRO-3 leaves each parameter empty."""
    model = torch.nn.Linear(4, 4)
    for weight in model.parameters():
        weight.ds_id, weight.ds_numel, shard = 0, weight.numel(), weight.data
        weight.ds_tensor, weight.data = shard if has_shard else None, torch.empty(0)
    with Dumper(tmp_path, model=model, task="causal", every=1, strict=True) as dump:
        for step in range(1, 12):
            dump.record(step, *random_batch(step))
            for weight in model.parameters() if has_shard else ():
                weight.ds_tensor += 1
    assert bool(scalar(tmp_path, "weights_fingerprint")) == has_shard
    assert table(tmp_path, "tensors")["sharded"].all()
    assert not {"weights-frozen", "gradients-missing", "updates-lost"} & set(codes(tmp_path))


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_gives_back_any_labels_and_weights(tmp_path, seed):
    batch, leaf = random_batch(seed, rows=4, length=9)
    logits = leaf.requires_grad_() * 1
    weights, labels = torch.rand(4, 9) + 0.1, batch["labels"].clone()
    labels[0] = 1
    weights[1] = 0
    with Dumper(tmp_path, task="masked", strict=True) as dump:
        dump.record(1, batch, logits)
        (functional.cross_entropy(logits.mT, labels, reduction="none") * weights).sum().backward()
    read = table(tmp_path, "gradients").explode("rows", "trained_ids", "weights")
    assert read["trained_ids"].to_list() == labels.masked_fill(weights == 0, -1).flatten().tolist()
    own = read.filter(pl.col("rows") > 0)["weights"].to_list()
    assert own == pytest.approx(weights[1:].flatten().tolist(), rel=1e-3)


def test_the_gradient_is_read_behind_copies_of_the_logits(tmp_path):
    """With `device_map`, Accelerate copies the output twice, and the loss uses neither copy."""
    model, batch = toy.Network(), toy.lines(random.Random(0))
    with Dumper(tmp_path, task="causal", strict=True) as dump:
        logits = model(batch["input_ids"])
        loss = toy.entropy(logits[:, :-1], batch["labels"][:, 1:])
        dump.record(1, batch, logits.double().float(), loss=loss)
        loss.backward()
    read = table(tmp_path, "gradients").explode("declared_ids", "trained_ids")
    assert read.height and (read["trained_ids"] == read["declared_ids"]).all()


class Quantized(torch.Tensor):
    """An optimizer's state as torchao keeps it: codes inside a tensor that cannot be sliced."""

    @staticmethod
    def __new__(cls, codes):
        self = torch.Tensor._make_wrapper_subclass(cls, codes.shape)
        self.codes = codes
        return self

    def __tensor_flatten__(self):
        return ["codes"], []

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        assert function is torch.ops.aten.detach.default
        return cls(args[0].codes)


@pytest.mark.parametrize(("paged", "rms"), [(False, 3), (True, None)])
def test_quantized_state_is_sampled_and_paged_state_is_never_read(tmp_path, paged, rms):
    model = toy.Network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for weight in model.parameters():
        state = Quantized(torch.full(weight.shape, 3, dtype=torch.uint8))
        state.is_paged = paged
        optimizer.state[weight] = {"exp_avg": state}
    train(tmp_path, model, optimizer, 2)
    assert table(tmp_path, "tensors").select("state_tensors", "state_rms").unique().rows() == [
        (1, rms)
    ]
