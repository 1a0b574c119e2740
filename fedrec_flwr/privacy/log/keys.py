"""What a table's keys stand for. Catalogues change between batches, and the keys with them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np


@dataclass(frozen=True, eq=False)
class KeySpace:
    """A key stands for a row and a column, each with a name that lasts: the hash of an id.

    Row `r` has keys for its first `widths[r]` columns. `pairs` have the same names on both sides,
    and one key for both orders. `steps` have that key from the lower place to the higher, and a
    second block of keys for the way back. A `grid` may be repeated in blocks, one for each period.
    """

    kind: Literal["grid", "pairs", "steps"]
    rows: np.ndarray
    columns: np.ndarray
    widths: np.ndarray

    @classmethod
    def grid(cls, columns: np.ndarray, rows: np.ndarray | None = None) -> KeySpace:
        """By default of one row."""
        rows = np.zeros(1, np.uint64) if rows is None else rows
        return cls("grid", rows, columns, np.full(len(rows), len(columns)))

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.widths))

    @property
    def block(self) -> int:
        """How many keys one block has."""
        return int(self._starts[-1])

    def translated(self, keys: np.ndarray, into: KeySpace) -> np.ndarray:
        """The keys of another space that stand for the same; -1 where it has none."""
        mine, theirs = ((space.rows, space.columns, space.widths) for space in (self, into))
        if all(map(np.array_equal, mine, theirs)):
            return keys
        block, row, column = self._parts(keys)
        row, column = places(self.rows, into.rows)[row], places(self.columns, into.columns)[column]
        if self.kind == "steps":
            block ^= row < column
        if self.kind != "grid":
            row, column = np.maximum(row, column), np.minimum(row, column)
        found = (row >= 0) & (column >= 0) & (column < np.append(into.widths, 0)[row])
        return np.where(found, block * into.block + into._starts[row] + column, -1)

    def narrowed(self, keys: np.ndarray) -> tuple[KeySpace, np.ndarray]:
        """For storing: a grid keeps only the columns in use, as a catalogue may have millions."""
        if self.kind != "grid" or not len(keys):
            return (self if len(keys) else KeySpace.grid(self.columns[:1])), keys
        block, row, column = self._parts(keys)
        used, column = np.unique(column, return_inverse=True)
        space = KeySpace.grid(self.columns[used], self.rows)
        return space, block * space.block + row * len(used) + column

    def _parts(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        block, keys = np.divmod(keys.astype(np.int64), max(self.block, 1))
        row = np.searchsorted(self._starts, keys, "right") - 1
        return block, row, keys - self._starts[row]

    def stored(self) -> list[object]:
        """The arguments that make it again."""
        return [self.kind, self.rows, self.columns, self.widths]


def places(names: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each name stands among others; -1 where it does not."""
    # Of a huge catalogue, only the few that share their last bits with a name need sorting.
    has_last_bits = np.zeros(2**16, bool)
    has_last_bits[names.astype(np.uint16)] = True
    order = np.flatnonzero(has_last_bits.take(among.astype(np.uint16)))
    if not len(order):
        return np.full(len(names), -1)
    order = order[np.argsort(among[order])]
    found = order[np.searchsorted(among[order], names).clip(max=len(order) - 1)]
    return np.where(among[found] == names, found, -1)


def narrowest(numbers: np.ndarray) -> np.dtype:
    """The smallest signed type that holds these numbers from 0."""
    return np.min_scalar_type(-1 - int(numbers.max(initial=0)))
