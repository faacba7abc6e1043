"""What the fine-tuning examples share: their options, their rows and Trainer's settings."""

import argparse
import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from analyze.corpus import CorpusError, Row, read_corpus


def parser(
    about: str | None, *, model: str | None, batch_size: int, rate: float
) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(
        description=about, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = options.add_argument
    add("data", type=Path, help="a corpus: TSV, CSV, JSONL, Parquet or text")
    add("--columns", help="the source and target columns, by number or name, such as 2,1")
    if model:
        add("--model", default=model, help="a hub name or a folder")
    add("--output", type=Path, default=Path("dumps"), help="where to write the dump")
    add("--steps", type=int, default=500, help="optimizer steps")
    add("--every", type=int, default=100, help="steps between recordings")
    add("--batch-size", type=int, default=batch_size, help="examples per step")
    add("--learning-rate", type=float, default=rate, help="the peak learning rate")
    add("--max-length", type=int, default=128, help="rows with more tokens are left out")
    add("--held-out", type=int, default=32, help="examples kept for evaluation and probes")
    add("--seed", type=int, default=0, help="for the data's order and for dropout")
    return options


def load_rows(
    options: argparse.Namespace,
    *,
    paired: bool,
    length: Callable[[Row], int],
    keep: Callable[[Row], bool] | None = None,
) -> tuple[list[Row], list[Row]]:
    """Shuffled training rows, and held-out rows that share no source with them."""
    try:
        corpus = read_corpus(options.data, paired=paired, columns=options.columns)
    except CorpusError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from error
    for note in corpus.notes:
        print(note, file=sys.stderr)
    print(corpus.preview(), file=sys.stderr)
    rows = list(filter(keep, corpus.rows))
    random.Random(options.seed).shuffle(rows)

    # A short run needs few rows, so only those are measured. Cutting a row would lose its end.
    wanted = 2 * (options.steps * options.batch_size + options.held_out)
    drawn = rows[:wanted]
    kept = [row for row in drawn if length(row) <= options.max_length]
    if len(kept) < len(drawn):
        print(
            f"left out {len(drawn) - len(kept):,} of {len(drawn):,} rows: "
            f"longer than --max-length {options.max_length}",
            file=sys.stderr,
        )
    held_out = kept[: min(options.held_out, len(kept) // 4)]
    seen = {row.source or row.target for row in held_out}
    train = [row for row in kept if (row.source or row.target) not in seen]
    if not train or not held_out:
        print("error: too few rows to train on and to hold some out", file=sys.stderr)
        raise SystemExit(2)
    return train, held_out


def training_settings(options: argparse.Namespace) -> dict[str, Any]:
    """Arguments for a short run that saves no checkpoint."""
    return {
        "output_dir": str(options.output),
        "max_steps": options.steps,
        "per_device_train_batch_size": options.batch_size,
        "per_device_eval_batch_size": options.batch_size,
        "learning_rate": options.learning_rate,
        "warmup_steps": options.steps // 10,
        "eval_strategy": "steps",
        "eval_steps": max(1, options.steps // 3),
        "logging_steps": options.every,
        "save_strategy": "no",
        "report_to": "none",
        "use_cpu": not torch.accelerator.is_available(),
        "seed": options.seed,
    }


def trl_settings() -> dict[str, Any]:
    """TRL's defaults are those of a GPU."""
    on_gpu = torch.cuda.is_available()
    return {"bf16": on_gpu and torch.cuda.is_bf16_supported(), "activation_checkpointing": on_gpu}


def brief_prompt(row: Row) -> list[dict[str, str]]:
    """A system turn of our own is shorter than the one that a template would add."""
    turns = [{"role": turn.role, "content": turn.text} for turn in row.earlier_turns]
    system = [] if turns[0]["role"] == "system" else [{"role": "system", "content": "Be brief."}]
    return system + turns
