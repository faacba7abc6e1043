"""Score a batch's targets under its alignment, and note what the other alignment would give."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from dumper.capture.logits import LazyLogits, Scores, score, upload
from dumper.capture.rows import Rows
from dumper.format import OUTPUT_COLUMNS

_RAW_TARGETS = 8


@dataclass(frozen=True)
class Targets:
    rows: np.ndarray
    positions: np.ndarray  # in `labels`
    scores: Scores
    nll: float | None
    other_nll: float | None
    uniform_nll: float | None
    # Of the outputs as they were given, at a few targets. They tell logits from probabilities.
    output_low: float | None = None
    output_high: float | None = None
    output_sum: float | None = None
    output_logsumexp: float | None = None

    @property
    def nbytes(self) -> int:
        return self.scores.topk_ids.nbytes * 2 + len(self.rows) * 40


def check_labels(batch: Rows, length: int, width: int) -> None:
    labels, counts = batch.aligned(batch.shift, length)
    outside = labels[counts & (labels >= width)]
    if len(outside):
        raise ValueError(
            f"label {int(outside[0])} is outside the {width:,} logits: resize the model's "
            "embeddings to the tokenizer, or pass the full logits"
        )


def score_targets(
    batch: Rows, logits: Tensor | LazyLogits, kept_rows: int | None, top_k: int
) -> Targets:
    _, length, width = logits.shape
    labels, counts = batch.aligned(batch.shift, length)
    others, other_counts = batch.aligned(not batch.shift, length)
    # The other alignment costs one more position for each span, which would double a masked LM's.
    other_counts &= (others < width) & (batch.layout.task != "masked")
    rows, positions = (counts | other_counts)[:kept_rows].nonzero()
    pairs = np.stack([labels * counts, others * other_counts], -1)[rows, positions]
    scores = score(logits, rows, positions, pairs, top_k)
    own, other = counts[rows, positions], other_counts[rows, positions]
    return Targets(
        rows[own],
        positions[own] + batch.shift,
        Scores(*(getattr(scores, item.name)[own] for item in fields(Scores))),
        nll=_negated_mean(scores.logprob[own]),
        other_nll=_negated_mean(scores.other_logprob[other]),
        uniform_nll=_negated_mean(scores.uniform_logprob[own]),
        **_raw_outputs(logits, rows[own], positions[own]),
    )


def _raw_outputs(
    logits: Tensor | LazyLogits, rows: np.ndarray, positions: np.ndarray
) -> dict[str, float]:
    if isinstance(logits, LazyLogits) or not len(rows):
        return {}
    few = np.linspace(0, len(rows) - 1, min(len(rows), _RAW_TARGETS)).astype(int)
    raw = logits.detach()[upload(logits.device, rows[few], positions[few])].float()
    values = raw.min(), raw.max(), raw.sum(1).mean(), raw.logsumexp(1).mean()
    return dict(zip(OUTPUT_COLUMNS, torch.stack(values).tolist(), strict=True))


def _negated_mean(values: np.ndarray) -> float | None:
    return -float(values.mean(dtype=np.float64)) if len(values) else None
