"""What the reproductions share: recorded training runs, and metrics that do not use ranklens."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as hf

from benchmarks.first_try import models
from benchmarks.first_try.data import Pair, Row, Texts, chats
from dumper import DumperCallback


@dataclass(frozen=True)
class Outcome:
    """What a user has after one fine-tune."""

    run: Path  # holds `dumps`, and `saved` as the trainer saved it
    served: Any  # the folder that is used for inference, or a model in memory
    metric: str  # lower is better
    value: float


class Bench:
    """Keeps base models and runs in a folder, so that each is trained once."""

    def __init__(self, data: Path, folder: Path) -> None:
        self.texts, self.folder = Texts.read(data), folder.resolve()
        self.chat, self.translator = self.folder / "chat", self.folder / "translator"
        if not self.chat.exists():
            models.pretrain_chat_model(self.texts, self.chat)
        if not self.translator.exists():
            models.pretrain_translator(self.texts, self.translator)
        self.unseen = self.texts.new_task(0, 100)
        self.validation = self.texts.new_task(100, 164)

    def tokenizer(self, **options: Any) -> Any:
        return hf.AutoTokenizer.from_pretrained(self.chat, **options)

    def export(self, name: str, model: Any, tokenizer: Any = None) -> Path:
        return models.save(self.folder / "exports" / name, model, tokenizer or self.tokenizer())

    def train(
        self,
        name: str,
        model: Any,
        tokenizer: Any,
        rows: tuple[list[Row], list[Row]],
        collator: Any = None,
        **options: Any,
    ) -> Path:
        """Train on the first list of `rows` and evaluate on the second, with default recording."""
        run = self.folder / "runs" / name
        if (run / "saved").exists():
            return run
        defaults = {"learning_rate": 3e-3, "max_steps": 100, "warmup_steps": 5}
        arguments = hf.TrainingArguments(
            str(run),
            per_device_train_batch_size=16,
            per_device_eval_batch_size=32,
            eval_strategy="steps",
            eval_steps=25,
            save_steps=50,
            use_cpu=True,
            disable_tqdm=True,
            report_to=[],
            **defaults | options,
        )
        trainer = hf.Trainer(
            model,
            arguments,
            collator or hf.DataCollatorForSeq2Seq(tokenizer),
            *rows,
            processing_class=tokenizer,
            callbacks=[DumperCallback(run / "dumps")],
        )
        trainer.remove_callback(hf.PrinterCallback)
        trainer.train()
        trainer.save_model(str(run / "saved"))
        return run

    def train_chats(
        self,
        name: str,
        pairs: list[Pair],
        validation: list[Pair] | None = None,
        full: bool = False,
        **options: Any,
    ) -> Path:
        """Fine-tune the chat model, with LoRA unless `full`."""
        tokenizer, model = self.tokenizer(), load(self.chat)
        rows = chats(tokenizer, pairs), chats(tokenizer, validation or self.validation)
        return self.train(name, model if full else with_lora(model), tokenizer, rows, **options)

    def healthy_lora(self) -> Path:
        return self.train_chats("lora", self.texts.mixture())

    def healthy_full(self) -> Path:
        return self.train_chats("full", self.texts.mixture(), full=True, learning_rate=1e-3)

    def by_loss(self, run: Path, served: Path | None = None) -> Outcome:
        """Measure a chat model on unseen rows of the new task."""
        served = served or run / "saved"
        return Outcome(run, served, "held-out loss", chat_loss(served, self.unseen))


def with_lora(model: Any, task: str = "CAUSAL_LM") -> Any:
    torch.manual_seed(0)
    config = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type=task)
    return peft.get_peft_model(model, config)


def load(folder: Path) -> Any:
    """A causal model or its adapter."""
    is_adapter = (folder / "adapter_config.json").exists()
    loader = peft.AutoPeftModelForCausalLM if is_adapter else hf.AutoModelForCausalLM
    return loader.from_pretrained(str(folder)).eval()


@torch.no_grad()
def loss(model: Any, tokenizer: Any, rows: list[Row]) -> float:
    return model(**hf.DataCollatorForSeq2Seq(tokenizer)(rows)).loss.item()


def chat_loss(folder: Path, pairs: list[Pair]) -> float:
    """With the folder's own tokenizer and template."""
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    return loss(load(folder), tokenizer, chats(tokenizer, pairs))


def by_stopping(run: Path, served: Path, prompts: list[list[int]]) -> Outcome:
    """Measure how often greedy generation runs on to its limit, or past the answer's one line."""
    tokenizer = hf.AutoTokenizer.from_pretrained(served)
    model, limit, endless = load(served), 32, 0
    for ids in prompts:
        output = model.generate(input_ids=torch.tensor([ids]), max_new_tokens=limit)
        answer = output[0, len(ids) :]
        endless += len(answer) == limit or "\n" in tokenizer.decode(answer)
    return Outcome(run, served, "answers that run on", endless / len(prompts))
