"""The sample's targets as flat arrays, for the checks that judge the model's predictions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import polars as pl

from analyze.dump.ragged import Ragged, flat
from analyze.examples.alignment import IGNORED, AlignedRecords
from analyze.examples.ranks import ranks_of
from analyze.examples.rows import Row

_OPENING = 6  # targets of a row that may share their context with another row's


@dataclass(frozen=True)
class Targets:
    """In order of step. Those with NaN logits are left out."""

    row: np.ndarray
    step: np.ndarray
    index: np.ndarray  # in the row's labels
    label: np.ndarray
    fed: np.ndarray  # the token that went in at the same position
    rank: np.ndarray  # ties included
    nll: np.ndarray
    entropy: np.ndarray
    top_ids: np.ndarray  # [targets, k]
    top_logprobs: np.ndarray

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: np.ndarray) -> Self:
        return type(self)(*(getattr(self, item.name)[which] for item in fields(self)))

    def late(self) -> Self:
        """The later half of the steps, by their number and not by how many were recorded."""
        if not len(self):
            return self
        return self[self.step >= (self.step[0] + self.step[-1]) // 2]

    def unigram_entropy(self) -> float:
        counts = np.unique(self.label, return_counts=True)[1]
        shares = counts / counts.sum()
        # Chao and Shen's estimate: a small sample misses the rare tokens.
        shares *= 1 - min((counts == 1).sum(), counts.sum() - 1) / counts.sum()
        return float(-(shares * np.log(shares) / (1 - (1 - shares) ** counts.sum())).sum())


def read_targets(aligned: AlignedRecords, rows: Sequence[Row]) -> Targets:
    records, number, rank = aligned.records, aligned.positions.row, ranks_of(aligned.records)
    index = aligned.positions.values - records["offset"].to_numpy()[number]
    widths = flat(records["topk_ids"]).list.len().fill_null(0)
    keep = (rank.is_not_null() & (widths > 0)).to_numpy()
    k = widths.to_numpy()[keep].min(initial=10)
    lines = Ragged.of_ids([_fed(row, aligned.view.task) for row in rows])
    at = index - np.array([row.shift for row in rows], int)[number]
    at = np.where((at >= 0) & (at < lines.lengths[number]), lines.starts[number] + at, -1)

    def floats(values: pl.Series) -> np.ndarray:
        return np.nan_to_num(values.cast(pl.Float64).to_numpy(), posinf=1e4, neginf=-1e4)

    def kept(name: str) -> pl.Series:
        return flat(records[name]).filter(keep)

    def top(name: str) -> pl.Series:
        return flat(kept(name).list.gather(list(range(k)), null_on_oob=True))

    return Targets(
        row=number[keep],
        step=records["step"].to_numpy()[number[keep]],
        index=index[keep],
        label=kept("label_id").to_numpy(),
        fed=np.append(lines.values, IGNORED)[at[keep]],
        rank=rank.filter(keep).to_numpy(),
        nll=-floats(kept("label_logprob")),
        entropy=floats(kept("entropy")),
        top_ids=top("topk_ids").to_numpy().reshape(-1, k),
        top_logprobs=floats(top("topk_logprobs")).reshape(-1, k),
    )


def _fed(row: Row, task: str) -> list[int]:
    if task != "seq2seq":
        return row.inputs
    return row.decoder or ([] if row.shift else [IGNORED]) + row.labels


def rivals(targets: Targets, rows: Sequence[Row], task: str) -> np.ndarray:
    """Pairs of targets, [n, 2], that one step's model met after the same tokens.

    The two have different labels, and no target is in two pairs, so pairs are independent.
    """
    groups = defaultdict(list)
    place = np.arange(len(targets)) - np.searchsorted(targets.row, targets.row)
    for at in np.flatnonzero(place < _OPENING).tolist():
        row = rows[targets.row[at]]
        line, seen = _fed(row, task), targets.index[at] + 1 - row.shift
        if not row.offset and len(line) >= seen:
            groups[row.step, *line[row.start * (task == "causal") : seen]].append(at)
    pairs, labels = [], targets.label.tolist()
    for group in groups.values():
        waiting: list[int] = []
        for at in group:
            if waiting and labels[waiting[-1]] != labels[at]:
                pairs.append((waiting.pop(), at))
            else:
                waiting.append(at)
    return np.array(sorted(pairs), np.int64).reshape(-1, 2)


def advantage(targets: Targets, pairs: np.ndarray) -> np.ndarray:
    """How much more each of a pair favours its own label than its rival does, in nats.

    It is symmetric about 0 if the model sees nothing but the shared tokens, whatever dropout
    does and however well it has memorised. Beyond the top k, the k-th value stands in.
    """

    def logprob(at: np.ndarray, label: np.ndarray) -> np.ndarray:
        values = targets.top_logprobs[at]
        return np.where(targets.top_ids[at] == label[:, None], values, values[:, -1:]).max(1)

    a, b = pairs.T
    first, second = targets.label[a], targets.label[b]
    return logprob(a, first) - logprob(a, second) + logprob(b, second) - logprob(b, first)
