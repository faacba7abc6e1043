"""What the guard costs, and how soon it reports a problem.

python -m benchmarks.guard $DATA/dolly.jsonl

The loop feeds real text and sleeps in place of a device's step, so that only the recorder and the
monitor use the CPU. On the last scheduled step the labels lose their EOS.
"""

import itertools
import tempfile
import time
from pathlib import Path

import click
import psutil
import torch
from transformers import AutoTokenizer, DataCollatorForSeq2Seq

from analyze.corpus import read_corpus
from dumper import Dumper, TrainingFault

MODEL = "HuggingFaceTB/SmolLM2-135M"
ROWS, LENGTH, EVERY = 8, 256, 100


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, path_type=Path))
@click.option("--steps", default=500, show_default=True, help="Before the fault.")
@click.option("--step-seconds", default=0.5, show_default=True)
def main(corpus: Path, steps: int, step_seconds: float) -> None:
    tokenizer = AutoTokenizer.from_pretrained(f"{MODEL}-Instruct")
    collate, eos = DataCollatorForSeq2Seq(tokenizer), tokenizer.eos_token_id
    texts = (row.target for row in read_corpus(corpus, paired=True).rows if row.target)
    rows = ([*tokenizer.encode(text)[: LENGTH - 1], eos] for text in itertools.cycle(texts))
    scores = torch.randn(len(tokenizer), generator=torch.Generator().manual_seed(0))
    on_thread, check = 0.0, Dumper._check_guard

    def timed(dump: Dumper, step: int, split: str) -> None:
        nonlocal on_thread
        start = time.perf_counter()
        check(dump, step, split)
        on_thread += time.perf_counter() - start

    Dumper._check_guard = timed  # type: ignore[method-assign, assignment]
    faults: list[TrainingFault] = []
    marks = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        Dumper(folder, tokenizer, task="causal", every=EVERY, on_fault=faults.append) as dump,
    ):
        for step in itertools.count(1):
            batch = collate([{"input_ids": r, "labels": r} for r in itertools.islice(rows, ROWS)])
            if step >= steps:
                batch["labels"][batch["labels"] == eos] = -100
            logits = scores.expand(*batch["labels"].shape, -1)
            dump.record(step, batch, logits, metrics={"learning_rate": 1e-4})
            if step in (EVERY, steps):
                [monitor] = psutil.Process().children()
                seconds = sum(monitor.cpu_times()[:2])
                marks[step] = time.monotonic(), seconds, monitor.memory_info().rss
            if any(fault.code == "eos-masked" for fault in faults):
                break
            time.sleep(step_seconds)
        delay = time.monotonic() - marks[steps][0]
    (begun, opening, _), (ended, used, memory) = marks[EVERY], marks[steps]
    click.echo(f"training thread: {on_thread / step * 1e6:.0f} µs a step")
    click.echo(f"monitor: {opening:.1f} s of CPU until step {EVERY}")
    share = (used - opening) / (ended - begun)
    click.echo(f"monitor: then {share:.1%} of one core, and {memory / 1e6:.0f} MB")
    click.echo(f"reported {[fault.code for fault in faults]}, the last after {delay:.1f} s")


if __name__ == "__main__":
    main()
