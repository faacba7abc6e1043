"""Dumps of the examples' one-layer BART translator, recorded while it trains. They resume."""

from itertools import islice
from pathlib import Path
from typing import Any

import torch

from benchmarks.synonyms.rows import Row, read_pairs
from dumper import Dumper
from examples.translator.data import Pair, batches, collate, encode
from examples.translator.model import new_model, train_tokenizer
from examples.translator.training import from_scratch

_SHORT = 60_000


def record_bart(data: Path, part: str, output: Path, steps: int = 2500) -> None:
    """German to English on 60,000 short Tatoeba pairs."""
    rows = _by_length(data, part)[:_SHORT]
    tokenizer = train_tokenizer((t for row in rows for t in (row.source, row.target)), 6000)
    torch.manual_seed(0)
    _train(new_model(tokenizer), tokenizer, rows, output, steps, recorded=900)


def _by_length(data: Path, part: str) -> list[Row]:
    rows = sorted(read_pairs(data / "tatoeba-en-de.tsv", part), key=lambda row: len(row.source))
    return [Row(row.number, row.target, row.source) for row in rows]


def _train(
    model: Any,
    tokenizer: Any,
    rows: list[Row],
    output: Path,
    steps: int,
    recorded: int,
) -> None:
    # Batches this small gain little from a second thread, and lose much on a busy machine.
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    examples = encode(tokenizer, [Pair(str(row.number), row.source, row.target) for row in rows])
    settings = from_scratch(steps)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), fused=True)
    checkpoint, done = output.with_name(f"{output.name}.checkpoint"), 0
    if checkpoint.exists():
        done, weights, moments, chance = torch.load(checkpoint)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
        torch.set_rng_state(chance)
    model.train()
    groups = islice(batches(examples, 64, seed=0), done, steps)
    with Dumper(output, tokenizer, model=model, every=1, spikes=0, run="run") as dump:
        for step, group in enumerate(groups, done + 1):
            batch = collate(group, model.config.pad_token_id, model.device)
            outputs = model(**batch.tensors)
            # A few earlier steps are kept too, for the miner to leave out.
            if step > steps - recorded or step % 50 == 0:
                dump.record(step, batch.tensors, outputs, example_ids=batch.ids)
            outputs.loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            rate = settings.learning_rate * settings.rate_factor(step, steps)
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
            if step % 100 == 0:
                dump.flush()
                state = (step, model.state_dict(), optimizer.state_dict(), torch.get_rng_state())
                torch.save(state, checkpoint)
                print(f"step {step} of {steps}: loss {outputs.loss.item():.2f}", flush=True)
