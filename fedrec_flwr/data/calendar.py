"""Dates: how the rows spread over the days, and where to cut them. Days count from 1970, in UTC."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.interactions import Interactions

DAY = 86_400.0  # seconds
DAYS = 2**16  # until the year 2149


def seconds_of(date: str) -> float:
    """The epoch seconds of an ISO date, or date and time; without a zone it is UTC."""
    moment = datetime.fromisoformat(date)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def date_of(seconds: float) -> str:
    """The ISO date of the day."""
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()


@dataclass(frozen=True)
class Days:
    """Each array has a place for every day."""

    users: np.ndarray  # who have a row on that day
    rows: np.ndarray
    returning: np.ndarray  # users with a row before that day, and one on it or later

    @classmethod
    def of(cls, rows: Histories | Interactions) -> Days:
        """Of these rows, repeated ones too."""
        if isinstance(rows, Histories) and rows.events is not None:
            rows = rows.events
        time = np.zeros(len(rows.item)) if rows.time is None else rows.time
        day = (time / DAY).clip(0, DAYS - 2).astype(np.int64)
        keys = np.sort(rows.user.astype(np.int64) * DAYS + day)
        user, visit = np.divmod(keys[np.diff(keys, prepend=-1) != 0], DAYS)
        first, last = visit[np.diff(user, prepend=-1) != 0], visit[np.diff(user, append=-1) != 0]
        changes = np.bincount(first + 1, minlength=DAYS) - np.bincount(last + 1, minlength=DAYS)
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
        """When the last day with rows ends."""
        return float((np.flatnonzero(self.rows).max(initial=0) + 1) * DAY)

    def cut(self, fraction: float) -> float | None:
        """The midnight that best cuts off this part of the rows; `None` if all lie on one day."""
        days = np.flatnonzero(self.rows)
        if len(days) < 2:
            return None
        from_then_on = np.cumsum(self.rows[days][::-1])[::-1] / self.rows.sum()
        return float(days[1 + np.abs(from_then_on[1:] - fraction).argmin()] * DAY)
