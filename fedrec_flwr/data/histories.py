"""Users with their interactions in order: what every model and metric works on."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from fedrec_flwr.data.hashing import keys_of, salted, scramble

if TYPE_CHECKING:
    from fedrec_flwr.data.dataset import Dataset


@dataclass(frozen=True, eq=False)
class Histories:
    """User `u` owns rows `starts[u]:starts[u + 1]`: oldest first, or in a seeded random order."""

    keys: np.ndarray  # uint64, one a user: a hash of the id
    features: np.ndarray  # float32, users x attribute features
    starts: np.ndarray
    item: np.ndarray  # int32, one a row
    rating: np.ndarray | None  # float32, one a row, in the data's own scale; NaN where absent
    items: int  # how many items there are to choose from
    min_rating: float | None = None
    _narrowed: dict[bytes, Histories] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, dataset: Dataset, seed: int, by_time: bool, min_rating: float | None) -> Histories:
        """Every user of a data set. Ties in time fall at random: id order would leak popularity."""
        rows, catalogue = dataset.interactions.merged(), dataset.public.catalogue
        keys = keys_of(dataset.user_ids)
        luck = scramble(salted(keys, seed, "order")[rows.user] + keys_of(catalogue.ids)[rows.item])
        group = rows.user.astype(np.int64)
        if by_time and rows.time is not None:
            moments, moment = np.unique(rows.time, return_inverse=True)
            group = np.unique(group * len(moments) + moment, return_inverse=True)[1]
        # One packed key sorts several times faster than lexsort; the row limit is below 2**28.
        order = np.argsort(group.astype(np.uint64) << np.uint64(36) | luck >> np.uint64(28))
        return cls(
            keys,
            dataset.user_features,
            starts_of(np.bincount(rows.user, minlength=len(keys))),
            rows.item[order],
            None if rows.rating is None else rows.rating[order],
            len(catalogue),
            min_rating,
        )

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many rows each user has."""
        return np.diff(self.starts)

    @cached_property
    def user(self) -> np.ndarray:
        """Each row's owner."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.sizes)

    @cached_property
    def age(self) -> np.ndarray:
        """How many of its owner's rows follow each row."""
        ends = np.repeat(self.starts[1:], self.sizes)
        return (ends - np.arange(1, len(ends) + 1)).astype(np.float32)

    @property
    def liked(self) -> Histories:
        """Without the rows rated below `min-rating`."""
        return self if self.min_rating is None or self.rating is None else self._liked

    @cached_property
    def _liked(self) -> Histories:
        assert self.rating is not None and self.min_rating is not None
        return replace(self.keep(~(self.rating < np.float32(self.min_rating))), min_rating=None)

    def keep(self, rows: np.ndarray) -> Histories:
        """The same users with the rows that a mask selects."""
        starts = starts_of(rows)[self.starts]
        rating = None if self.rating is None else self.rating[rows]
        return replace(self, starts=starts, item=self.item[rows], rating=rating)

    def of_users(self, users: np.ndarray) -> Histories:
        """The users at these positions, in this order."""
        sizes = self.sizes[users]
        starts = starts_of(sizes)
        rows = np.repeat(self.starts[users] - starts[:-1], sizes) + np.arange(starts[-1])
        return replace(
            self,
            keys=self.keys[users],
            features=self.features[users],
            starts=starts,
            item=self.item[rows],
            rating=None if self.rating is None else self.rating[rows],
        )

    def on(self, items: np.ndarray) -> Histories:
        """Only the rows of these items, which are renumbered by their place in `items`."""
        name = items.tobytes()
        if (narrowed := self._narrowed.get(name)) is None:
            place = np.full(self.items, -1, np.int32)
            place[items] = np.arange(len(items))
            renumbered = replace(self, item=place[self.item], items=len(items))
            narrowed = renumbered.keep(renumbered.item >= 0)
            self._narrowed.clear()
            self._narrowed[name] = narrowed
        return narrowed

    def tail(self, fraction: float) -> np.ndarray:
        """A mask of each user's last rows, rounded up, that leaves everyone at least one row."""
        held = np.minimum(np.ceil(self.sizes * fraction - 1e-9), self.sizes - 1)
        return self.age < np.repeat(held, self.sizes)

    def matrix(self, values: np.ndarray | None = None) -> sparse.csr_array:
        """Users x items, with one value a row; ones by default."""
        values = np.ones(len(self.item), np.float32) if values is None else values
        parts = values.astype(np.float32, copy=False), self.item, self.starts
        return sparse.csr_array(parts, shape=(len(self), self.items))

    def per_user(self, values: np.ndarray) -> np.ndarray:
        """The sum of one value a row, for each user."""
        return np.bincount(self.user, values, len(self)).astype(np.float32)

    def per_item(self, values: np.ndarray | None = None) -> np.ndarray:
        """The sum of one value a row, for each item; by default its number of users."""
        return np.bincount(self.item, values, self.items).astype(np.float32)


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Where each of several runs begins, and where the last ends."""
    starts = np.zeros(len(sizes) + 1, np.int32)
    np.cumsum(sizes, out=starts[1:])
    return starts
