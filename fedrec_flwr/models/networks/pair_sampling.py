"""Training examples for pair models: a user's row, and items that the user has no row for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedrec_flwr.data.hashing import chance, scramble
from fedrec_flwr.data.histories import Histories

_TABLE = 32  # cells of a table that are worth one search


@dataclass(frozen=True)
class Batch:
    """One line for each row drawn."""

    row: np.ndarray
    user: np.ndarray
    items: np.ndarray  # the row's own item, then the negatives

    def pieces(self, size: int) -> Iterator[Batch]:
        """Parts of about equal length, and at most `size`."""
        count = -(-len(self.row) // size)
        parts = (np.array_split(part, count) for part in (self.row, self.user, self.items))
        return map(Batch, *parts)


class Sampler:
    """Negatives are uniform over the items that a user lacks, found without retries."""

    def __init__(self, users: Histories) -> None:
        self._users = users
        self._offsets = np.arange(len(users), dtype=np.int64) * (users.items + 1)

    @cached_property
    def _lacking(self) -> np.ndarray:
        """For each of a user's items in ascending order, how many smaller ones the user lacks."""
        users = self._users
        place = np.arange(len(users.item)) - users.starts[users.user]
        return np.sort(self._offsets[users.user] + users.item) - place

    @cached_property
    def _table(self) -> np.ndarray:
        """The items that each user lacks, one user after the other."""
        users = self._users
        lacks = np.ones((len(users), users.items), bool)
        lacks[users.user, users.item] = False
        return np.broadcast_to(np.arange(users.items, dtype=np.int32), lacks.shape)[lacks]

    def with_negatives(self, luck: np.ndarray) -> np.ndarray:
        """Each row's item, then a negative for each of the row's uniform numbers in `luck`.

        A user who has every item gets any.
        """
        users, owner = self._users, self._users.user[:, None]
        free = users.items - users.sizes[owner]
        rank = (luck * np.where(free, free, users.items)).astype(np.int64)
        if users.items * len(users) <= _TABLE * luck.size and free.all():
            first = owner.astype(np.int64) * users.items - users.starts[owner]
            return np.column_stack([users.item, self._table[first + rank]])
        passed = np.searchsorted(self._lacking, self._offsets[owner] + rank, "right")
        return np.column_stack([users.item, rank + (passed - users.starts[owner]) * (free > 0)])

    def named_negatives(self, seed: int, step: int) -> np.ndarray:
        """`with_negatives`, with one a row that does not depend on the other users."""
        users = self._users
        names = scramble(users.keys[users.user]) + users.item.astype(np.uint64)
        return self.with_negatives(chance(names, seed, f"negative {step}")[:, None])

    def epoch(
        self,
        size: int,
        negatives: int,
        generator: np.random.Generator,
        only: np.ndarray | None = None,
    ) -> Iterator[Batch]:
        """Every row once, or `only` these, in batches of about equal length and at most `size`."""
        if count := len(self._users.item):
            items = self.with_negatives(generator.random((count, negatives)))
            rows = generator.permutation(count if only is None else only)
            yield from Batch(rows, self._users.user[rows], items.take(rows, 0)).pieces(size)
