"""Rows of unequal length as flat arrays, so that nothing loops over tokens in Python."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import TypeVar

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray
_Item = TypeVar("_Item")


def flat(lists: pl.Series) -> pl.Series:
    """The items of a list column, in order. A null list is empty."""
    return lists.explode(empty_as_null=False, keep_nulls=False)


@dataclass(frozen=True)
class Ragged:
    values: Array
    row: Array  # the row of each value, ascending
    rows: int

    @classmethod
    def of(cls, lists: pl.Series, fill: float = 0) -> Ragged:
        """From a list column. A null list is empty, and a null item becomes `fill`."""
        lengths = lists.list.len().fill_null(0).to_numpy()
        return cls.sized(flat(lists).fill_null(fill).to_numpy(), lengths)

    @classmethod
    def of_ids(cls, rows: Sequence[Sequence[int]]) -> Ragged:
        return cls.sized(np.fromiter(chain(*rows), np.int64), np.fromiter(map(len, rows), np.int64))

    @classmethod
    def sized(cls, values: Array, lengths: Array) -> Ragged:
        return cls(values, np.repeat(np.arange(len(lengths)), lengths), len(lengths))

    @cached_property
    def lengths(self) -> Array:
        return np.bincount(self.row, minlength=self.rows)

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def index(self) -> Array:
        """Each value's place in its row."""
        return np.arange(len(self.row)) - self.starts[self.row]

    @property
    def from_end(self) -> Array:
        return self.lengths[self.row] - 1 - self.index

    def sum(self, items: Array) -> Array:
        return np.bincount(self.row, items, minlength=self.rows).astype(float, copy=False)

    def mean(self, items: Array) -> Array:
        """Per row; NaN for an empty one."""
        return self.sum(items) / np.where(self.lengths > 0, self.lengths, np.nan)

    def with_values(self, values: Array) -> Ragged:
        """The same rows with other values."""
        return Ragged(values, self.row, self.rows)

    def where(self, keep: Array) -> Ragged:
        return Ragged(self.values[keep], self.row[keep], self.rows)

    def split(self, items: list[_Item]) -> list[list[_Item]]:
        """A list for each row, of items that stand beside the values."""
        return [items[a:b] for a, b in pairwise([*self.starts.tolist(), len(self.row)])]

    def to_list(self) -> list[list]:
        return self.split(self.values.tolist())

    def bounds(self, flags: Array) -> tuple[Array, Array]:
        """Per row, the first flagged place and the one after the last. Both 0 if there is none."""
        places = self.with_values(self.index).where(flags)
        some, edges = places.lengths > 0, np.zeros((2, self.rows), np.int64)
        edges[0, some] = places.values[places.starts[some]]
        edges[1, some] = places.values[(places.starts + places.lengths)[some] - 1] + 1
        return edges[0], edges[1]

    def rolled(self, shift: int) -> Ragged:
        """Each row moved down, and the last ones to the top."""
        if not shift:
            return self
        row = (self.row + shift) % self.rows
        order = np.argsort(row, kind="stable")
        return Ragged(self.values[order], row[order], self.rows)

    def keys(self) -> Array:
        """A number for each value that is equal only for equal values in one row."""
        return self.row << 32 | self.values

    def distinct(self) -> Ragged:
        """Each row's values once, ascending."""
        keys = np.sort(self.keys())
        keys = keys[np.diff(keys, prepend=-1) != 0]
        return Ragged(keys & 0xFFFFFFFF, keys >> 32, self.rows)

    def lists(self) -> pl.Series:
        # From buffers, since pyarrow imports pandas to convert an array.
        offsets = pa.py_buffer(np.append(self.starts, len(self.row)).astype(np.int64))
        data = pa.py_buffer(self.values.astype(np.int32))
        items = pa.Array.from_buffers(pa.int32(), len(self.row), [None, data])
        kind = pa.large_list(pa.int32())
        return pl.Series(pa.Array.from_buffers(kind, self.rows, [None, offsets], children=[items]))


def expand_ranges(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """The indices in several ranges, one after the other, and the range that each is from."""
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return np.arange(len(owner)) + (starts - np.cumsum(lengths) + lengths)[owner], owner


def look_up(keys: Array, values: Array, wanted: Array) -> Array:
    """The value under each wanted key, or 0. `keys` ascend."""
    if not len(keys):
        return np.zeros(len(wanted), values.dtype)
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], 0)
