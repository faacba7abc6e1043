"""Dumps of pretrained models, made by a plain `Dumper` loop."""

from collections.abc import Iterator
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.synonyms.rows import read_pairs, read_responses
from dumper import Dumper

IGNORE = -100


def length_batches(lengths: list[int], tokens: int) -> Iterator[list[int]]:
    """Indices of rows of like length, about `tokens` tokens at a time."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and lengths[index] * (len(batch) + 1) > tokens:
            yield batch
            batch = []
        batch.append(index)
    yield batch


@torch.no_grad()
def record_t5(data: Path, part: str, output: Path, pairs: int = 20_000) -> None:
    """t5-small over random Tatoeba pairs, English to German."""
    rows = read_pairs(data / "tatoeba-en-de.tsv", part)[:pairs]
    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    model = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small").eval()
    targets = tokenizer([row.target for row in rows])["input_ids"]
    # The source's length breaks ties, so that neither side is padded much.
    lengths = [len(ids) * 1000 + len(row.source) for ids, row in zip(targets, rows, strict=True)]
    with Dumper(output, tokenizer, model=model) as dump:
        for step, indices in enumerate(length_batches(lengths, 600 * 1000), 1):
            chosen = [rows[index] for index in indices]
            batch = tokenizer(
                [f"translate English to German: {row.source}" for row in chosen],
                text_target=[row.target for row in chosen],
                padding=True,
                return_tensors="pt",
            )
            batch["labels"][batch["labels"] == tokenizer.pad_token_id] = IGNORE
            batch["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(batch.labels)
            inputs = {name: value for name, value in batch.items() if name != "labels"}
            logits = model(**inputs, use_cache=False).logits
            ids = [row.number for row in chosen]
            dump.record(step, batch, logits, example_ids=ids, split="corpus")


@torch.no_grad()
def record_gpt2(data: Path, part: str, output: Path, tokens: int = 70_000) -> None:
    """distilgpt2 over Dolly's responses."""
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    numbers, encoded = [], []
    for row in read_responses(data / "dolly.jsonl", part):
        ids = tokenizer(row.target, truncation=True, max_length=256)["input_ids"]
        if len(ids) > 1 and tokens > 0:
            numbers.append(row.number)
            encoded.append(ids)
            tokens -= len(ids) - 1
    with Dumper(output, tokenizer, model=model) as dump:
        for step, indices in enumerate(length_batches([len(ids) for ids in encoded], 600), 1):
            batch = tokenizer.pad({"input_ids": [encoded[i] for i in indices]}, return_tensors="pt")
            logits = model(**batch, use_cache=False).logits
            batch["labels"] = batch.input_ids.masked_fill(batch.attention_mask == 0, IGNORE)
            ids = [numbers[index] for index in indices]
            dump.record(step, batch, logits, example_ids=ids, split="corpus")
