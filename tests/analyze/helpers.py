"""Small dumps made by the real recorder, and ways to spoil them."""

import subprocess
import sys
import warnings
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from dumper import Dumper
from dumper import format as fmt
from dumper.writing.tables import encode

PIECES = ["<pad>", "</s>", *(f"▁w{number}" for number in range(38))]
WIDTH = len(PIECES)


def batch_and_logits(step, seed=0, rows=4, width=WIDTH):
    random = torch.Generator().manual_seed(1000 * seed + step)
    labels = (torch.rand(rows, 7, generator=random) ** 2 * (width - 2)).long() + 2
    labels[0, 4:] = -100
    logits = torch.randn(rows, 7, width, generator=random)
    logits.scatter_add_(2, labels.clamp(min=0)[..., None], torch.full((rows, 7, 1), step / 6))
    inputs = labels.clamp(min=0).flip(1)
    return {"input_ids": inputs, "attention_mask": inputs > 0, "labels": labels}, logits


def open_dumper(path, tokenizer=PIECES, **options):
    options = {"task": "seq2seq", "every": 1, "top_k": 5, "spikes": 0, "strict": True} | options
    return Dumper(path, tokenizer, **options)


def write(path, steps=range(1, 13), per_file=4, seed=0, evaluate=(), **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*new run")
        with open_dumper(path, **options) as dumper:
            record(dumper, steps, per_file, seed, evaluate)
    return path


def record(dumper, steps, per_file=4, seed=0, evaluate=()):
    for count, step in enumerate(steps, 1):
        batch, logits = batch_and_logits(step, seed)
        ids = [f"{seed}/{step}/{row}" for row in range(4)]
        dumper.record(step, batch, logits, loss=seed + 1 / step, example_ids=ids)
        if step in evaluate:
            dumper.record(step, *batch_and_logits(step, seed + 50), split="eval")
        if count % per_file == 0:
            dumper.flush()


def files(path, kind="records"):
    return sorted(path.rglob(f"{kind}-*.parquet"))


def forge(path, data):
    """Replace a file with other bytes, under a name whose checksum is right."""
    name = replace(fmt.FileName.parse(path.name), checksum=fmt.checksum(data))
    path.unlink()
    path.with_name(str(name)).write_bytes(data)
    return path.with_name(str(name))


def rewrite(path, change=lambda table: table, stamp=None):
    table = change(pq.ParquetFile(path).read().replace_schema_metadata())
    return forge(path, encode(table, stamp or fmt.Footer("seq2seq", -100)))


def with_column(name, values):
    def change(table):
        index, field = table.schema.get_field_index(name), table.field(name)
        return table.set_column(index, name, pa.array(values(table[name].to_pylist()), field.type))

    return change


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def assert_same_statistics(left, right):
    for name, value in vars(left).items():
        if hasattr(value, "equals"):
            assert value.equals(getattr(right, name)), name
        elif not name.startswith("_"):
            assert value == getattr(right, name), name
