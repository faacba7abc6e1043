"""Dumps of pretrained models, made by a plain `Dumper` loop."""

from collections.abc import Iterator
from pathlib import Path

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
)

from analyze.corpus import Corpus, Row
from analyze.models.loading import load_model
from analyze.models.options import ScoreOptions
from analyze.models.score import score
from benchmarks.synonyms.rows import read_chinese_ls, read_pairs, read_responses
from dumper import Dumper
from dumper.format import FileName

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


def _remaining(batches: Iterator[list[int]], output: Path) -> list[tuple[int, list[int]]]:
    """The numbered batches that an interrupted run left undone."""
    names = [FileName.parse(path.name) for path in output.glob("*/*/records-*")]
    done = max((name.last_step for name in names if name), default=0)
    return list(enumerate(batches, 1))[done:]


@torch.no_grad()
def record_t5(data: Path, part: str, output: Path, pairs: int = 20_000) -> None:
    """t5-small over random Tatoeba pairs, English to German."""
    rows = read_pairs(data / "tatoeba-en-de.tsv", part)[:pairs]
    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    model = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small").eval()
    targets = tokenizer([row.target for row in rows])["input_ids"]
    # The source's length breaks ties, so that neither side is padded much.
    lengths = [len(ids) * 1000 + len(row.source) for ids, row in zip(targets, rows, strict=True)]
    with Dumper(output, tokenizer, model=model, run="run") as dump:
        for step, indices in _remaining(length_batches(lengths, 600 * 1000), output):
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
    with Dumper(output, tokenizer, model=model, run="run") as dump:
        for step, indices in _remaining(length_batches(list(map(len, encoded)), 600), output):
            batch = tokenizer.pad({"input_ids": [encoded[i] for i in indices]}, return_tensors="pt")
            logits = model(**batch, use_cache=False).logits
            batch["labels"] = batch.input_ids.masked_fill(batch.attention_mask == 0, IGNORE)
            ids = [numbers[index] for index in indices]
            dump.record(step, batch, logits, example_ids=ids, split="corpus")


def record_unmasked(data: Path, part: str, output: Path, responses: int) -> None:
    """distilroberta-base over Dolly's responses, with nothing hidden."""
    rows = read_responses(data / "dolly.jsonl", part)[:responses]
    corpus = Corpus(tuple(Row(n, n, None, row.target) for n, row in enumerate(rows, 1)))
    options = ScoreOptions(mask="none", batch_tokens=1024)
    score(load_model("distilbert/distilroberta-base", options), corpus, str(output), options)


@torch.no_grad()
def record_chinese_ls(data: Path, output: Path, masked: bool) -> None:
    """bert-base-chinese on each sentence of chinese-ls.tsv, with its hard word as the target."""
    items = read_chinese_ls(data / "chinese-ls.tsv")
    tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-chinese")
    model = AutoModelForMaskedLM.from_pretrained("google-bert/bert-base-chinese").eval()
    with Dumper(output, tokenizer, model=model, run="run") as dump:
        for step, indices in _remaining(length_batches([len(i.text) for i in items], 600), output):
            chosen = [items[index] for index in indices]
            texts = [item.text for item in chosen]
            batch = tokenizer(texts, padding=True, return_offsets_mapping=True, return_tensors="pt")
            starts, ends = batch.pop("offset_mapping").unbind(-1)
            first = torch.tensor([[item.start] for item in chosen])
            last = first + torch.tensor([[len(item.word)] for item in chosen])
            hard = (starts >= first) & (ends <= last) & (ends > starts)
            labels = batch.input_ids.masked_fill(~hard, IGNORE)
            if masked:
                batch["input_ids"] = batch.input_ids.masked_fill(hard, tokenizer.mask_token_id)
            logits = model(**batch).logits
            dump.record(
                step, {**batch, "labels": labels}, logits, example_ids=indices, split="corpus"
            )
