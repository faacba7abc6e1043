"""`on_fault=` under the real trainers."""

import sys
import time

import lightning
import pytest
import transformers as tf

import analyze
from dumper import DumperCallback, DumperWarning, LightningDumper, guard
from tests.dumper.adapters import helpers as h
from tests.dumper.adapters.test_lightning import fit
from tests.dumper.guard.runs import READY

LAST = 2000


def without_eos(batch):
    return {**batch, "labels": batch["labels"].masked_fill(batch["labels"] == 1, -100)}


def broken_trainer(folder, callbacks, **settings):
    collate = tf.DataCollatorForSeq2Seq(h.tokenizer())
    given = {
        "data_collator": lambda rows: without_eos(collate(rows)),
        "train_dataset": h.dataset("causal", 400),
    }
    return h.trainer(folder, callbacks, given=given, **settings)


def dawdle(callback, step):
    """Give the monitor its evidence at once, and then time."""
    if step == 9:
        callback._dumper.flush()
    time.sleep(0.1 * (step > 9))


def test_a_trainer_stops_and_saves(tmp_path, dump):
    class Dawdling(tf.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            dawdle(callback, state.global_step)

    callback = DumperCallback(dump, on_fault="stop")
    settings = {"max_steps": LAST, "save_strategy": "steps", "save_steps": LAST}
    trainer = broken_trainer(tmp_path, [callback, Dawdling()], **settings)
    with pytest.warns(DumperWarning) as said:
        trainer.train()
    last = trainer.state.global_step
    fault, stop = (str(item.message) for item in said if item.category is DumperWarning)
    assert "[eos-masked]" in fault and f"stops after step {last}," in stop
    assert last < LAST and (tmp_path / "checkpoints" / f"checkpoint-{last}").is_dir()
    assert analyze.load(dump).ended
    told = h.logged(trainer, "ranklens/findings")
    assert (told[0], told[-1]) == (0, 1)


def test_a_trainer_stops_when_its_batches_can_no_longer_be_recorded(tmp_path, dump, monkeypatch):
    class BypassesHooksLater(tf.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            return (model.forward if self.state.global_step else model)(**inputs).loss

    monkeypatch.setattr(guard, "COMMAND", [sys.executable, "-c", f"{READY}input(); input()"])
    callback = DumperCallback(dump, on_fault="stop", every=1)
    trainer = h.trainer(tmp_path, [callback], kind=BypassesHooksLater, max_steps=20)
    with pytest.warns(DumperWarning) as said:
        trainer.train()
    assert trainer.state.global_step == 4
    *_, fault, stop = (str(item.message) for item in said if item.category is DumperWarning)
    assert "[guard-failed]" in fault and "stops after step 4," in stop


def test_a_short_run_has_its_final_check_when_train_returns_and_the_same_weights(tmp_path, dump):
    faults = []
    plain = h.trained(broken_trainer(tmp_path, []))
    guarded = h.trained(broken_trainer(tmp_path, [DumperCallback(dump, on_fault=faults.append)]))
    assert [fault.code for fault in faults] == ["eos-masked"]
    h.assert_same_weights(plain.model, guarded.model)


def test_lightning_stops(dump):
    class Dawdling(lightning.Callback):
        def on_train_batch_end(self, trainer, *args):
            dawdle(callback, trainer.global_step)

    callback = LightningDumper(dump, on_fault="stop")
    data = [without_eos(batch) for batch in h.batches("causal", 100)]
    with pytest.warns(DumperWarning) as said:
        module = fit(
            [callback, Dawdling()], data=data, max_epochs=20, min_epochs=20, limit_val_batches=0
        )
    assert sum("[eos-masked]" in str(item.message) for item in said) == 1
    assert len(module.losses) < LAST
