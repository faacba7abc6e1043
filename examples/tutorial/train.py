"""Fine-tune the base model on chats. This script has a bug: docs/tutorial.md finds it."""

import json
from pathlib import Path

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)

torch.set_num_threads(1)  # with a model this small, more threads only wait for each other
model = AutoModelForCausalLM.from_pretrained("base")
tokenizer = AutoTokenizer.from_pretrained("base")
tokenizer.pad_token = tokenizer.eos_token
tokenizer.chat_template = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def load_chats(path: str) -> list[dict[str, list[int]]]:
    rows = map(json.loads, Path(path).read_text(encoding="utf-8").splitlines())
    return [tokenizer.apply_chat_template(row["messages"], return_dict=True) for row in rows]


arguments = TrainingArguments(
    output_dir="checkpoints",
    max_steps=150,
    per_device_train_batch_size=16,
    per_device_eval_batch_size=64,
    learning_rate=3e-3,
    lr_scheduler_type="constant",
    eval_strategy="steps",
    eval_steps=30,
    save_steps=30,
    use_cpu=True,
    disable_tqdm=True,
    report_to="none",
)
trainer = Trainer(
    model=model,
    args=arguments,
    train_dataset=load_chats("train.jsonl"),
    eval_dataset=load_chats("eval.jsonl"),
    processing_class=tokenizer,
    data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
)
trainer.train()
