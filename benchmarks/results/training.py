"""Train one run with the recorder's default options, and measure its result without ranklens."""

import copy
import random
import tempfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn import functional
from torch.utils.data import DataLoader

import dumper
from benchmarks.faults.batches import collate
from benchmarks.faults.corpora import Pair
from benchmarks.faults.models import new_model, with_lora
from benchmarks.faults.training import Workshop
from benchmarks.results.runs import Run

Batch = dict[str, torch.Tensor]
_BASE_RATE = 3e-3


def train(workshop: Workshop, run: Run, path: Path) -> tuple[float, float]:
    """Record a run at `path`. Return the loss on unseen rows before it and after it."""
    seed = zlib.crc32(f"{workshop.seed} {run.slug}".encode())
    transformers.set_seed(seed)
    setup = _Setup(workshop, run, seed)
    unseen = setup.collate(setup.held_out)
    before = setup.unseen_loss(unseen)
    with tempfile.TemporaryDirectory() as folder:
        drivers = {"loop": _loop, "lightning": _lightning, "dpo": _dpo}
        drivers.get(run.driver, _trainer)(setup, path, folder)
    return before, setup.unseen_loss(unseen)


class _Setup:
    """A run's base model, and its rows for training and for evaluation."""

    def __init__(self, workshop: Workshop, run: Run, seed: int) -> None:
        self.run, self.seed, self.kit = run, seed, workshop.kit(replace(run, lora=False), seed)
        pairs = sorted(set(workshop.corpora[run.corpus]))
        self.kit.rng.shuffle(pairs)
        size = 24 if run.pretrained else 128
        self.held_out, self.rows = pairs[:size], pairs[size:][: min(run.rows, len(pairs) // 2)]
        self.every = run.steps // max(run.evaluations, 1)
        self.model = new_model(self.kit).train()
        if run.driver == "classifier":
            self.model.config.num_labels = 2
            self.model = transformers.AutoModelForSequenceClassification.from_config(
                self.model.config
            )
        optimizer = torch.optim.AdamW(self.model.parameters(), _BASE_RATE)
        others = pairs[size + len(self.rows) :]
        for _ in range(run.warm_steps):
            batch = collate(self.kit.rng.sample(others, 16), self.kit, False)
            self.forward(batch)[1].backward()
            optimizer.step()
            optimizer.zero_grad()
        if run.lora:
            self.model = with_lora(self.model)

    def collate(self, pairs: Sequence[Pair]) -> Batch:
        if self.run.driver != "classifier":
            return collate(list(pairs), self.kit, True)
        # The class says whether the text is the first or the second of its pair.
        draws = [random.Random(str(pair)) for pair in pairs]
        sides = [draw.randrange(2) for draw in draws]
        texts = [pair[side] for pair, side in zip(pairs, sides, strict=True)]
        labels = [
            draw.randrange(2) if draw.random() < self.run.wrong_labels else side
            for draw, side in zip(draws, sides, strict=True)
        ]
        batch = self.kit.tokenizer(texts, padding=True, return_tensors="pt")
        return {**batch, "labels": torch.tensor(labels)}

    def loader(self, pairs: list[Pair], shuffle: bool = False) -> DataLoader[Any]:
        rows: Any = pairs
        return DataLoader(rows, self.run.batch, shuffle, collate_fn=self.collate)

    def forward(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits and the loss."""
        outputs = self.model(**{key: value for key, value in batch.items() if key != "labels"})
        logits = scored = getattr(outputs, "logits", outputs)
        labels = batch["labels"]
        if self.run.task == "causal":
            scored, labels = logits[:, :-1], labels[:, 1:]
        return logits, functional.cross_entropy(scored.flatten(0, -2), labels.flatten())

    @torch.no_grad()
    def unseen_loss(self, batch: Batch) -> float:
        self.model.eval()
        loss = self.forward(batch)[1].item()
        self.model.train()
        return loss

    def optimizer(self) -> tuple[Any, Any]:
        optimizer = torch.optim.AdamW(self.model.parameters(), self.run.rate)
        warmup = round(self.run.warmup * self.run.steps)
        return optimizer, transformers.get_constant_schedule_with_warmup(optimizer, warmup)

    def arguments(self, kind: Callable[..., Any], folder: str, **more: Any) -> Any:
        run = self.run
        return kind(
            folder, max_steps=run.steps, learning_rate=run.rate, seed=self.seed,
            per_device_train_batch_size=run.batch, warmup_steps=round(run.warmup * run.steps),
            eval_strategy="steps" if run.evaluations else "no", eval_steps=self.every,
            save_strategy="steps" if run.saves else "no", save_steps=self.every,
            use_cpu=True, bf16=False, report_to=[], disable_tqdm=True, logging_strategy="no",
            **more,
        )  # fmt: skip


def _trainer(setup: _Setup, path: Path, folder: str) -> None:
    rows, held_out = ([{"pair": p} for p in pairs] for pairs in (setup.rows, setup.held_out))
    trainer = transformers.Trainer(
        setup.model,
        setup.arguments(transformers.TrainingArguments, folder, remove_unused_columns=False),
        lambda rows: setup.collate([row["pair"] for row in rows]),
        rows,
        held_out if setup.run.evaluations else None,
        processing_class=setup.kit.tokenizer,
        callbacks=[dumper.DumperCallback(path)],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()


def _dpo(setup: _Setup, path: Path, folder: str) -> None:
    import datasets
    import trl

    rng, weight = setup.kit.rng, setup.run.sft_weight

    def preferences(pairs: list[Pair]) -> Any:
        """A rejected answer is the chosen one with a short stretch from another answer."""
        rows = []
        for prompt, answer in pairs:
            at, other = rng.randrange(len(answer)), rng.choice(setup.rows)[1]
            wrong = answer[:at] + other[: len(other) // 4 + 1] + answer[at + 1 :]
            roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
            texts = zip(roles.items(), (prompt, answer, wrong), strict=True)
            rows.append({key: [{"role": role, "content": text}] for (key, role), text in texts})
        return datasets.Dataset.from_list(rows)

    datasets.disable_progress_bars()
    terms = {"loss_type": ["sigmoid", "sft"], "loss_weights": [1.0, weight]} if weight else {}
    trainer = trl.DPOTrainer(
        setup.model,
        copy.deepcopy(setup.model),
        setup.arguments(trl.DPOConfig, folder, **terms),
        train_dataset=preferences(setup.rows[: setup.run.steps * setup.run.batch]),
        eval_dataset=preferences(setup.held_out[:48]) if setup.run.evaluations else None,
        processing_class=setup.kit.tokenizer,
        callbacks=[dumper.DumperCallback(path)],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()


def _loop(setup: _Setup, path: Path, folder: str) -> None:
    run, model, (optimizer, schedule) = setup.run, setup.model, setup.optimizer()
    batches = (batch for _ in range(run.steps) for batch in setup.loader(setup.rows, True))
    with dumper.Dumper(
        path, setup.kit.tokenizer, model=model, optimizer=optimizer, task=run.task,
        shift=run.task == "causal",
    ) as dump:  # fmt: skip
        for step, batch in zip(range(1, run.steps + 1), batches, strict=False):
            logits, loss = setup.forward(batch)
            dump.record(step, batch, logits, loss=loss)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            if step % setup.every or not run.evaluations:
                continue
            model.eval()
            with torch.no_grad():
                for held_out in setup.loader(setup.held_out):
                    logits, loss = setup.forward(held_out)
                    dump.record(step, held_out, logits, loss=loss, split="eval")
            model.train()
            if run.saves:
                torch.save(model.state_dict(), saved := Path(folder, f"step-{step}.pt"))
                dump.checkpoint(step, saved)


def _lightning(setup: _Setup, path: Path, folder: str) -> None:
    import lightning

    from dumper import LightningDumper

    class Module(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = setup.model

        def training_step(self, batch: Batch) -> torch.Tensor:
            return self.model(**batch).loss

        validation_step = training_step

        def configure_optimizers(self) -> Any:
            optimizer, schedule = setup.optimizer()
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    trainer = lightning.Trainer(
        accelerator="cpu", max_steps=setup.run.steps, default_root_dir=folder, logger=False,
        val_check_interval=setup.every, check_val_every_n_epoch=None,
        enable_progress_bar=False, enable_model_summary=False,
        callbacks=[LightningDumper(path, setup.kit.tokenizer)],
    )  # fmt: skip
    trainer.fit(Module(), setup.loader(setup.rows, True), setup.loader(setup.held_out))
