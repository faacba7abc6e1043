"""A frame of records as arrays: what each example was given, what it should say, how it fared."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.dump.frames import KEY_COLUMNS
from analyze.dump.ragged import Array, Ragged
from analyze.examples import alignment, ranks
from analyze.examples.chat import ChatTemplate, prompts_in_loss
from analyze.examples.rows import preview_rows
from analyze.suspects.trigrams import Trigrams, trigrams

_OWN_COLUMNS = (
    *("example_id", "row_id", "group", "reason"),
    *("label_logprob", "entropy", "contrast_logprob"),
)
COLUMNS = tuple(dict.fromkeys((*KEY_COLUMNS, *alignment.COLUMNS, *ranks.COLUMNS, *_OWN_COLUMNS)))
# Banned tokens have infinite loss, which would swamp any mean.
MAX_SURPRISE = 30.0


@dataclass(frozen=True)
class RecordSpec(alignment.RecordDecoder):
    template: ChatTemplate | None = None  # only where prompts are in the loss

    @classmethod
    def of(cls, dump: Dump) -> RecordSpec:
        layout, some = super().of(dump), preview_rows(dump)
        if some and any(prompts_in_loss(some.turns[r.number], r.supervised) for r in some.all_rows):
            return replace(layout, template=some.template)
        return layout


@dataclass(frozen=True)
class Occurrences:
    """An example is sighted each time that it is recorded."""

    layout: RecordSpec
    frame: pl.DataFrame
    source: Ragged  # the source or the prompt, without special tokens
    text: Ragged  # the target, or a masked LM's row with its blanks filled; the same
    text_position: Array
    length: Array  # per row: the tokens of the target side, or all those of a decoder-only model
    stopped: Array  # per row: a special token follows the text
    # The targets with a finite score, and an array beside them for each field below.
    labels: Ragged
    position: Array
    surprise: Array
    entropy: Array
    correct: Array
    gain: Array  # in nats, from the prompt or source; NaN where that was not measured

    @property
    def rows(self) -> int:
        return self.frame.height

    @cached_property
    def identity(self) -> Array:
        return self.frame["example_id"].hash().to_numpy()

    @cached_property
    def sources(self) -> pl.Series:
        return pl.Series(self.layout.source.decode_rows(self.source), dtype=pl.String)

    @cached_property
    def texts(self) -> pl.Series:
        return pl.Series(self.layout.target.decode_rows(self.text), dtype=pl.String)

    @cached_property
    def source_trigrams(self) -> Trigrams:
        return trigrams(self.layout.source, self.source)

    @cached_property
    def text_trigrams(self) -> Trigrams:
        return trigrams(self.layout.target, self.text)

    @cached_property
    def copied(self) -> Array:
        """Whether each of the target's trigrams is also in its source."""
        source, target = self.layout.source, self.layout.target
        text = self.text_trigrams.cells.keys()
        if not (source is target or (source.known and target.known)):
            return np.zeros(len(text), bool)
        return among(np.sort(self.source_trigrams.cells.keys()), text)


def among(ordered: Array, wanted: Array) -> Array:
    """Like `np.isin`, but faster because the first array is sorted already."""
    if not len(ordered):
        return np.zeros(len(wanted), bool)
    return ordered.take(np.searchsorted(ordered, wanted), mode="clip") == wanted


def read_occurrences(frame: pl.DataFrame, layout: RecordSpec) -> Occurrences:
    aligned = layout.align(frame)
    answer = layout.template.answer(aligned) if layout.template else aligned.answer
    whole, position = aligned.tokens.where(answer), aligned.positions
    labels = position.with_values(aligned.tokens.values[aligned.targets])
    rank = ranks.ranks_of(frame).fill_null(0).to_numpy()
    surprise = -Ragged.of(frame["label_logprob"], np.nan).values.astype(float)
    entropy = Ragged.of(frame["entropy"], np.nan).values.astype(float)
    contrast, alone = Ragged.of(frame["contrast_logprob"], np.nan), np.full(len(surprise), np.nan)
    alone[contrast.lengths[position.row] > 0] = -contrast.values
    # Padding that was left in the loss says nothing about the example.
    special = layout.target.is_marker(labels.values)
    filler = special & np.roll(special, 1) & (position.index > 0)
    keep = (rank > 0) & ~np.isnan(surprise) & np.isfinite(entropy) & ~filler
    return Occurrences(
        layout,
        frame,
        *aligned.sides(answer),
        length=aligned.tokens.sum(aligned.present),
        # A chat template may put a line break after its stop token.
        stopped=whole.sum(layout.target.is_marker(whole.values) & (whole.from_end < 2)) > 0,
        labels=labels.where(keep),
        position=position.values[keep],
        surprise=surprise[keep].clip(0, MAX_SURPRISE),
        entropy=entropy[keep].clip(0),
        correct=rank[keep] == 1,
        gain=alone[keep].clip(0, MAX_SURPRISE) - surprise[keep].clip(0, MAX_SURPRISE),
    )
