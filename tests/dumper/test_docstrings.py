"""`help()` is enough to use the public names: all arguments are there, and the examples run."""

import inspect
import re
import textwrap

import lightning
import pytest
import torch
import transformers as tf

import analyze
import dumper
from tests.dumper.adapters import helpers as h
from tests.dumper.adapters.test_lightning import Module

FUNCTIONS = [dumper.Dumper.record, dumper.Dumper.log, dumper.Dumper.is_due]
FUNCTIONS += [dumper.Dumper.checkpoint, dumper.DumperCallback.attach]
PUBLIC = [getattr(dumper, name) for name in dumper.__all__]


def run_example(owner, **names):
    code = re.search(r"```python\n(.*?)```", inspect.getdoc(owner), re.S)[1]
    names |= {name: getattr(dumper, name) for name in dumper.__all__}
    exec(textwrap.dedent(code), names)
    return names


@pytest.mark.parametrize("owner", PUBLIC + FUNCTIONS, ids=lambda owner: owner.__qualname__)
def test_every_argument_is_described_and_there_is_an_example(owner):
    doc = inspect.getdoc(owner)
    assert "Example:" in doc
    if owner is not dumper.DumperWarning:
        names = set(inspect.signature(owner).parameters) - {"self"}
        assert names <= set(re.findall(r"^    \**(\w+): ", doc, re.M))


def test_the_example_of_a_loop_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = h.causal()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    given = {"model": model, "optimizer": optimizer, "loader": h.batches("causal", 2)}
    run_example(dumper.Dumper, tokenizer=h.tokenizer(), **given)
    assert analyze.load("dumps").last_step == 2


def test_the_examples_of_the_callback_and_its_probes_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    collator = tf.DataCollatorForSeq2Seq(h.tokenizer())

    def make_trainer(*args, **kwargs):
        return tf.Trainer(*args, data_collator=collator, **kwargs)

    given = {"args": h.arguments(tmp_path, max_steps=1), "model": h.causal()}
    rows = h.dataset("causal").rename_column("uid", "id")
    run_example(dumper.DumperCallback, Trainer=make_trainer, dataset=rows, **given)
    assert set(h.records("dumps")["example_id"]) <= set(rows["id"])

    (tmp_path / "dumps").rename(tmp_path / "first")
    h.trainer(tmp_path, [run_example(dumper.Probes)["callback"]], max_steps=1).train()
    assert h.records("dumps", "probe")["generated_ids"].is_not_null().to_list() == [True, True]


def test_the_example_of_lightning_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = Module()
    module.on_train_epoch_end = lambda: setattr(module.trainer, "should_stop", True)
    loader = torch.utils.data.DataLoader(h.batches("causal", 2), batch_size=None)
    given = {"tokenizer": h.tokenizer(), "module": module, "loader": loader}
    run_example(dumper.LightningDumper, lightning=lightning, **given)
    assert analyze.load("dumps").last_step == 2
