"""The probabilities that mining reads: a row per target."""

import math

import polars as pl

from analyze.dump.ragged import flat
from analyze.examples.alignment import AlignedRecords

# A masked model that can see a word is all but sure of it. Its runners-up are still in order, and
# are scaled to share this much: what it would say if it had to say something else.
_DOUBT = 0.1


def target_odds(aligned: AlignedRecords) -> pl.DataFrame:
    """`position`, `logprob` (the label's), `topk_ids`, `topk_logprobs` and `in_view`.

    `doubt` is what the runners-up were scaled to share, or 1 where they are as recorded.
    """
    records = aligned.records
    # A label with no finite probability counts as impossible.
    logprobs = flat(records["label_logprob"]).cast(pl.Float64).fill_nan(None).fill_null(-99)
    targets = pl.DataFrame(
        {
            "position": flat(records["position"]),
            "logprob": logprobs.clip(-99, 0),
            "topk_ids": flat(records["topk_ids"]),
            "topk_logprobs": flat(records["topk_logprobs"]),
        }
    )
    if aligned.view.task != "masked":
        return targets.with_columns(in_view=False, doubt=1.0)
    recorded = pl.col("topk_logprobs").cast(pl.List(pl.Float64))
    others = recorded.list.slice(1).list.eval(pl.element().exp()).list.sum()
    label = math.log(1 - _DOUBT)
    sure = pl.col("in_view") & (pl.col("logprob") > label) & (others > 0)
    return targets.with_columns(in_view=pl.Series(aligned.in_view)).with_columns(
        doubt=pl.when(sure).then(_DOUBT).otherwise(1.0),
        logprob=pl.when(sure).then(label).otherwise("logprob"),
        topk_logprobs=pl.when(sure).then(recorded + (_DOUBT / others).log()).otherwise(recorded),
    )
