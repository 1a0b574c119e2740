"""Which item pairs a table holds: all of them, or as many as a client's upload has room for.

Then the items are numbered by popularity, and the rarer an item is, the fewer of the leading ones
it is paired with. That keeps the most co-occurrences for a number of keys.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedrec_flwr.system.parallel import in_parallel

STRIP = 128  # items with the same partners; so many dense rows stay in the processor's cache
# What a floored sum takes with ten clients. The model must not depend on their number.
_BYTES_A_KEY, _BYTES_A_HASHED_ENTRY, _BYTES_A_VALUE = 0.8, 6.4, 4.0
_SURELY_OPEN = 6  # expected users of a pair


@dataclass(frozen=True, eq=False)
class Staircase:
    """Items in strip `s` are paired with the first `reach[s]` items; by default with all."""

    size: int
    reach: np.ndarray | None = None

    def reach_of(self, item: int) -> int:
        """How many of the first items this one is paired with."""
        return self.size if self.reach is None else int(self.reach[item // STRIP])

    @cached_property
    def widths(self) -> np.ndarray:
        """Each item's keys: one for itself and each partner before it."""
        whole = np.arange(1, self.size + 1)
        if self.reach is None:
            return whole
        return np.minimum(whole, np.repeat(self.reach, STRIP)[: self.size])

    @cached_property
    def starts(self) -> np.ndarray:
        """A pair's key is `starts[high] + low`."""
        return np.append(0, np.cumsum(self.widths))

    @property
    def keys(self) -> int:
        """How many pairs there are."""
        return int(self.starts[-1])

    def items_of(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The later and the earlier item of each key."""
        high = (np.searchsorted(self.starts, keys, "right") - 1).astype(np.int32)
        return high, (keys - self.starts[high]).astype(np.int32)


def within_upload(
    counts: np.ndarray, tables: Sequence[int], most_bytes: float
) -> tuple[Staircase, float]:
    """The largest staircase that fits, and the share of all co-occurrences that it holds.

    `counts` descend. `tables` gives each table's co-occurrences.
    """
    edges = np.append(np.arange(0, len(counts), STRIP), len(counts))
    sizes = np.diff(edges)
    chances = np.add.reduceat(counts.astype(float), edges[:-1]) / sizes / max(counts.sum(), 1)
    high, low = np.tril_indices(len(sizes))
    chance = 2 * chances[high] * chances[low]
    # No item is left without partners.
    order = np.lexsort((-chance, low > 0))
    high, low, chance = high[order], low[order], chance[order]
    keys = sizes[high] * sizes[low] / (1 + (high == low))
    share, cost = np.cumsum(keys * chance), np.zeros(len(keys))
    for entries in tables:
        opened = np.cumsum(keys * (entries * chance / _SURELY_OPEN).clip(max=1))
        dense = _BYTES_A_KEY * np.cumsum(keys) + _BYTES_A_VALUE * opened
        cost += np.minimum(dense, _BYTES_A_HASHED_ENTRY * entries * share)
    kept = max(int(np.searchsorted(cost, most_bytes, "right")), len(sizes))
    if kept == len(keys):
        return Staircase(len(counts)), 1.0
    reach = np.zeros(len(sizes), np.int64)
    for strip, partner in ((high[:kept], low[:kept]), (low[:kept], high[:kept])):
        np.maximum.at(reach, strip, edges[partner + 1])
    return Staircase(len(counts), reach), float(share[kept - 1])


@dataclass(frozen=True)
class Strips:
    """A symmetric matrix as dense strips of `STRIP` rows, each as wide as its reach."""

    strips: Sequence[np.ndarray]

    def __matmul__(self, dense: np.ndarray) -> np.ndarray:
        return np.vstack(list(in_parallel(lambda s: s @ dense[: s.shape[1]], self.strips)))

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        size = self.strips[0].shape[1]
        return np.vstack([np.pad(s, ((0, 0), (0, size - s.shape[1]))) for s in self.strips])
