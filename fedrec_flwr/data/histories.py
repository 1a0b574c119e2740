"""Users with their interactions in order: what every model and metric works on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from fedrec_flwr.data.hashing import keys_of, salted, scramble
from fedrec_flwr.data.interactions import Interactions
from fedrec_flwr.system.parallel import in_parallel

if TYPE_CHECKING:
    from fedrec_flwr.data.dataset import Dataset

_SORTED_AT_ONCE = 2**17  # rows, which then stay in the processor's cache
_OF_A_ROW = ("item", "rating", "time", "strength", "owned", "count", "order")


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
    time: np.ndarray | None = None  # epoch seconds, one a row, where there are real dates
    strength: np.ndarray | None = None  # one a row; at most 0 where a purchase was returned
    owned: np.ndarray | None = None  # one a row; false where the item was only viewed
    count: np.ndarray | None = None  # how often the user had each row's item, if ever twice
    repeats: bool = False  # whether a list may hold what the user has had
    events: Histories | None = None  # the rows before repeated pairs were merged, if any were
    sold: np.ndarray | None = None  # bool, sites x items: a list holds only what its site sells
    site: np.ndarray | None = None  # with `sold`: each user's line there
    order: np.ndarray | None = None  # one a row; see `Interactions`
    _narrowed: dict[bytes, Histories] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        seed: int,
        by_time: bool,
        min_rating: float | None,
        repeats: bool = False,
    ) -> Histories:
        """Every user of a data set. Ties in time fall at random: id order would leak popularity."""
        rows, catalogue = dataset.interactions, dataset.public.catalogue
        distinct = not rows.repeats
        keys = dataset.user_keys
        starts = starts_of(np.bincount(rows.user, minlength=len(keys)))
        used, item_keys = np.flatnonzero(np.bincount(rows.item)), np.zeros(len(catalogue), "u8")
        item_keys[used] = keys_of(catalogue.ids[used])
        user_keys, dated = salted(keys, seed, "order"), by_time and rows.dated

        def order(ends: tuple[int, int]) -> np.ndarray:
            some = rows.take(slice(*ends))
            luck = scramble(user_keys[some.user] + item_keys[some.item])
            group = some.user.astype(np.int64)
            if by_time and some.time is not None:
                moments, moment = np.unique(some.time, return_inverse=True)
                group = np.unique(group * len(moments) + moment, return_inverse=True)[1]
            # One packed key sorts several times faster than lexsort; the row limit is below 2**28.
            packed = group.astype(np.uint64) << np.uint64(36) | luck >> np.uint64(28)
            return ends[0] + np.argsort(packed, kind=None if distinct else "stable")

        edges = [0, *starts[rows.user[_SORTED_AT_ONCE::_SORTED_AT_ONCE]].tolist(), len(rows)]
        rows = rows.take(np.concatenate([*in_parallel(order, [*pairwise(edges)])], dtype=np.int32))
        users = cls(
            keys,
            dataset.user_features,
            starts,
            rows.item,
            rows.rating,
            len(catalogue),
            min_rating,
            rows.time if dated else None,
            rows.strength,
            rows.owned,
            repeats=repeats,
            order=rows.order,
        )
        return users if distinct else users.merged()

    @classmethod
    def joined(cls, parts: Sequence[Histories]) -> Histories:
        """The users of all parts, one part after the other."""
        if len(parts) == 1:
            return parts[0]
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("keys", "features", "site", *_OF_A_ROW)
            if all(getattr(part, name) is not None for part in parts)
        }
        starts = starts_of(np.concatenate([part.sizes for part in parts]))
        if any(part.events for part in parts):
            columns["events"] = cls.joined([part.events or part for part in parts])
        columns = dict.fromkeys(_OF_A_ROW) | columns
        return replace(parts[0], starts=starts, **columns)

    def merged(self) -> Histories:
        """One row a pair, at the place of its latest."""
        order = np.argsort(pairs := self.pairs, kind="stable")
        rows = Interactions(self.user, self.item, self.rating, self.time, self.strength, self.owned)
        rows = replace(rows, order=self.order).take(order)
        last = np.flatnonzero(np.diff(pairs[order], append=-1))
        had = np.ones(len(rows), bool) if rows.strength is None else rows.strength > 0
        count = np.diff(np.cumsum(had)[last], prepend=0).astype(np.float32)
        by_place = np.argsort(order[last])
        rows = rows.merged().take(by_place)
        columns = {name: value for name, value in vars(rows).items() if name in _OF_A_ROW}
        starts = starts_of(np.bincount(rows.user, minlength=len(self)))
        return replace(self, starts=starts, count=count[by_place], events=self, **columns)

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
    def pairs(self) -> np.ndarray:
        """Each row's user and item as one number."""
        return self.user.astype(np.int64) * self.items + self.item

    @cached_property
    def disliked(self) -> np.ndarray:
        """A mask of the rows that are rated below `min-rating`, or were returned."""
        disliked = np.zeros(len(self.item), bool)
        if self.min_rating is not None and self.rating is not None:
            disliked |= self.rating < np.float32(self.min_rating)
        return disliked if self.strength is None else disliked | (self.strength <= 0)

    @property
    def liked(self) -> Histories:
        """Without the disliked rows."""
        return self._liked if self.disliked.any() else self

    @cached_property
    def _liked(self) -> Histories:
        return replace(self.keep(~self.disliked), min_rating=None)

    @property
    def barred(self) -> Histories:
        """The rows whose items stay out of their user's list."""
        if self.repeats:
            return self.keep(self.disliked)
        return self if self.owned is None else self.keep(self.owned | self.disliked)

    def keep(self, rows: np.ndarray) -> Histories:
        """The same users with the rows that a mask selects."""
        return self.with_rows(np.flatnonzero(rows), starts_of(rows)[self.starts])

    def without(self, other: Histories) -> Histories:
        """Without the pairs that the same users have in `other`."""
        theirs, ours = np.append(np.sort(other.pairs), -1), self.pairs
        return self.keep(theirs[np.searchsorted(theirs[:-1], ours)] != ours)

    def with_rows(self, rows: np.ndarray, starts: np.ndarray) -> Histories:
        """The rows at these positions, shared out among the users by `starts`."""
        columns = {n: part[rows] for n in _OF_A_ROW if (part := getattr(self, n)) is not None}
        return replace(self, starts=starts, events=None, **columns)

    def of_users(self, users: np.ndarray) -> Histories:
        """The users at these positions, in this order."""
        sizes = self.sizes[users]
        starts = starts_of(sizes)
        rows = np.repeat(self.starts[users] - starts[:-1], sizes) + np.arange(starts[-1])
        return replace(
            self.with_rows(rows, starts),
            keys=self.keys[users],
            features=self.features[users],
            site=None if self.site is None else self.site[users],
            events=None if self.events is None else self.events.of_users(users),
        )

    def on(self, items: np.ndarray) -> Histories:
        """Only the rows of these items, which are renumbered by their place in `items`."""
        name = items.tobytes()
        if (narrowed := self._narrowed.get(name)) is None:
            place = np.full(self.items, -1, np.int32)
            place[items] = np.arange(len(items))
            sold = None if self.sold is None else self.sold.take(items, axis=1)
            renumbered = replace(self, item=place[self.item], items=len(items), sold=sold)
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
