from pathlib import Path

import polars as pl
import torch

import analyze


def table(folder, kind="records"):
    """The files as they are, without the reader's help."""
    return pl.read_parquet(sorted(Path(folder).glob(f"*/*/{kind}-*.parquet")), glob=False)


def tokens(folder, **options):
    order = ["step", "micro_batch", "row", "position"]
    return analyze.load(folder, **options).tokens.collect().sort(order)


def scalar(folder, name):
    rows = analyze.load(folder).scalars.filter(pl.col("name") == name).collect()
    return dict(rows.select("step", "value").iter_rows())


def random_batch(seed=0, rows=3, length=5, width=20):
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(2, width, (rows, length), generator=generator)
    logits = torch.randn(rows, length, width, generator=generator)
    return {"input_ids": ids, "labels": ids.clone()}, logits
