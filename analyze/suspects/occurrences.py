"""Records as flat arrays: the source, the text, and the model's result for each target."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.dump.frames import KEY_COLUMNS
from analyze.dump.ragged import Array, Ragged
from analyze.dump.vocabulary import Vocabulary
from analyze.examples import alignment, ranks
from analyze.examples.chat import ChatTemplate, prompts_in_loss
from analyze.examples.rows import preview_rows
from dumper.format import TRAINING_SPLITS

CELLS = 1 << 18


@dataclass(frozen=True)
class Trigrams:
    """For each byte of some texts, a hash of the three bytes that end there.

    Unlike token ids, these can be compared between two vocabularies.
    """

    cells: Ragged
    byte: Array
    token: Array  # the token that the byte is part of, as an index into the texts' values

    @cached_property
    def distinct(self) -> Ragged:
        return self.cells.distinct()


def count_ids(ids: Array, weights: Array | None = None) -> Array:
    """A table of how often each token id occurs, or of the sum of its weights."""
    return np.bincount(ids & (CELLS - 1), weights, CELLS)


def of_ids(table: Array, ids: Array) -> Array:
    """Read a table of `count_ids`. Only ids that are 262,144 apart share a cell."""
    return table[ids & (CELLS - 1)]


def byte_lengths(vocabulary: Vocabulary, ids: Array) -> Array:
    """With the spaces that each token asks for. 1 where the dump has no text."""
    if not vocabulary.known:
        return np.ones(len(ids), int)
    spelling = vocabulary.spelling("words")
    return (spelling.sizes + spelling.before + spelling.after)[spelling.entries(ids)]


def trigrams(vocabulary: Vocabulary, texts: Ragged) -> Trigrams:
    ids = texts.values
    if not vocabulary.known:
        return Trigrams(texts.with_values(ids % CELLS), ids % 128 + 128, np.arange(len(ids)))
    spelling = vocabulary.spelling("words")
    entry = spelling.entries(ids)
    # Every space that is asked for counts, so that a token reads alike wherever it stands.
    spaces = spelling.before[entry] | (np.roll(spelling.after[entry], 1) & (texts.index > 0))
    byte = np.frombuffer(b"".join(spelling.write(ids, spaces)), np.uint8).astype(np.int64)
    token = np.repeat(np.arange(len(ids)), spelling.sizes[entry] + spaces)
    cells = Ragged(byte, texts.row[token], texts.rows)
    # Each text begins as if two spaces came before it.
    starts, before = cells.starts[cells.lengths > 0], byte
    code = byte
    for _ in range(2):
        before = np.roll(before, 1)
        before[starts] = ord(" ")
        code = code << 8 | before
    return Trigrams(cells.with_values(code * 2654435761 >> 14 & (CELLS - 1)), byte, token)


_OWN_COLUMNS = (
    *("example_id", "row_id", "group", "reason"),
    *("label_logprob", "contrast_logprob"),
)
COLUMNS = tuple(dict.fromkeys((*KEY_COLUMNS, *alignment.COLUMNS, *ranks.COLUMNS, *_OWN_COLUMNS)))
IS_TRAINING = pl.col("split").is_in(TRAINING_SPLITS)
# Banned tokens have infinite loss, which would swamp any mean.
MAX_LOSS = 30.0


@dataclass(frozen=True)
class ExampleDecoder(alignment.RecordDecoder):
    """Also separates prompts from answers where the loss mask does not, by the chat template."""

    template: ChatTemplate | None = None  # only where prompts are in the loss

    @classmethod
    def of(cls, dump: Dump) -> ExampleDecoder:
        decoder, some = super().of(dump), preview_rows(dump)
        if some and any(prompts_in_loss(r.turns, r.supervised) for r in some.all_rows):
            return replace(decoder, template=some.template)
        return decoder

    def answer(self, aligned: alignment.AlignedRecords) -> Array:
        """A mask of the tokens of `aligned` that belong to an answer."""
        return self.template.answer(aligned) if self.template else aligned.answer


@dataclass(frozen=True)
class Occurrences:
    """Some records. An example has one occurrence for each time that it was recorded."""

    decoder: ExampleDecoder
    frame: pl.DataFrame
    source: Ragged  # the source or the prompt, without special tokens
    text: Ragged  # the target, or a masked LM's unmasked row, also without special tokens
    text_position: Array
    length: Array  # per row: the tokens of the target side, or all those of a decoder-only model
    stopped: Array  # per row: a special token follows the text
    # The targets with a finite score, and their values in each field below.
    labels: Ragged
    position: Array
    loss: Array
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
        return pl.Series(self.decoder.source.decode_rows(self.source), dtype=pl.String)

    @cached_property
    def texts(self) -> pl.Series:
        return pl.Series(self.decoder.target.decode_rows(self.text), dtype=pl.String)

    @cached_property
    def source_trigrams(self) -> Trigrams:
        return trigrams(self.decoder.source, self.source)

    @cached_property
    def text_trigrams(self) -> Trigrams:
        return trigrams(self.decoder.target, self.text)

    @cached_property
    def copied(self) -> Array:
        """Whether each of the target's trigrams is also in its source."""
        source, target = self.decoder.source, self.decoder.target
        text = self.text_trigrams.cells.keys()
        if not (source is target or (source.known and target.known)):
            return np.zeros(len(text), bool)
        return among(np.sort(self.source_trigrams.cells.keys()), text)


def among(ordered: Array, wanted: Array) -> Array:
    """Like `np.isin`, but faster because the first array is sorted already."""
    if not len(ordered):
        return np.zeros(len(wanted), bool)
    return ordered.take(np.searchsorted(ordered, wanted), mode="clip") == wanted


def read_occurrences(frame: pl.DataFrame, decoder: ExampleDecoder) -> Occurrences:
    """Read the records in `frame`, which has `COLUMNS`, with the `decoder` of their dump."""
    aligned = decoder.align(frame)
    answer = decoder.answer(aligned)
    whole, position = aligned.tokens.where(answer), aligned.positions
    labels = position.with_values(aligned.tokens.values[aligned.targets])
    rank = ranks.ranks_of(frame).fill_null(0).to_numpy()
    loss = -Ragged.of(frame["label_logprob"], np.nan).values.astype(float)
    contrast, alone = Ragged.of(frame["contrast_logprob"], np.nan), np.full(len(loss), np.nan)
    alone[contrast.lengths[position.row] > 0] = -contrast.values
    # Padding that was left in the loss says nothing about the example.
    special = decoder.target.is_marker(labels.values)
    filler = special & np.roll(special, 1) & (position.index > 0)
    keep = (rank > 0) & ~np.isnan(loss) & ~filler
    return Occurrences(
        decoder,
        frame,
        *aligned.sides(answer),
        length=aligned.tokens.sum(aligned.present),
        # A chat template may put a line break after its stop token.
        stopped=whole.sum(decoder.target.is_marker(whole.values) & (whole.from_end < 2)) > 0,
        labels=labels.where(keep),
        position=position.values[keep],
        loss=loss[keep].clip(0, MAX_LOSS),
        correct=rank[keep] == 1,
        gain=alone[keep].clip(0, MAX_LOSS) - loss[keep].clip(0, MAX_LOSS),
    )
