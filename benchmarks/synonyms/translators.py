"""Dumps of the examples' one-layer BART translator, recorded while it trains."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.synonyms.rows import Row, read_pairs
from dumper import Dumper
from examples.translator.data import Pair, encode
from examples.translator.model import new_model, train_tokenizer
from examples.translator.optimization import Updater
from examples.translator.training import from_scratch, train


class _LateDumper(Dumper):
    """Records every step after `after`, and a few earlier ones for the miner to leave out."""

    after = 0

    def record(self, step: int, *args: Any, **options: Any) -> None:
        if step > self.after or step % 50 == 0:
            super().record(step, *args, **options)


def record_bart(data: Path, part: str, output: Path) -> None:
    """German to English on 60,000 short Tatoeba pairs, for 2,500 steps."""
    short = sorted(read_pairs(data / "tatoeba-en-de.tsv", part), key=lambda row: len(row.source))
    rows = [Row(row.number, row.target, row.source) for row in short[:60_000]]
    tokenizer = train_tokenizer(text for row in rows for text in (row.source, row.target))
    torch.manual_seed(0)
    _train(new_model(tokenizer), tokenizer, rows, output, steps=2500, recorded=900)


def record_chinese(data: Path, output: Path) -> None:
    """English to Chinese on Tatoeba. Its vocabulary also covers TICO-19, for `record_medical`."""
    rows = read_pairs(data / "tatoeba-en-zh.tsv")
    both = rows + read_pairs(data / "tico19-en-zh.tsv")
    tokenizer = train_tokenizer((text for row in both for text in (row.source, row.target)), 10_000)
    torch.manual_seed(0)
    _train(new_model(tokenizer), tokenizer, rows, output, steps=2200, recorded=900)


def record_medical(data: Path, translator: Path, output: Path) -> None:
    """The Chinese translator, trained further on TICO-19."""
    tokenizer = AutoTokenizer.from_pretrained(translator)
    model = AutoModelForSeq2SeqLM.from_pretrained(translator)
    rows = read_pairs(data / "tico19-en-zh.tsv")
    torch.manual_seed(0)
    _train(model, tokenizer, rows, output, steps=1500, recorded=400, batch_size=16)


def weights_of(dump: Path) -> Path:
    return dump.with_name(f"{dump.name}-model")


def _train(
    model: Any,
    tokenizer: Any,
    rows: list[Row],
    output: Path,
    steps: int,
    recorded: int,
    batch_size: int = 64,
) -> None:
    examples = encode(tokenizer, [Pair(str(row.number), row.source, row.target) for row in rows])
    updater = Updater(model, from_scratch(steps), steps)
    with _LateDumper(output, tokenizer, model=model, every=1, spikes=0) as dump:
        dump.after = steps - recorded
        train(model, examples, updater, steps, batch_size=batch_size, dump=dump)
    model.save_pretrained(weights_of(output))
    tokenizer.save_pretrained(weights_of(output))
