"""The two fine-tunes: a chat model with LoRA and a new token, and a translator in full."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import transformers

from benchmarks.faults.corpora import SUITES, public
from dumper import DumperCallback

CHAT_MODEL, TRANSLATOR = "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"
NEW_TOKEN = "<|reply|>"
TEMPLATE = (
    "<|im_start|>system\nBe brief.<|im_end|>\n"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
EARLIER_STEP, LAST_STEP, BATCH = 12, 24, 4


@dataclass(frozen=True)
class Run:
    """A fine-tune in `folder`. The suites differ in their data, seed and learning rate."""

    folder: Path
    data: Path
    suite: str

    @property
    def dump(self) -> Path:
        return self.folder / "dumps"

    @property
    def seed(self) -> int:
        return SUITES.index(self.suite)

    def checkpoint(self, step: int = LAST_STEP) -> Path:
        return self.folder / f"checkpoint-{step}"

    def tokenizer(self) -> Any:
        return transformers.AutoTokenizer.from_pretrained(self.checkpoint())

    def pairs(self, corpus: str) -> list[tuple[str, str]]:
        pairs = [pair for pair in public(self.data, self.suite)[corpus] if len("".join(pair)) < 150]
        return random.Random(self.seed).sample(pairs, LAST_STEP * BATCH)

    def train(self, model: Any, tokenizer: Any, rows: list[dict[str, Any]], rate: float) -> None:
        arguments = transformers.TrainingArguments(
            str(self.folder),
            per_device_train_batch_size=BATCH,
            max_steps=LAST_STEP,
            save_steps=EARLIER_STEP,
            save_only_model=True,
            learning_rate=rate / (1 + self.seed),
            seed=self.seed,
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            model,
            arguments,
            transformers.DataCollatorForSeq2Seq(tokenizer),
            rows,
            processing_class=tokenizer,
            callbacks=[DumperCallback(self.dump)],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()


def train_chat_model(run: Run) -> None:
    """Teach short answers that end in a new token. The resized base is saved in `base`."""
    transformers.set_seed(run.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    tokenizer.add_tokens([NEW_TOKEN], special_tokens=True)
    tokenizer.chat_template = TEMPLATE
    base = transformers.AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype="float32")
    base.resize_token_embeddings(len(tokenizer))
    base.save_pretrained(run.folder / "base")
    base.name_or_path = str((run.folder / "base").resolve())
    rows = []
    for question, answer in run.pairs("chat"):
        messages = [{"role": "user", "content": question}]
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        prompt, reply = tokenizer([text, f"{answer}{NEW_TOKEN}<|im_end|>"])["input_ids"]
        rows.append({"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply})
    settings = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=16,
        lora_alpha=32,
        target_modules="all-linear",
        trainable_token_indices=[len(tokenizer) - 1],
    )
    run.train(peft.get_peft_model(base, settings), tokenizer, rows, 1e-3)


def train_translator(run: Run) -> None:
    """Train every weight on sentence pairs."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(TRANSLATOR)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(TRANSLATOR)
    pairs = run.pairs("german")
    rows = [dict(tokenizer(f"translate: {source}", text_target=target)) for source, target in pairs]
    run.train(model, tokenizer, rows, 6e-4)
