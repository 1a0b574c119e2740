"""For each pair of a user and an item: the batches in which it arrived, and changed.

The lines of orders have marks too. There the order takes the user's place.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedrec_flwr.data.hashing import scramble
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.privacy.log.batch import MOST_BATCHES, Overlap
from fedrec_flwr.system.parallel import in_parallel

NEVER = MOST_BATCHES
_ITEM_BITS = np.uint64(28)  # of a pair's hash; the rest is its user's
_AT_ONCE = 2**17  # marks
_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Marks:
    """Parallel arrays. Those that are looked into are in the order of `pair`."""

    pair: np.ndarray  # a hash of both ids
    seen: np.ndarray  # the batch of its first row
    liked: np.ndarray  # the batch in which it first was a like, or `NEVER`
    returned: np.ndarray  # the batch in which it ceased to be one, or `NEVER`
    repeated: np.ndarray  # the last batch that brought it a later row, or -1
    present: np.ndarray  # the last batch at which the data held it
    liked_at: np.ndarray  # epoch seconds; 0 without dates
    latest: np.ndarray  # the time of its latest row
    previous: np.ndarray  # `latest` before batch `repeated`
    is_line: np.ndarray  # of an order

    @classmethod
    def blank(cls, count: int = 0) -> Marks:
        """Of pairs that no batch has seen."""
        numbers = NEVER, NEVER, NEVER, -1, -1
        columns = [np.full(count, number, np.int16) for number in numbers]
        columns += [*np.zeros((3, count), np.uint32), np.zeros(count, bool)]
        return cls(np.zeros(count, np.uint64), *columns)

    def take(self, rows: np.ndarray) -> Marks:
        """Those that a mask or positions select."""
        places = np.flatnonzero(rows) if rows.dtype == bool else rows
        columns = list(vars(self).values())
        each = in_parallel if len(places) > _AT_ONCE else map
        return Marks(*each(lambda column: column.take(places), columns))

    def of(self, rows: Histories, item_names: np.ndarray) -> Marks:
        """One for each of these rows, as they stand here."""
        return _in_pieces(lambda some: self._of(_pair_hashes(rows, item_names, some)), rows)

    def _of(self, pair: np.ndarray) -> Marks:
        if not len(self.pair):
            return replace(Marks.blank(len(pair)), pair=pair)
        order, place = np.argsort(pair), np.empty(len(pair), np.intp)
        place[order] = np.searchsorted(self.pair[:-1], pair[order])  # twice as fast in order
        marks, blank = self.take(place), Marks.blank(1)
        unknown = np.flatnonzero(marks.pair != pair)
        for name, column in vars(marks).items():
            column[unknown] = getattr(blank, name)
        return replace(marks, pair=pair)

    def after(self, rows: Histories, item_names: np.ndarray, batch: int) -> Marks:
        """One for each of these rows, once a batch has brought what is new in them."""
        disliked = rows.disliked

        def of_some(some: slice) -> Marks:
            marks = self._of(_pair_hashes(rows, item_names, some))
            marks._bring(batch, _seconds(rows, some), ~disliked[some])
            return marks

        return _in_pieces(of_some, rows)

    def _bring(self, batch: int, time: np.ndarray, is_like: np.ndarray) -> None:
        self.returned[(self.liked < batch) & (self.returned == NEVER) & ~is_like] = batch
        again = (self.seen < batch) & (time > self.latest)
        self.repeated[again], self.previous[again] = batch, self.latest[again]
        new_like = (self.liked == NEVER) & is_like
        self.liked[new_like], self.liked_at[new_like] = batch, time[new_like]
        np.minimum(self.seen, batch, out=self.seen)
        np.maximum(self.latest, time, out=self.latest)
        self.present[:] = batch

    def after_all(
        self, rows: Histories, lines: Histories | None, item_names: np.ndarray, batch: int
    ) -> Marks:
        """`after`, for these rows and then for the lines of orders."""
        marks = self.after(rows, item_names, batch)
        if lines is None:
            return marks
        of_lines = self.after(lines, item_names, batch)
        of_lines.is_line[:] = True
        return marks._followed_by(of_lines)

    def _followed_by(self, other: Marks) -> Marks:
        return Marks(*map(np.append, vars(self).values(), vars(other).values()))

    def changed_in(self, batch: int) -> np.ndarray:
        """A mask of those for which a batch has brought anything."""
        batches = self.seen, self.liked, self.returned, self.repeated
        return np.logical_or.reduce([column == batch for column in batches])

    def arrived_from(self, batch: int, rows: Histories, item_names: np.ndarray) -> np.ndarray:
        """A mask of the rows that the earlier batches lack. They may repeat a pair."""
        marks = self.of(rows, item_names)
        known_until = np.where(marks.repeated >= batch, marks.previous, marks.latest)
        repeats = (_seconds(rows) > known_until) & (marks.repeated <= batch)
        return (marks.seen >= batch) | (repeats & _follows_own_pair(marks.pair))

    def updated(self, present: Marks, oldest_batch: int = 0) -> Marks:
        """With these in place of their like. A missing pair is kept, as it may come back."""
        present = present._in_order()
        gone = self.take((self.present >= oldest_batch) & ~_among(self.pair, present.pair))
        return present._followed_by(gone)._in_order() if len(gone.pair) else present

    def _in_order(self) -> Marks:
        """Each pair once."""
        order = np.argsort(self.pair)
        pair = self.pair[order]
        return self.take(order[np.append(True, pair[1:] != pair[:-1])[: len(pair)]])

    def overlap(
        self, rows: Histories, item_names: np.ndarray, lines: Histories | None = None
    ) -> Overlap:
        """Of these rows with those that the data held at the last batch."""
        held = self.present == self.present.max(initial=0)
        before, lost = self.take(held & ~self.is_line), self.pair[held & self.is_line]
        if lines is not None:
            lost = lost[~np.isin(lost, _pair_hashes(lines, item_names))]
        pair, time = _pair_hashes(rows, item_names), _seconds(rows)
        pair.sort()
        missing = before.take(~_among(before.pair, pair))
        expired = missing.latest < time.min(initial=2**32 - 1)
        stayed = _among(missing.pair >> _ITEM_BITS, pair >> _ITEM_BITS)
        kept = len(before.pair) - len(missing.pair)
        return Overlap(
            kept,
            int((~_among(pair, before.pair)).sum()),
            int(expired.sum()) + len(lost),
            int((~expired & ~stayed).sum()),
            int((~expired & stayed).sum()),
            int(time.max(initial=0) > before.latest.max(initial=0)),
        )


def _in_pieces(of_some: Callable[[slice], Marks], rows: Histories) -> Marks:
    """The marks of all rows. A piece stays in the processor's cache."""
    count = len(rows.item)
    marks = Marks(*(np.empty(count, column.dtype) for column in vars(Marks.blank()).values()))

    def fill(start: int) -> None:
        some = slice(start, start + _AT_ONCE)
        for name, column in vars(of_some(some)).items():
            getattr(marks, name)[some] = column

    list(in_parallel(fill, range(0, count, _AT_ONCE)))
    return marks


