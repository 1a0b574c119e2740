"""What sells now: the windows in which items' users are counted, and the pace of the data.

A trend is an array of windows x items. Its rows are the last of `WINDOWS`, since only busy data
has the shortest.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fedrec_flwr.data.calendar import DAY, Days

HOUR, WEEK, MONTH = DAY / 24, 7 * DAY, 30 * DAY
WINDOWS = {
    "hour": HOUR,
    "five-hours": 5 * HOUR,
    "day": DAY,
    "week": WEEK,
    "month": MONTH,
    "season": 120 * DAY,
}
_BUSY_DAY = 5000  # rows. With fewer, the floor would close most items of an hour.
_USUAL_DAYS = 7
# Of the rows, in one window. The period before it must keep most, or few items would open.
_LARGEST_WINDOW = 0.4
_LISTED = 20
_TIE = 0.9  # of the later users that the best pace finds


def opened_windows(days: Days) -> list[float]:
    """In seconds: those that hold enough rows to pass the floor, and a minor part of all."""
    rows = days.rows[: int(days.end // DAY)]
    usual = float(np.median(rows[rows > 0][-_USUAL_DAYS:])) if rows.any() else 0.0
    windows = []
    for window in WINDOWS.values():
        held = usual * window / DAY if window < WEEK else rows[-int(window // DAY) :].sum()
        if (window >= WEEK or usual >= _BUSY_DAY) and held <= _LARGEST_WINDOW * rows.sum():
            windows.append(window)
    return windows


def trend_windows(opened: Sequence[float]) -> list[float]:
    """Those of a trend's rows. An item's total stands in for the long ones that are not opened."""
    return [window for window in WINDOWS.values() if window >= min([WEEK, *opened])]


def period_ages(windows: Sequence[float]) -> set[float]:
    """Where one period gives way to the next. Busy data may end in any hour of its last day."""
    hours = range(1, 30) if HOUR in windows else ()
    return {*windows, *(number * HOUR for number in hours)}


def windows_of(trend: np.ndarray) -> dict[str, float]:
    """The name and the length of each row's window."""
    return dict(list(WINDOWS.items())[-len(trend) :])


def trending(trend: np.ndarray, counts: np.ndarray, pace: float = WEEK) -> np.ndarray:
    """Users a month, at the rates of the window `pace` and the next; older sales break ties."""
    lengths = np.array([*windows_of(trend).values()], np.float32)
    used = np.flatnonzero(lengths >= pace)[:2]
    season = trend[-1] * np.float32(MONTH / lengths[-1])
    rates = (trend[used] * (np.float32(MONTH) / lengths[used, None])).sum(axis=0)
    return rates + season / (1 + season) / 2 + counts / (1 + counts) / 8


def best_pace(trend: np.ndarray, counts: np.ndarray, later_counts: np.ndarray) -> float:
    """The window whose list of trending items finds most of the later users.

    The week wins a tie, and then the shortest, which follows a change soonest.
    """
    discount = 1 / np.log2(np.arange(_LISTED) + 2)

    def found(pace: float) -> float:
        listed = np.argsort(-trending(trend, counts, pace), kind="stable")[:_LISTED]
        return float(later_counts[listed] @ discount[: len(listed)])

    paces = {pace: found(pace) for pace in windows_of(trend).values()}
    tied = [pace for pace, users in paces.items() if users >= _TIE * max(paces.values())]
    return WEEK if WEEK in tied else min(tied)


def week_share(days: Days, end: float) -> float:
    """The shop's trading days in the last week, for each of those in the rest of the month."""
    trading = days.users[: int(np.ceil(end / DAY))][-30:] > 0
    return float(trading[-7:].sum() / max(trading[:-7].sum(), 7))
