"""Training after `preflight` is what it would have been without it."""

import random
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers as tf
from torch.utils.data import DataLoader, IterableDataset

import analyze
from dumper import DumperCallback
from tests.dumper.adapters import helpers as h

SHARED = random.Random()


class Moody:
    """A collator with every kind of state."""

    def __init__(self):
        SHARED.seed(0)
        self.calls, self.rng, self.order = 0, np.random.default_rng(0), np.arange(4)
        self.collate = tf.DataCollatorForSeq2Seq(h.tokenizer())

    def __call__(self, rows):
        self.calls += 1
        self.rng.shuffle(self.order)
        batch = self.collate(rows)
        draws = SHARED.random(), random.random(), np.random.rand(), float(torch.rand(()))
        batch["input_ids"][self.order[0], 0] = 5 + (self.calls + int(100 * sum(draws))) % 40
        return batch


def seeded_masks():
    return {"data_collator": tf.DataCollatorForLanguageModeling(h.tokenizer(), seed=3)}


def streamed():
    return {"train_dataset": h.dataset("causal").to_iterable_dataset(2).shuffle(seed=0)}


TRAINERS = {
    "moody": lambda at: h.trainer(at, [], given={"data_collator": Moody()}),
    "seeded masks": lambda at: h.trainer(at, [], "masked", given=seeded_masks()),
    "streamed": lambda at: h.trainer(at, [], given=streamed()),
    "smoothed": lambda at: h.trainer(at, [], "seq2seq", label_smoothing_factor=0.1, bf16=True),
    "workers": lambda at: h.trainer(
        at,
        [DumperCallback(at / "dump", id_column="uid")],
        dataloader_num_workers=1,
        dataloader_persistent_workers=True,
        eval_strategy="steps",
        eval_steps=2,
    ),
    "sft": lambda at: h.sft(
        at, [], h.causal(), lora=True, activation_checkpointing=True, gradient_accumulation_steps=2
    ),
}


def history(trainer):
    timed = ("runtime", "per_second")
    logs = trainer.state.log_history
    return [{key: log[key] for key in log if not key.endswith(timed)} for log in logs]


@pytest.mark.parametrize("name", TRAINERS)
def test_a_trainer_trains_and_logs_alike(tmp_path, name):
    plain = h.trained(TRAINERS[name](tmp_path / "plain"))
    checked = TRAINERS[name](tmp_path / "checked")
    loaders = list(checked.accelerator.gradient_state.dataloader_references)
    diagnosis = analyze.preflight(checked)
    assert "non-finite" in diagnosis.passed, diagnosis.remarks
    assert checked.accelerator._dataloaders == [] and checked.optimizer is None
    assert checked.accelerator.gradient_state.dataloader_references == loaders
    checked.train()
    h.assert_same_weights(plain.model, checked.model)
    assert history(checked) == history(plain)


def test_a_loop_keeps_its_gradients_modes_hooks_and_order():
    def run(check):
        model = h.causal().eval()
        model.lm_head.train()
        rows = list(h.dataset("causal").remove_columns("uid"))
        generator = torch.Generator().manual_seed(1)
        loader = DataLoader(rows, 4, shuffle=True, generator=generator, collate_fn=Moody())
        model(**next(iter(loader))).loss.backward()
        stepped = []
        model.lm_head.weight.register_post_accumulate_grad_hook(lambda _: stepped.append(1))
        if check:
            assert "non-finite" in analyze.preflight(loader, h.tokenizer(), model).passed
        modes = [module.training for module in model.modules()]
        hooks = [len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.modules()]
        for batch in loader:
            model.train()(**batch).loss.backward()
        return modes, hooks, stepped, [weight.grad.tolist() for weight in model.parameters()]

    assert run(check=True) == run(check=False)


class Stream(IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches)


@pytest.mark.parametrize("wrap", [lambda same: same, lambda it: DataLoader(Stream(it), None)])
def test_what_can_be_read_only_once_is_refused_unread(wrap):
    loader = wrap(batch for batch in h.batches("causal"))
    with pytest.raises(analyze.RanklensError, match="generator, which can be read only once"):
        analyze.preflight(loader, h.tokenizer())
    assert len(list(loader)) == 3


def test_an_endless_iterator_that_keeps_its_place_in_an_attribute_is_turned_back():
    class Endless:
        def __init__(self):
            self.place, self.batches = 0, h.batches("causal", 7)

        def __iter__(self):
            return self

        def __next__(self):
            self.place += 1
            return self.batches[self.place % 7]

    loader = Endless()
    assert "Read the first" in str(analyze.preflight(loader, h.tokenizer()))
    assert loader.place == 0


def test_the_first_call_and_its_printing_draw_no_random_number():
    script = """
import random, torch, analyze
ids = torch.arange(40).reshape(4, 10)
state = random.getstate()
repr(analyze.preflight([{"input_ids": ids, "labels": ids}], task="causal"))
assert random.getstate() == state
"""
    subprocess.run([sys.executable, "-c", script], check=True)
