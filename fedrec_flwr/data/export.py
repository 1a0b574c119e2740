"""An export's size and a sample of it, to tell whether a later one has lost much of its rows."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedrec_flwr.data.calendar import DAY, date_of
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.hashing import keys_of, scramble
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.interactions import EARLIEST_DATE
from fedrec_flwr.data.text import printable

_SAMPLE = 256
_AT_ONCE = 2**20  # rows
_MOST_LOST = 0.2
_MOST_LOST_AT_THE_END = 0.02  # as when a file in the order of time is cut off
_MOST_UNMATCHED = 0.5
_FEW = 20  # so few rows prove nothing


@dataclass(frozen=True)
class Export:
    """A pair is a user with an item. Times are epoch seconds, and 0 without dates."""

    pairs: int
    start: float
    end: float  # of the rows that do not lie in the future
    sample: list[int]  # the smallest hashes of pairs, so two exports sample the same pairs
    sample_times: list[float]

    @classmethod
    def of(cls, dataset: Dataset) -> Export:
        """Of one party's data."""
        rows = dataset.interactions
        last = np.ones(len(rows), bool)
        last[:-1] = (rows.user[1:] != rows.user[:-1]) | (rows.item[1:] != rows.item[:-1])
        users, items = dataset.user_keys, dataset.public.catalogue.ids
        times = rows.time[last] if rows.time is not None and rows.dated else None
        return cls._of(users, items, rows.user[last], rows.item[last], times)

    @classmethod
    def of_histories(cls, rows: Histories, item_ids: np.ndarray) -> Export:
        """The same, from the form in which rows are served."""
        return cls._of(rows.keys, item_ids, rows.user, rows.item, rows.time)

    @classmethod
    def _of(
        cls,
        user_keys: np.ndarray,
        item_ids: np.ndarray,
        user: np.ndarray,
        item: np.ndarray,
        times: np.ndarray | None,
    ) -> Export:
        used, item_keys = np.flatnonzero(np.bincount(item)), np.zeros(len(item_ids), np.uint64)
        item_keys[used] = scramble(keys_of(item_ids[used]))
        sample, places = np.zeros(0, np.uint64), np.zeros(0, np.int64)
        for first in range(0, len(item), _AT_ONCE):
            some = np.arange(first, min(first + _AT_ONCE, len(item)))
            hashes = np.append(sample, scramble(user_keys[user[some]] + item_keys[item[some]]))
            smallest = np.argpartition(hashes, min(_SAMPLE, len(hashes)) - 1)[:_SAMPLE]
            smallest = smallest[np.argsort(hashes[smallest])]
            sample, places = hashes[smallest], np.append(places, some)[smallest]
        if times is None or not (real := (times >= EARLIEST_DATE) & (times <= time.time())).any():
            return cls(len(item), 0.0, 0.0, sample.tolist(), [0.0] * len(sample))
        start, end = times.min(initial=np.inf, where=real), times.max(initial=0, where=real)
        sample_times = np.nan_to_num(times[places]).tolist()
        return cls(len(item), float(start), float(end), sample.tolist(), sample_times)

    def loss_since(self, earlier: Export) -> str | None:
        """What is wrong, as a clause that quotes no row; `None` if it is a plausible successor."""
        lost = earlier.pairs - self.pairs
        sizes = f"{self.pairs:,} pairs of a user and an item, down from {earlier.pairs:,}"
        if lost > max(_MOST_LOST * earlier.pairs, _FEW):
            return f"it has {sizes}"
        ends_earlier = 0 < self.end < earlier.end - DAY
        if ends_earlier and lost > max(_MOST_LOST_AT_THE_END * earlier.pairs, _FEW):
            return f"it ends on {date_of(self.end)}, not {date_of(earlier.end)}, and has {sizes}"
        found = self._found_of(earlier)
        if len(found) - found.sum() > _FEW and (unmatched := 1 - found.mean()) > _MOST_UNMATCHED:
            return f"about {unmatched:.0%} of the earlier rows are missing, or have other codes"
        return None

    def is_mostly_in(self, other: Export) -> bool:
        """Whether it is the same shop's, however much smaller."""
        found = other._found_of(self)
        return bool(len(found)) and found.mean() > 1 - _MOST_UNMATCHED

    def _found_of(self, other: Export) -> np.ndarray:
        """For those of another's sample that this sample would hold too, whether it does."""
        reach = self.sample[-1] if len(self.sample) == _SAMPLE else 2**64
        # A rolling window drops its oldest rows.
        start, own = self.start if other.end else 0.0, set(self.sample)
        sampled = zip(other.sample, other.sample_times, strict=True)
        return np.array([pair in own for pair, at in sampled if pair <= reach and at >= start])


Exports = Mapping[str, Export]  # by site; the name is empty where the data is one whole


def first_loss(now: Exports, earlier: Exports) -> str | None:
    """`loss_since` of the first site that has one. A site may join or leave."""
    for site in sorted(now.keys() & earlier.keys()):
        if loss := now[site].loss_since(earlier[site]):
            return f"at {printable(site)}, {loss}" if site else loss
    return None
