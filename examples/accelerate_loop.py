"""Fine-tune a causal language model on plain text in an Accelerate loop.

Run it from the repository's root: accelerate launch -m examples.accelerate_loop CORPUS
"""

import argparse
from collections.abc import Iterator
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForSeq2Seq

from analyze.corpus import Row
from dumper import Dumper
from examples import finetuning


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = finetuning.parser(__doc__, model="distilbert/distilgpt2", batch_size=4, rate=5e-5)
    parser.add_argument("--accumulate", type=int, default=2, help="micro-batches per step")
    return parser.parse_args(arguments)


def epochs(loader: DataLoader[Any]) -> Iterator[Any]:
    while True:
        yield from loader


def train(options: argparse.Namespace) -> None:
    set_seed(options.seed)
    accelerator = Accelerator(gradient_accumulation_steps=options.accumulate)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(options.model).train()

    def encode(row: Row) -> dict[str, Any]:
        ids = tokenizer(row.target, verbose=False)["input_ids"]
        if ids[-1:] != [tokenizer.eos_token_id]:
            ids.append(tokenizer.eos_token_id)
        return {"row": row.number, "input_ids": ids, "labels": ids}

    rows, held_out = finetuning.load_rows(
        options, paired=False, length=lambda row: len(encode(row)["input_ids"])
    )
    # This collator pads labels by position, so an EOS that doubles as padding is still learned.
    collate = DataCollatorForSeq2Seq(tokenizer)
    examples: Any = [encode(row) for row in rows]
    loader = DataLoader(examples, options.batch_size, shuffle=True, collate_fn=collate)
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.learning_rate)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

    probes = collate([encode(row) for row in held_out[:2]])
    probes["example_ids"] = probes.pop("row")
    with Dumper(
        options.output,
        tokenizer,
        model=model,
        optimizer=optimizer,
        scaler=accelerator.scaler,
        every=options.every,
        probes=probes,
    ) as dump:
        step = 1
        for batch in epochs(loader):
            with accelerator.accumulate(model):
                row_numbers = batch.pop("row")
                outputs = model(**batch)
                dump.record(step, batch, outputs, example_ids=row_numbers)
                accelerator.backward(outputs.loss)
                if accelerator.sync_gradients:
                    dump.log(step, grad_norm=accelerator.clip_grad_norm_(model.parameters(), 1.0))
                    step += 1
                optimizer.step()
                optimizer.zero_grad()
            if step > options.steps:
                break
    accelerator.end_training()


if __name__ == "__main__":
    train(parse())
