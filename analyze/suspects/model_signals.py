"""Signals from the model: an example's loss, relative to others at the same stage of training."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from analyze.dump.ragged import Array
from analyze.suspects.occurrences import Occurrences, count_ids, of_ids
from dumper.format import SPIKE

MODEL_SIGNALS = ("excess_loss", "log_stop_loss", "final_loss", "stop_loss", "prompt_unused")
MAX_STAGES = 24
MIN_STAGE = 32
BANDS = 12  # of token frequency: each spans a factor of e
# One name that the model cannot spell should not outweigh a sentence.
CAP = 12.0
# The skill at which the model's signals start to count, and at which they count in full. A
# translator needs more, because it gets some skill without reading its source.
_SKILL = {"seq2seq": (0.25, 0.8), "causal": (0.05, 0.35), "masked": (0.05, 0.35)}


@dataclass(frozen=True)
class Stages:
    """Ranges of steps in which the model is treated as unchanged, for each split."""

    train: Array  # the first step of each stage but the first
    corpus: Array

    @classmethod
    def fit(cls, frame: pl.DataFrame) -> Stages:
        train, corpus = (frame.filter(split=split) for split in ("train", "corpus"))
        # One pass over a corpus is one model, whatever its steps: they only sort it by length.
        one_pass = corpus["example_id"].n_unique() > 0.75 * corpus.height
        return cls(
            _edges(train["step"]), _edges(corpus["step"].head(0 if one_pass else corpus.height))
        )

    def __len__(self) -> int:
        return len(self.train) + len(self.corpus) + 2

    def of(self, frame: pl.DataFrame) -> Array:
        steps = frame["step"].to_numpy()
        return np.where(
            (frame["split"] == "corpus").to_numpy(),
            len(self.train) + 1 + np.searchsorted(self.corpus, steps, "right"),
            np.searchsorted(self.train, steps, "right"),
        )


def _edges(steps: pl.Series) -> Array:
    """Stages start short, while the model changes fast, and double up to a common size."""
    ordered = np.sort(steps.to_numpy())
    edges, start, size = [], 0, MIN_STAGE
    while start + 2 * size <= len(ordered):
        start = int(np.searchsorted(ordered, ordered[start + size - 1], "right"))
        if len(ordered) - start < MIN_STAGE:
            break
        edges.append(ordered[start])
        size = min(2 * size, max(8 * MIN_STAGE, len(ordered) // MAX_STAGES))
    return np.array(edges, np.int64)


@dataclass(frozen=True)
class ModelBaseline:
    """The usual loss, by stage of training and by token frequency."""

    stages: Stages
    rarities: Array  # each token's loss under a unigram model
    band_loss: Array  # [stage, band]
    loss: Array  # [stage]
    skill: Array  # [stage] by what fraction the loss is below that of the unigram model

    @classmethod
    def fit(cls, seen: Occurrences, wanted: Array) -> ModelBaseline:
        stages = Stages.fit(seen.frame)
        keep = wanted[seen.labels.row]
        counts = count_ids(seen.labels.values[keep])
        rarities = -np.log(counts.clip(1) / max(counts.sum(), 1))
        stage = stages.of(seen.frame)[seen.labels.row][keep]
        rarity = of_ids(rarities, seen.labels.values[keep])
        cell, shape = stage * BANDS + _band(rarity), (len(stages), BANDS)

        def total(values: Array | None) -> Array:
            return np.bincount(cell, values, shape[0] * BANDS).reshape(shape).astype(float)

        losses, counted = total(seen.loss[keep].clip(max=CAP)), total(None)
        baseline = total(rarity).sum(1)
        skill = np.where(baseline > 0, 1 - losses.sum(1) / baseline.clip(1e-9), 0)
        loss = losses.sum(1) / counted.sum(1).clip(1)
        # A cell with few tokens is smoothed toward the mean of its stage.
        return cls(stages, rarities, (losses + 2 * loss[:, None]) / (counted + 2), loss, skill)

    def trust(self, seen: Occurrences) -> Array:
        """From 0 to 1: the weight of the model's signals at each row's stage."""
        skill = self.skill[self.stages.of(seen.frame)]
        # At a spike it may be the model that has gone wrong.
        at_spike = seen.frame["reason"].eq_missing(SPIKE).to_numpy()
        return np.interp(skill, _SKILL[seen.decoder.task], (0, 1)) * np.where(at_spike, 0.25, 1)

    def best_occurrences(self, seen: Occurrences) -> Array:
        """A mask of each example's occurrence at the stage where the model was best."""
        order = np.argsort(-self.skill[self.stages.of(seen.frame)], kind="stable")
        best = np.zeros(seen.rows, bool)
        best[order[np.unique(seen.identity[order], return_index=True)[1]]] = True
        return best

    def excess(self, seen: Occurrences) -> Array:
        """Each target's loss, minus that of equally rare tokens at its stage."""
        band = _band(of_ids(self.rarities, seen.labels.values))
        cell = self.stages.of(seen.frame)[seen.labels.row], band
        return seen.loss.clip(max=CAP) - self.band_loss[cell]

    def signals(self, seen: Occurrences) -> dict[str, Array]:
        labels = seen.labels
        # A longer text is more evidence, but its tokens are correlated, so the weight levels off.
        weight = 1 / np.sqrt(1 / labels.lengths.clip(1) + 1 / 16)
        found = {"excess_loss": labels.mean(self.excess(seen)) * weight}
        if seen.decoder.task != "masked":
            stop = seen.decoder.target.is_marker(labels.values) & (labels.from_end < 2)
            stopped = np.where(labels.sum(stop) > 0, 0, np.nan)
            found["stop_loss"] = labels.sum(seen.loss * stop) + stopped
            # A translator is slightly less sure of EOS while part of the source is untranslated.
            found["log_stop_loss"] = np.log(found["stop_loss"] + 1e-3)
            found["prompt_unused"] = prompt_unused(seen)
            found["final_loss"] = (
                labels.sum(seen.loss.clip(max=CAP) * (labels.from_end < 2)) + stopped
            )
        return found


def prompt_unused(seen: Occurrences) -> Array:
    """Above 0 where a target is likelier without its prompt or source than with it."""
    labels = seen.labels
    # Without a prompt, any first word has a high loss, whether or not it suits this one.
    counts = np.where(labels.index == 0, 0.3, 1.0) * ~seen.decoder.target.is_marker(labels.values)
    return np.where(labels.lengths > 0, -np.arcsinh(labels.sum(seen.gain * counts) / 4), np.nan)


def _band(rarity: Array) -> Array:
    return rarity.astype(int).clip(0, BANDS - 1)
