import lightning
import polars as pl
import pytest
import pytorch_lightning
import torch
from torch.nn.functional import cross_entropy

from dumper import DumperWarning, LightningDumper
from tests.dumper.adapters import helpers as h


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = h.causal()
        self.tokenizer = h.tokenizer()
        self.losses, self.norms = [], []

    def loss(self, batch):
        return self.net(**{key: batch[key] for key in batch if key != "uid"}).loss

    def training_step(self, batch, index):
        loss = self.loss(batch)
        self.losses.append(loss.item())
        return loss

    def validation_step(self, batch, index):
        return self.loss(batch)

    def on_before_optimizer_step(self, optimizer):
        self.norms.append(torch.cat([p.grad.flatten() for p in self.parameters()]).norm().item())

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.01)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class OnTuples(Module):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Embedding(h.SIZE, 8), torch.nn.Linear(8, h.SIZE))

    def loss(self, batch):
        return cross_entropy(self.net(batch[0]).transpose(1, 2), batch[1])


def fit(callbacks, kind=Module, data=None, checkpoint=None, **settings):
    data = data or [
        {**batch, "uid": [f"{number}.{row}" for row in range(4)]}
        for number, batch in enumerate(h.batches("causal", 6))
    ]
    loader = torch.utils.data.DataLoader(data, batch_size=None)
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    settings = {"max_epochs": 1, "gradient_clip_val": 0.01, **quiet, **settings}
    module = kind()
    trainer = lightning.Trainer(accelerator="cpu", callbacks=callbacks, **settings)
    trainer.fit(module, loader, loader, ckpt_path=checkpoint)
    return module


def scaled():
    scaler = torch.amp.GradScaler("cpu", init_scale=64)
    return {"plugins": lightning.pytorch.plugins.MixedPrecision("16-mixed", "cpu", scaler)}


@pytest.mark.parametrize("precision", [dict, lambda: {"precision": "bf16-mixed"}, scaled])
def test_nll_is_the_modules_loss_and_weights_are_identical(dump, precision):
    plain = fit([], accumulate_grad_batches=2, **precision())
    callback = LightningDumper(
        dump,
        every=1,
        id_column="uid",
        group_column="uid",
        eval_examples=8,
        probes=["w1 w2"],
        strict=True,
    )
    h.assert_same_weights(plain, fit([callback], accumulate_grad_batches=2, **precision()))

    batches = h.micro_batches(dump)
    assert batches["step"].to_list() == [1, 1, 2, 2, 3, 3]
    assert batches["nll"].to_list() == pytest.approx(plain.losses, rel=1e-5)
    assert batches["loss"].to_list() == pytest.approx(plain.losses, rel=1e-5)
    assert h.scalars(dump, "grad_norm") == pytest.approx(plain.norms, rel=1e-4)
    assert h.scalars(dump, "learning_rate") == pytest.approx([0.01, 0.005, 0.0025])
    assert h.scalars(dump, "loss_scale") == ([64] * 3 if precision is scaled else [])
    assert h.records(dump)["example_id"][5] == h.records(dump)["group"][5] == "1.1"
    assert h.records(dump, "eval")["step"].to_list() == [3] * 8


def test_batches_that_are_tuples(dump):
    data = [(batch["input_ids"][:, :-1], batch["labels"][:, 1:]) for batch in h.batches("causal")]
    options = {"task": "causal", "every": 1, "eval_examples": 0}
    with pytest.warns(DumperWarning) as said:
        fit([LightningDumper(dump, **options)], OnTuples, data)
    cause, ending = [str(item.message) for item in said if item.category is DumperWarning]
    assert "to_batch=" in cause
    assert "nothing was recorded" in ending

    callback = LightningDumper(
        dump, to_batch=lambda pair: {"input_ids": pair[0], "labels": pair[1]}, **options
    )
    module = fit([callback], OnTuples, data)
    assert h.nll_by_step(dump).to_list() == pytest.approx(module.losses, rel=1e-3)


def test_the_older_import_name_and_a_module_that_is_its_own_network(dump):
    class Whole(pytorch_lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.embed, self.head = torch.nn.Embedding(h.SIZE, 8), torch.nn.Linear(8, h.SIZE)

        def forward(self, input_ids):
            return self.head(self.embed(input_ids))

        def training_step(self, batch, index):
            logits = self(batch["input_ids"])
            return cross_entropy(logits[:, :-1].transpose(1, 2), batch["labels"][:, 1:])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    callback = LightningDumper(dump, h.tokenizer(), task="causal", strict=True)
    trainer = pytorch_lightning.Trainer(
        accelerator="cpu",
        callbacks=callback,
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
    )
    trainer.fit(Whole(), torch.utils.data.DataLoader(h.batches("causal"), batch_size=None))
    batches = h.micro_batches(dump)
    assert batches["step"].to_list() == [1, 2, 3]
    assert batches["loss"].to_list() == pytest.approx(batches["nll"].to_list(), rel=1e-5)


def test_resuming_continues_the_run(tmp_path, dump):
    saving = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    fit([LightningDumper(dump, every=3), saving], max_epochs=2, enable_checkpointing=True)
    fit([LightningDumper(dump, every=3)], checkpoint=tmp_path / "epoch=0.ckpt", max_epochs=2)
    attempts = dict(h.micro_batches(dump).select("step", "attempt").rows())
    assert attempts == {1: 1, 2: 1, 3: 1, 6: 1, 7: 2, 9: 2, 12: 2}
    assert len(h.scalars(dump, "loss")) == 12


def test_loggers_get_each_recorded_steps_figures_once(tmp_path, dump):
    logger = lightning.pytorch.loggers.CSVLogger(tmp_path)
    fit([LightningDumper(dump, strict=True)], accumulate_grad_batches=2, logger=logger)
    rows = pl.read_csv(f"{logger.log_dir}/metrics.csv").to_dicts()
    assert len(rows) == 3
    assert {row.pop("step") + 1: row for row in rows} == h.figures(dump)
