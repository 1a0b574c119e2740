"""Interactions as parallel arrays of row numbers."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

EARLIEST_DATE = 1e8  # in 1973; smaller times are places in an order, or days of a study
NO_ORDER = np.uint64(0)


@dataclass(frozen=True)
class Interactions:
    """Rows sorted by user and then item. The rows of a repeated pair come oldest first."""

    user: np.ndarray  # int32 row numbers among the users
    item: np.ndarray  # int32 row numbers in the catalogue
    rating: np.ndarray | None = None  # float32, in the data's own scale; NaN where absent
    time: np.ndarray | None = None  # float64 epoch seconds
    strength: np.ndarray | None = None  # float32: a quantity or an event's weight; a return is < 0
    owned: np.ndarray | None = None  # bool; false for an event short of a purchase, such as a view
    order: np.ndarray | None = None  # uint64: a hash of the order's id

    def __len__(self) -> int:
        return len(self.user)

    @property
    def dated(self) -> bool:
        """Whether the times are real dates, and not just an order."""
        return self.time is not None and 2 * int((self.time >= EARLIEST_DATE).sum()) > len(self)

    @property
    def repeats(self) -> int:
        """How many rows repeat the user and the item of an earlier one."""
        return int(((self.user[1:] == self.user[:-1]) & (self.item[1:] == self.item[:-1])).sum())

    def take(self, rows: np.ndarray | slice) -> Interactions:
        """Keep the rows that a mask, a slice or positions select."""
        return replace(
            self, **{n: part[rows] for n, part in vars(self).items() if part is not None}
        )

    def merged(self) -> Interactions:
        """One row a pair, with its latest time, rating and order, and the sum of its strengths.

        A pair whose purchases were all returned gets the strength 0, whatever else was done.
        """
        ends = (self.user[1:] != self.user[:-1]) | (self.item[1:] != self.item[:-1])
        if ends.all():
            return self
        first, last = np.flatnonzero(np.append(True, ends)), np.flatnonzero(np.append(ends, True))
        merged = Interactions(self.user[last], self.item[last])
        if self.rating is not None:
            rated = np.where(np.isnan(self.rating), -1, np.arange(len(self)))
            latest = np.maximum(np.maximum.reduceat(rated, first), first)
            merged = replace(merged, rating=self.rating[latest])
        if self.time is not None:
            merged = replace(merged, time=self.time[last])
        if self.order is not None:
            merged = replace(merged, order=self.order[last])
        if self.strength is not None:
            strength, owned = np.add.reduceat(self.strength, first), None
            if self.owned is not None:
                owned = np.logical_or.reduceat(self.owned, first)
                strength[owned & (np.add.reduceat(self.strength * self.owned, first) <= 0)] = 0
            merged = replace(merged, strength=strength, owned=owned)
        return merged
