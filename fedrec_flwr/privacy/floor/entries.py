"""What goes into a floored sum, and what comes out of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedrec_flwr.system.parallel import in_parallel


class Table(NamedTuple):
    """The public form of one floored sum. Keys and values are whole numbers from 0."""

    keys: int  # how many keys there could be
    bounds: tuple[int, ...]  # one for each value of a key: no sum over all clients is larger
    entries: int | None = None  # about how many keys are in use, if far fewer; it sizes uploads


class Entries(NamedTuple):
    """Some users' part of a table. No key occurs twice; their order does not matter."""

    keys: np.ndarray
    users: np.ndarray  # how many of the users have each key
    values: np.ndarray  # values x keys

    @classmethod
    def of_counts(cls, users: np.ndarray, *values: np.ndarray) -> Entries:
        """From arrays with a place for every key. Without values, the users are the value."""
        keys = np.flatnonzero(users)
        columns = [np.rint(column.ravel()[keys]) for column in values or (users,)]
        return cls(keys, users.ravel()[keys].astype(np.int64), np.array(columns, np.int64))

    def reaching(self, floor: int) -> Entries:
        """Those with at least so many users."""
        if self.users.min(initial=floor) >= floor:
            return self
        kept = np.flatnonzero(self.users >= floor)
        return Entries(*(part.take(kept, axis=-1) for part in self))

    def narrowed(self) -> Entries:
        """In 32 bits where they fit, since a client may hold millions."""
        types = (np.int32 if part.max(initial=0) < 2**31 else np.int64 for part in self)
        return Entries(*(p.astype(t, copy=False) for p, t in zip(self, types, strict=True)))

    def fits(self, table: Table) -> bool:
        """Whether shapes, types and ranges are those of the table."""
        count = self.keys.size
        shapes = [(count,), (count,), (len(table.bounds), count)]
        if [part.shape for part in self] != shapes or any(p.dtype.kind != "i" for p in self):
            return False
        limits = zip([self.keys, *self.values], [table.keys - 1, *table.bounds], strict=True)
        return self.users.min(initial=0) >= 0 and all(
            part.min(initial=0) >= 0 and part.max(initial=0) <= most for part, most in limits
        )


class Opened(NamedTuple):
    """The keys that reach the floor, in any order, and the sums of their values."""

    keys: np.ndarray
    values: np.ndarray  # values x keys

    @classmethod
    def joined(cls, parts: Sequence[Opened], values: int) -> Opened:
        """The parts of a table with so many values a key. A key may then occur several times."""
        if len(parts) == 1:
            return parts[0]
        empty = cls(np.zeros(0, np.int64), np.zeros((values, 0), np.uint8))
        return cls(*(np.concatenate(part, axis=-1) for part in zip(empty, *parts, strict=True)))

    def spread(self, *shape: int) -> np.ndarray:
        """Values x `shape`, with a place for every key; 0 where it is closed."""
        kind = np.float64 if self.values.dtype.kind == "f" else np.int64
        dense = np.zeros((len(self.values), int(np.prod(shape))), kind)
        for row, values in zip(dense, self.values, strict=True):
            np.add.at(row, self.keys, values.astype(kind))
        return dense.reshape(len(self.values), *shape)


def added(parts: Sequence[Entries]) -> Entries:
    """The entries of all these users together."""
    if len(parts) == 1:
        return parts[0]
    size = 1 + max(int(part.keys.max(initial=0)) for part in parts)
    if size < 4 * sum(len(part.keys) for part in parts):  # a place for every key beats a sort
        return _added_in_place(parts, size)
    keys, users, values = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
    order = np.argsort(keys)
    keys = keys[order]
    first = np.flatnonzero(np.diff(keys, prepend=-1))
    sums = (np.add.reduceat(part[..., order], first, -1, np.int64) for part in (users, values))
    return Entries(keys[first], *sums)


def _added_in_place(parts: Sequence[Entries], size: int) -> Entries:
    """The time goes into moving memory, so the sums are no wider than they must be."""

    def total(columns: Sequence[np.ndarray]) -> np.ndarray:
        most = sum(int(column.max(initial=0)) for column in columns)
        sums = np.zeros(size, np.int32 if most < 2**31 else np.int64)
        for part, column in zip(parts, columns, strict=True):
            np.add.at(sums, part.keys, column.astype(sums.dtype, copy=False))
        return sums

    by_column = list(zip(*((part.users, *part.values) for part in parts), strict=True))
    users, *values = in_parallel(total, by_column)
    keys = np.flatnonzero(np.logical_or.reduce([sums != 0 for sums in (users, *values)]))
    kept = np.array([sums.take(keys) for sums in (users, *values)], np.int64)
    return Entries(keys, kept[0], kept[1:])


def floored(entries: Entries, floor: int) -> Opened:
    """The floored sum, where one party may see all entries."""
    keys, _, values = entries.reaching(floor)
    return Opened(keys, values)
