"""A label's rank, and the ranges in which ranks are counted."""

from itertools import pairwise

import polars as pl

from analyze.dump.ragged import flat
from reports.document import RANK_BAND_NAMES, RANK_BANDS

COLUMNS = ("label_rank", "label_ties")
# Of a frame with a row per target. Ties count against the label, so that a collapsed model does
# not read as accurate. Null where the logits held NaN or +inf.
RANK = (pl.col("label_rank").cast(pl.Int64) + pl.col("label_ties").fill_null(0)).alias("rank")

# Each band's column, and whether a `rank` falls in it.
BANDS = {
    f"rank_{below + 1}_{last}" if below else f"rank_{last}": pl.col("rank").is_between(
        below + 1, last
    )
    for below, last in pairwise((0, *RANK_BANDS))
} | {"rank_beyond": pl.col("rank") > RANK_BANDS[-1]}
BUCKETS = dict(zip(BANDS, RANK_BAND_NAMES, strict=True))


def ranks_of(records: pl.DataFrame) -> pl.Series:
    """`RANK` for each target of some records, in order."""
    return pl.DataFrame([flat(records[name]) for name in COLUMNS]).select(RANK).to_series()
