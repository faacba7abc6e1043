"""The training loop, with the calls that record it."""

import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from examples.translator.data import Encoded, batches, by_length, collate
from examples.translator.model import MAX_TOKENS
from examples.translator.optimization import Optimization, Updater

if TYPE_CHECKING:
    from dumper import Dumper


def from_scratch(steps: int) -> Optimization:
    """Settings for a new model. ERNIE's default rate is meant for fine-tuning."""
    return Optimization(learning_rate=4e-3, warmup_steps=max(1, steps // 10), weight_decay=0.01)


def train(
    model: PreTrainedModel,
    examples: Sequence[Encoded],
    updater: Updater,
    steps: int,
    *,
    batch_size: int = 64,
    seed: int = 0,
    dump: "Dumper | None" = None,
    held_out: Sequence[Encoded] = (),
) -> None:
    model.train()
    started = time.monotonic()
    stream = batches(examples, batch_size, seed)
    for step in range(1, steps + 1):
        batch = collate(next(stream), model.config.pad_token_id, model.device)
        with updater.autocast():
            outputs = model(**batch.tensors)
        if dump:
            dump.record(step, batch.tensors, outputs, example_ids=batch.ids)
        norm = updater.update(outputs.loss)
        if dump:
            dump.log(step, grad_norm=norm)
        if step % max(1, steps // 10) == 0 or step == steps:
            if dump:
                record_pass(model, held_out, dump, step, "eval")
            seconds = time.monotonic() - started
            loss = outputs.loss.item()
            print(f"step {step:,}/{steps:,}  loss {loss:.3f}  {seconds:.0f} s", file=sys.stderr)


@torch.no_grad()
def record_pass(
    model: PreTrainedModel, examples: Sequence[Encoded], dump: "Dumper", step: int, split: str
) -> None:
    """Record each example once, without dropout, in a split of its own."""
    model.eval()
    for group in by_length(examples, 128):
        batch = collate(group, model.config.pad_token_id, model.device)
        outputs = model(**batch.tensors)
        dump.record(step, batch.tensors, outputs, example_ids=batch.ids, split=split)
    model.train()


@torch.no_grad()
def translate(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, sources: Sequence[str]
) -> list[str]:
    """Greedy translations, in the order given."""
    model.eval()
    order = sorted(range(len(sources)), key=lambda i: len(sources[i]))
    translations: dict[int, str] = {}
    for start in range(0, len(order), 128):
        chosen = order[start : start + 128]
        inputs = tokenizer([sources[i] for i in chosen], padding=True, return_tensors="pt")
        limit = min(MAX_TOKENS, 2 * inputs.input_ids.shape[1] + 8)
        generated = model.generate(**inputs.to(model.device), max_length=limit)
        texts = tokenizer.batch_decode(generated, skip_special_tokens=True)
        translations.update(zip(chosen, texts, strict=True))
    return [translations[i] for i in range(len(sources))]
