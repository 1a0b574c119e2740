"""What a client offers to one batch: the entries that have arrived, and have not yet left.

An entry is one user's part in one key. There are too many to keep, so they are worked out again
from the present rows. An erased user's waiting entries thus never leave.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.privacy.floor.entries import Entries, added
from fedrec_flwr.privacy.log.batch import Batch
from fedrec_flwr.privacy.log.keys import KeySpace, narrowest
from fedrec_flwr.privacy.log.marks import Marks

_MOST_DENSE = 2**24  # keys in a block, for an array with a place for each


@dataclass(frozen=True, eq=False)
class Move:
    """The keys of one table that a batch opened. All entries that it offered for them have left."""

    batch: Batch
    space: KeySpace
    keys: np.ndarray

    def stored(self) -> list[object]:
        """Its fields, as JSON values with arrays in them."""
        space, keys = self.space.narrowed(self.keys)
        return [asdict(self.batch), space.stored(), keys.astype(narrowest(keys), copy=False)]


class Moves:
    """All moves of one table, in its present keys."""

    def __init__(self, moves: Sequence[Move], space: KeySpace) -> None:
        self._moves = [(move.batch, move.space.translated(move.keys, space)) for move in moves]
        self._block = space.block

    @cached_property
    def _last(self) -> dict[int, Callable[[np.ndarray], np.ndarray]]:
        """By the `since` of their batches: from keys, the last batch that moved each, or -1."""
        groups: dict[int, list[tuple[int, np.ndarray]]] = {}
        for batch, keys in sorted(self._moves, key=lambda move: move[0].number):
            groups.setdefault(batch.since, []).append((batch.number, keys[keys >= 0]))
        lookup = partial(_dense, 2 * self._block) if self._block <= _MOST_DENSE else _searched
        return {since: lookup(moves) for since, moves in groups.items()}

    def waiting(self, entries: Entries, arrival: int) -> Entries:
        """Those of one batch's arrivals that have not left."""
        if not self._moves:
            return entries
        waits = np.flatnonzero(self.wait(entries.keys, arrival))
        return Entries(*(part.take(waits, axis=-1) for part in entries))

    def wait(self, keys: np.ndarray, arrival: int | np.ndarray) -> np.ndarray:
        """A mask of the entries that have not left, from their keys and batches of arrival."""
        waits = np.ones(len(keys), bool)
        for since, last_of in self._last.items():
            if np.any(since <= arrival):
                waits &= (last_of(keys) < arrival) | (since > arrival)
        return waits

    def waiting_rows(self, item: np.ndarray, time: np.ndarray, arrival: np.ndarray) -> np.ndarray:
        """The same in a table of periods x items, where each batch has periods of its own."""
        rows = np.arange(len(item))
        for batch, keys in self._moves:
            offered = (batch.since <= arrival[rows]) & (arrival[rows] <= batch.number)
            own = batch.period_of(time[rows]) * self._block + item[rows]
            rows = rows[~(offered & np.isin(own, keys))]
        return rows


def _dense(size: int, moves: list[tuple[int, np.ndarray]]) -> Callable[[np.ndarray], np.ndarray]:
    last = np.full(size, -1, np.int16)
    for number, keys in moves:
        last[keys] = number
    return last.take


def _searched(moves: list[tuple[int, np.ndarray]]) -> Callable[[np.ndarray], np.ndarray]:
    packed = np.sort(np.concatenate([keys.astype(np.int64) << 16 | n for n, keys in moves]))
    packed = packed[np.diff(packed >> 16, append=-1) != 0]
    moved, last = np.append(packed >> 16, -1), np.append(packed & 0xFFFF, -1)

    def last_of(keys: np.ndarray) -> np.ndarray:
        place = np.searchsorted(moved[:-1], keys)
        return np.where(moved[place] == keys, last[place], -1)

    return last_of


@dataclass(frozen=True, eq=False)
class Offer:
    """Some users' rows at one batch, with a mark for each. A first batch needs no marks."""

    batch: Batch
    rows: Histories
    marks: Marks | None = None
    orders: Callable[[], Offer] | None = None  # the same users', each order as a history
    buyer: np.ndarray | None = None  # of each history, if those are orders

    @cached_property
    def liked_in(self) -> np.ndarray:
        """For each of `rows.liked`, the batch in which it arrived."""
        if self.marks is None:
            return np.zeros(len(self.rows.liked.item), np.int16)
        return self.marks.liked[~self.rows.disliked]

    def arrivals(self, number: int, items: np.ndarray) -> tuple[Histories, np.ndarray | None]:
        """The likes of these items by that batch, of users with a new one; and which are new.

        There is no mask if all are.
        """
        liked = self.rows.liked
        if self.marks is None:
            return liked.on(items), None
        inside = np.zeros(liked.items, bool)
        inside[items] = True
        new = inside[liked.item] & (self.liked_in == number)
        active = np.zeros(len(liked), bool)
        active[liked.user[new]] = True
        kept = inside[liked.item] & (self.liked_in <= number) & active[liked.user]
        return liked.keep(kept).of_users(np.flatnonzero(active)).on(items), new[kept]


@dataclass(frozen=True)
class Form:
    """One table of the log, as both sides derive it from a question."""

    entries: Callable[[Offer, Moves], Entries]
    space: KeySpace
    units: tuple[int, ...] | None  # of each value's noise: about the most that one user adds
    waits: bool = True  # if not, an entry is offered only to the batch that brings it
    # Whether a key joins two things of one user. Only such sums can be factorised into histories.
    links: bool = True
    of_guests: Callable[[Offer, Moves], Entries] | None = None  # from their orders; see `guests`

    @classmethod
    def by_arrival(
        cls, arrived_in: Callable[[Offer, int], Entries], space: KeySpace, units: tuple[int, ...]
    ) -> Form:
        """From a function that gives the entries which one batch has brought."""

        def waiting(offer: Offer, moves: Moves) -> Entries:
            numbers = range(offer.batch.since, offer.batch.number + 1)
            return added([moves.waiting(arrived_in(offer, number), number) for number in numbers])

        return cls(waiting, space, units)
