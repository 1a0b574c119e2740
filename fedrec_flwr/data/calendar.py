"""Dates: how the rows spread over the days, and where to cut them. Days count from 1970, in UTC."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.interactions import EARLIEST_DATE, Interactions

DAY = 86_400.0  # seconds
DAYS = 2**16  # until the year 2149
_MOST_ROWS = 3000  # a user with more is a robot or a shared account, and counts once a day
_STRAY_SHARE, _STRAY_VISITS = 0.02, 10  # the most that may lie past the end
_USUAL_DAYS = 28  # that show how busy a day usually is
_QUIET = 0.1  # of the usual visits
_BURST, _BURST_SHARE = 5, 0.01  # times the usual rows a visit; of all rows


def seconds_of(date: str) -> float:
    """The epoch seconds of an ISO date, or date and time; without a zone it is UTC."""
    moment = datetime.fromisoformat(date)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def date_of(seconds: float) -> str:
    """The ISO date of the day."""
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()


def last_day(users: np.ndarray) -> int:
    """The day on which the data ends, from the number of users on each day.

    Pre-orders, mistyped years and stragglers lie past it: they are few, and their days are far
    quieter than those before.
    """
    visits = np.cumsum(users, dtype=float)
    if not (total := visits[-1]):
        return 0
    most_stray = max(_STRAY_SHARE * total, min(_STRAY_VISITS, total / 10))
    earliest = int(visits.searchsorted(total - most_stray))
    usual = users[max(earliest + 1 - _USUAL_DAYS, int(np.argmax(users > 0))) : earliest + 1].mean()
    return earliest + int(np.cumsum(users[earliest:] - _QUIET * usual).argmax())


def ages(time: np.ndarray, end: float) -> np.ndarray:
    """Seconds before the end. A row past it is no recent sale, so it is older than any."""
    return np.where(time < end, end - time, np.inf)


def latest_time(rows: Histories | Interactions) -> float:
    """Of the rows that do not lie past the end; 0 without times."""
    if rows.time is None:
        return 0.0
    return float(rows.time.max(initial=0, where=rows.time < Days.of(rows).end))


@dataclass(frozen=True)
class Days:
    """Each array has a place for every day."""

    users: np.ndarray  # who have a row on that day
    rows: np.ndarray
    returning: np.ndarray  # users with a row before that day, and one on it or later

    @classmethod
    def of(cls, rows: Histories | Interactions) -> Days:
        """Of these rows, repeated ones too. Those of a site without dates lie on no day."""
        if isinstance(rows, Histories) and rows.events is not None:
            rows = rows.events
        owner, time = rows.user, np.zeros(len(rows.item)) if rows.time is None else rows.time
        if not (dated := time >= EARLIEST_DATE).all():
            owner, time = owner[dated], time[dated]
        day = (time / DAY).clip(0, DAYS - 2).astype(np.int64)
        keys = np.sort(owner.astype(np.int64) * DAYS + day)
        user, visit = np.divmod(keys[np.diff(keys, prepend=-1) != 0], DAYS)
        first, last = visit[np.diff(user, prepend=-1) != 0], visit[np.diff(user, append=-1) != 0]
        changes = np.bincount(first + 1, minlength=DAYS) - np.bincount(last + 1, minlength=DAYS)
        if (outsized := np.bincount(owner) > _MOST_ROWS).any():
            day = np.append(day[~outsized[owner]], visit[outsized[user]])
        users, total = (np.bincount(part, minlength=DAYS) for part in (visit, day))
        return cls(users, total, np.cumsum(changes))

    def floored(self, floor: int) -> Days:
        """As a floored sum opens them."""
        shared = self.users >= floor
        returning = np.where(self.returning >= floor, self.returning, 0)
        return Days(self.users * shared, self.rows * shared, returning)

    def before(self, moment: float | None) -> Days:
        """The whole days before a moment, if one is given."""
        kept = (np.arange(DAYS) + 1) * DAY <= (np.inf if moment is None else moment)
        return Days(self.users * kept, self.rows * kept, self.returning * kept)

    @property
    def end(self) -> float:
        """When the `last_day` ends."""
        return (last_day(self.users) + 1) * DAY

    def cut(self, fraction: float) -> float | None:
        """The midnight that best cuts off this part of the rows; `None` if all lie on one day."""
        days = np.flatnonzero(self.users[: last_day(self.users) + 1])
        if len(days) < 2:
            return None
        rows = _without_bursts(self.users[days], self.rows[days])
        from_then_on = np.cumsum(rows[::-1])[::-1] / max(rows.sum(), 1)
        return float(days[1 + np.abs(from_then_on[1:] - fraction).argmin()] * DAY)


def _without_bursts(users: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A day with far more rows a user than the days around it counts as one like them."""
    around = np.pad(rows / users, _USUAL_DAYS // 2, "reflect")
    usual = users * np.median(sliding_window_view(around, _USUAL_DAYS + 1), axis=1)
    return np.where((rows > _BURST * usual) & (rows > _BURST_SHARE * rows.sum()), usual, rows)