def _pair_hashes(rows: Histories, item_names: np.ndarray, some: slice = _ALL) -> np.ndarray:
    user = rows.keys.take(rows.user[some])
    of_item = scramble(user + item_names.take(rows.item[some])) >> (np.uint64(64) - _ITEM_BITS)
    return user >> _ITEM_BITS << _ITEM_BITS | of_item


def _among(values: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    """`np.isin`, which would sort both again."""
    if not len(ascending):
        return np.zeros(len(values), bool)

    def of_some(some: np.ndarray) -> np.ndarray:
        return ascending.take(np.searchsorted(ascending, some), mode="clip") == some

    pieces = np.array_split(values, 1 + len(values) // _AT_ONCE)
    return np.concatenate(list(in_parallel(of_some, pieces)))


def _seconds(rows: Histories, some: slice = _ALL) -> np.ndarray:
    if rows.time is None:
        return np.zeros(len(rows.item[some]), np.uint32)
    return np.nan_to_num(rows.time[some]).clip(0, 2**32 - 1).astype(np.uint32)


def _follows_own_pair(pair: np.ndarray) -> np.ndarray:
    """A pair's only row is no repeat, even if an export has moved its date."""
    follows = np.ones(len(pair), bool)
    follows[np.unique(pair, return_index=True)[1]] = False
    return follows
