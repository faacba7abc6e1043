"""The sample's target tokens as flat arrays, for the checks of the model's predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import polars as pl

from analyze.dump.ragged import Ragged, flat
from analyze.examples.alignment import IGNORED, AlignedRecords
from analyze.examples.ranks import ranks_of
from analyze.examples.rows import Row, Rows

_OPENING = 6  # only the first targets of a row are likely to share their prefix with another row


@dataclass(frozen=True)
class Targets:
    """One entry for each target token, in order of step. Targets with NaN logits are left out."""

    row: np.ndarray
    step: np.ndarray
    index: np.ndarray  # in the row's labels
    label: np.ndarray
    fed: np.ndarray  # the input token at the position that predicts the label
    prefix: np.ndarray  # a hash of the input tokens up to that position, or 0 if they are unknown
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
        """The targets from the second half of the run."""
        if not len(self):
            return self
        return self[self.step >= (self.step[0] + self.step[-1]) // 2]

    def unigram_entropy(self) -> float:
        """The loss of a model that knows only how frequent each token is."""
        counts = np.unique(self.label, return_counts=True)[1]
        chances = counts / counts.sum()
        # Chao and Shen's estimate: a small sample misses the rare tokens.
        chances *= 1 - min((counts == 1).sum(), counts.sum() - 1) / counts.sum()
        return float(-(chances * np.log(chances) / (1 - (1 - chances) ** counts.sum())).sum())

    def by_step(self, values: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
        """The mean of `values` at each distinct step, over the targets in `where`. NaN if none."""
        steps, index = np.unique(self.step, return_inverse=True)
        keep = np.ones(len(self), bool) if where is None else where
        return Ragged(values[keep], index[keep], len(steps)).mean(values[keep])

    def example(self, rows: Rows, at: int) -> dict[str, Any]:
        """The arguments of a `Detection` that mark target number `at` in its row."""
        row = rows.all_rows[self.row[at]]
        return {"row": row, "marks": {"text": [self.index[at] + row.label_offset]}}

    def same_prefix_pairs(self) -> np.ndarray:
        """Pairs of targets, [n, 2], from one step, with the same prefix and different labels.

        No target is in two pairs, so the pairs are independent.
        """
        is_early = np.arange(len(self)) - np.searchsorted(self.row, self.row) < _OPENING
        frame = pl.DataFrame({"step": self.step, "prefix": self.prefix, "label": self.label})
        frame = frame.with_row_index().filter(is_early & (self.prefix != 0))
        groups = frame.group_by("step", "prefix").agg("index", kinds=pl.n_unique("label"))
        pairs = []
        for group in groups.filter(pl.col("kinds") > 1)["index"].to_list():
            waiting: list[int] = []
            for at in group:
                if waiting and self.label[waiting[-1]] != self.label[at]:
                    pairs.append((waiting.pop(), at))
                else:
                    waiting.append(at)
        return np.array(sorted(pairs), np.int64).reshape(-1, 2)

    def own_label_gain(self, pairs: np.ndarray) -> np.ndarray:
        """How much more the two targets of each pair favour their own label than the other's.

        The gain, in nats, is symmetric about 0 if the model sees only the shared prefix, even with
        dropout or memorised rows. A label outside the top-k gets the k-th log-probability.
        """

        def logprob(at: np.ndarray, label: np.ndarray) -> np.ndarray:
            values = self.top_logprobs[at]
            return np.where(self.top_ids[at] == label[:, None], values, values[:, -1:]).max(1)

        a, b = pairs.T
        first, second = self.label[a], self.label[b]
        return logprob(a, first) - logprob(a, second) + logprob(b, second) - logprob(b, first)


def read_targets(aligned: AlignedRecords, rows: Sequence[Row]) -> Targets:
    """Flatten the targets of `aligned.records`. `rows` has one entry for each record."""
    records, task, rank = aligned.records, aligned.view.task, ranks_of(aligned.records)
    widths = flat(records["topk_ids"]).list.len().fill_null(0)
    keep = (rank.is_not_null() & (widths > 0)).to_numpy()
    k = widths.to_numpy()[keep].min(initial=10)
    row = aligned.positions.row[keep]
    offset = records["offset"].to_numpy()[row]
    index = aligned.positions.values[keep] - offset

    inputs = Ragged.of_ids([_decoder_inputs(item, task) for item in rows])
    at = index - np.array([item.shift for item in rows], int)[row]
    at = np.where((at >= 0) & (at < inputs.lengths[row]), inputs.starts[row] + at, -1)
    padding = np.array([item.start * (task == "causal") for item in rows], int)

    def floats(values: pl.Series) -> np.ndarray:
        return np.nan_to_num(values.cast(pl.Float64).to_numpy(), posinf=1e4, neginf=-1e4)

    def kept(name: str) -> pl.Series:
        return flat(records[name]).filter(keep)

    def top(name: str) -> pl.Series:
        return flat(kept(name).list.gather(list(range(k)), null_on_oob=True))

    return Targets(
        row=row,
        step=records["step"].to_numpy()[row],
        index=index,
        label=kept("label_id").to_numpy(),
        fed=np.append(inputs.values, IGNORED)[at],
        # A packed example also has the examples before it as its prefix.
        prefix=np.append(_prefix_hashes(inputs, padding), 0)[at] * (offset == 0),
        rank=rank.filter(keep).to_numpy(),
        nll=-floats(kept("label_logprob")),
        entropy=floats(kept("entropy")),
        top_ids=top("topk_ids").to_numpy().reshape(-1, k),
        top_logprobs=floats(top("topk_logprobs")).reshape(-1, k),
    )


def _decoder_inputs(row: Row, task: str) -> list[int]:
    if task != "seq2seq":
        return row.inputs
    return row.decoder or ([] if row.shift else [IGNORED]) + row.labels


def _prefix_hashes(inputs: Ragged, padding: np.ndarray) -> np.ndarray:
    """For each token, a hash of its row up to it, without the row's first `padding` tokens."""
    place = inputs.index - padding[inputs.row]
    factors = np.random.default_rng(0).integers(2**63, size=inputs.lengths.max(initial=0))
    terms = (inputs.values + 2**32) * factors[place] * (place >= 0)  # overflows wrap around
    sums = np.cumsum(terms)
    return sums - (sums - terms)[inputs.starts[inputs.row]] + 1
