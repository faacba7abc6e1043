"""Texts as runs of three bytes, which compare across vocabularies and however they were split."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from analyze.dump.ragged import Array, Ragged
from analyze.dump.vocabulary import Vocabulary

CELLS = 1 << 18


@dataclass(frozen=True)
class Trigrams:
    """An item for each byte of some texts: the hash of the three bytes that end there."""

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
