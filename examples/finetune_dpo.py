"""Teach a chat model to prefer whole answers to ones that stutter, with LoRA and DPOTrainer.

The rejected answers are made from the corpus's own. Some pairs are swapped on purpose, and printed,
so that `analyze suspects` has something to find.

Run it from the repository's root: python -m examples.finetune_dpo CORPUS
"""

import argparse
import random
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed
from trl import DPOConfig, DPOTrainer

from analyze.corpus import Row
from dumper import DumperCallback
from examples import finetuning


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    parser = finetuning.parser(__doc__, model=model, batch_size=4, rate=5e-4)
    parser.add_argument("--pairs", type=int, default=1000, help="the most pairs to train on")
    parser.add_argument("--swapped", type=float, default=0.05, help="fraction of swapped pairs")
    return parser.parse_args(arguments)


def pair(row: Row, swapped: bool = False) -> dict[str, Any]:
    draw, words = random.Random(row.number), row.target.split(" ")
    for _ in range(2):
        at = draw.randrange(len(words))
        words.insert(at, words[at])
    answers = [[{"role": "assistant", "content": text}] for text in (row.target, " ".join(words))]
    chosen, rejected = reversed(answers) if swapped else answers
    prompt = finetuning.brief_prompt(row)
    return {"row": row.number, "prompt": prompt, "chosen": chosen, "rejected": rejected}


def build(options: argparse.Namespace) -> DPOTrainer:
    set_seed(options.seed)  # LoRA's weights are drawn before the trainer seeds
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)

    def length(row: Row) -> int:
        made = pair(row)
        return len(tokenizer.apply_chat_template(made["prompt"] + made["rejected"])["input_ids"])

    train, held_out = finetuning.load_rows(options, paired=True, length=length)
    train = train[: options.pairs]
    swapped = {row.number for row in train[: round(options.swapped * len(train))]}
    print(f"swapped on purpose: rows {sorted(swapped)}")
    return DPOTrainer(
        model,
        args=DPOConfig(
            **finetuning.training_settings(options),
            **finetuning.trl_settings(),
            # Answers so alike sink together, unless an SFT term holds the chosen ones up.
            loss_type=["sigmoid", "sft"],
        ),
        train_dataset=Dataset.from_list([pair(row, row.number in swapped) for row in train]),
        eval_dataset=Dataset.from_list([pair(row) for row in held_out]),
        processing_class=tokenizer,
        peft_config=LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16),
    )


def main() -> None:
    options = parse()
    trainer = build(options)
    DumperCallback(options.output, every=options.every, id_column="row").attach(trainer)
    trainer.train()


if __name__ == "__main__":
    main()
