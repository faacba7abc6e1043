"""Fine-tune t5-small with every step recorded: the time that it adds, and bytes per target.

python -m benchmarks.every_step $DATA/tatoeba-en-de.tsv
"""

import random
import tempfile
import time
from pathlib import Path

import click
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import analyze
from analyze.corpus import read_corpus
from benchmarks.clocks import writer_seconds
from dumper import Dumper
from dumper.format import Footer
from dumper.writing.tables import encode

MODEL, PREFIX = "google-t5/t5-small", "translate English to German: "
WARM_UP = 2
STEPS_PER_FILE = (1, 3, 5, 10, 30)


def train(corpus: Path, folder: Path, steps: int, batch_size: int, device: str) -> None:
    torch.manual_seed(0)
    rows = random.Random(0).sample(read_corpus(corpus, paired=True).rows, steps * batch_size)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSeq2SeqLM.from_pretrained(MODEL).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    recording = training = writing = 0.0

    def clock() -> float:
        if device != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()

    with Dumper(folder, tokenizer, model=model, every=1, strict=True) as dump:
        for step in range(1, steps + 1):
            part = rows[(step - 1) * batch_size : step * batch_size]
            sources, targets = [f"{PREFIX}{row.source}" for row in part], [r.target for r in part]
            batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
            batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
            batch = batch.to(device)
            start = clock()
            outputs = model(**batch)
            before = clock()
            dump.record(step, batch, outputs)
            own = clock() - before
            outputs.loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if step > WARM_UP:
                recording += own
                training += clock() - start - own
            else:
                writing = -writer_seconds()
        dump.flush()
        writing += writer_seconds()
    record, write, step_ms = (s * 1e3 / (steps - WARM_UP) for s in (recording, writing, training))
    print(
        f"step {step_ms:.0f} ms; record {record:.1f} ms ({record / step_ms:.2%}); "
        f"with the writer thread's {write:.1f} ms of CPU, {(record + write) / step_ms:.2%}"
    )


def weigh(folder: Path) -> None:
    files = [path for path in folder.rglob("*.parquet") if not path.name.startswith("vocabulary")]
    targets = analyze.load(folder).tokens.select(pl.len()).collect().item()
    size = sum(path.stat().st_size for path in files)
    print(f"{targets:,} targets in {len(files)} files: {size / targets:.1f} bytes a target")
    # A file holds about 7 seconds of steps, so the size depends on the speed of training.
    stamp = Footer("seq2seq", -100)
    records, steps = (
        pa.concat_tables(pq.read_table(path) for path in sorted(folder.rglob(f"{kind}-*.parquet")))
        for kind in ("records", "steps")
    )
    others = len(encode(steps, stamp)) + next(folder.rglob("header-*")).stat().st_size
    numbers = records["step"].to_numpy()
    for count in STEPS_PER_FILE:
        groups = (numbers - 1) // count
        size = sum(len(encode(records.filter(groups == n), stamp)) for n in set(groups))
        print(f"the same records, {count} steps a file: {(size + others) / targets:.1f} bytes")


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, path_type=Path))
@click.option("--steps", default=30, type=click.IntRange(WARM_UP + 1))
@click.option("--batch-size", default=32)
@click.option("--device", default="cpu")
@click.option("--keep", type=click.Path(path_type=Path), help="Leave the dump in this folder.")
def main(corpus: Path, steps: int, batch_size: int, device: str, keep: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        train(corpus, keep or Path(scratch), steps, batch_size, device)
        weigh(keep or Path(scratch))


if __name__ == "__main__":
    main()
