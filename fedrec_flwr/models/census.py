"""What every run without a budget counts first: days, users, rows and each item's users.

All of it is a floored sum. An item's total is never opened beside its parts: the periods are
disjoint, the validation rows are floored alone, and the server adds what opens.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.calendar import DAY, DAYS, Days, ages, seconds_of
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.splits import LATEST_FRACTION, Validation
from fedrec_flwr.models.base import Census, Question
from fedrec_flwr.privacy.floor.entries import Entries, Opened, Table

Open = Callable[[Question], dict[str, Opened]]
TREND_DAYS = (7, 30, 120)
# Of the rows, in one window. The period before it must keep most, or few items would open.
_LARGEST_WINDOW = 0.4
_FEWEST_VISITS = 100  # on the days that open, to tell how the rows spread


def ask_days(ask: Open, users: int, rows: int) -> Days:
    """How the training rows spread over the days, given bounds on the users and the rows."""
    tables = {"active": Table(DAYS, (users, rows)), "returning": Table(DAYS, (users,))}
    opened = ask(Question("days", {}, tables=tables))
    return Days(*opened["active"].spread(DAYS), *opened["returning"].spread(DAYS))


def plan_validation(config: RunConfig, users: int, days: Days | None) -> Validation:
    """Hide what the goal would. For a date, `ask_counts` then says how many users to score."""
    date = None
    if config.goal == "calendar" and (days := _training_days(config, days)):
        date = days.cut(LATEST_FRACTION)
    return Validation.among(users, config.goal, date)


def ask_counts(
    ask: Open,
    config: RunConfig,
    validation: Validation,
    days: Days | None,
    limits: Sequence[int],
) -> tuple[Census, Validation]:
    """`limits` are the most users, rows and items. The clients hide rows by `validation`."""
    users, rows, items = limits
    days = _training_days(config, days)
    end = days.end if days else None
    ends = [validation.date or end, end]  # of the rows to learn from, and of the validation rows
    windows = _windows(days.before(ends[0])) if days else []
    periods = len(windows) + 1
    entries = min(rows, config.clients * items * periods)
    tables = {
        "totals": Table(2, (users, rows, rows * items + 1)),
        "fit": Table(periods * items, (users,), entries),
        "later": Table(periods * items, (users, users), entries),
    }
    opened = ask(Question("counts", {}, params={"ends": ends, "windows": windows}, tables=tables))
    (active, scored), (kept, _), pairs = opened["totals"].spread(2).tolist()
    (fit,), (later, new) = (opened[name].spread(periods, items) for name in ("fit", "later"))
    counts = fit.sum(axis=0, dtype=np.float32)
    census = Census(active, max(kept, 1), counts, counts + new.sum(0, np.float32), tuple(pairs))
    if end is not None:
        start = validation.date or -np.inf
        recent = _overlap(windows, ends[0], end) @ fit + _overlap(windows, end, end, start) @ later
        trend = _all_windows(np.cumsum(fit[:-1], axis=0), counts)
        whole_trend = _all_windows(recent, census.whole_counts)
        census = replace(census, trend=trend, whole_trend=whole_trend, ends=ends)
    if validation.date is not None:
        validation = Validation.among(scored, config.goal, validation.date)
    return census, validation


def entries(question: Question, data: ClientData) -> dict[str, Entries]:
    """Some users' part of `ask_days` or `ask_counts`."""
    if question.name == "days":
        days = Days.of(data.real)
        by_day = Entries.of_counts(days.users, days.users, days.rows)
        return {"active": by_day, "returning": Entries.of_counts(days.returning)}
    fit, whole, added = data.fit.liked, data.whole.liked, data.added
    later = added
    if data.hiding.date is not None:
        later = whole.keep(np.asarray(whole.time) >= data.hiding.date)
    (fit_end, end), windows = question.params["ends"], question.params["windows"]
    active = np.array([np.count_nonzero(data.real.sizes), np.count_nonzero(later.sizes)])
    sizes, more = fit.sizes.astype(np.int64), added.sizes.astype(np.int64)
    pairs = np.array([sizes @ (sizes + 1) // 2, more @ (sizes + (more + 1) // 2)])
    recent = _by_period(later, end, windows)
    return {
        "totals": Entries.of_counts(active, active, np.array([len(data.whole.item), 0]), pairs),
        "fit": Entries.of_counts(_by_period(fit, fit_end, windows)),
        "later": Entries.of_counts(
            recent, recent, np.minimum(_by_period(added, end, windows), recent)
        ),
    }


def _training_days(config: RunConfig, days: Days | None) -> Days | None:
    days = days and days.before(seconds_of(config.split_date) if config.split_date else None)
    return days if days and days.users.sum() >= _FEWEST_VISITS else None


def _windows(days: Days) -> list[float]:
    """In seconds: those of `TREND_DAYS` that hold a minor part of the rows."""
    rows = days.rows[: int(days.end // DAY)]
    return [n * DAY for n in TREND_DAYS if rows[-n:].sum() <= _LARGEST_WINDOW * rows.sum()]


def _all_windows(counted: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The total stands in for a window that holds much of the data."""
    return np.array([*counted, *[totals] * (len(TREND_DAYS) - len(counted))], np.float32)


def _by_period(rows: Histories, end: float | None, windows: list[float]) -> np.ndarray:
    """Periods x items, the latest period first."""
    period = np.searchsorted(windows, ages(rows.time, end)) if end and rows.time is not None else 0
    return np.bincount(period * rows.items + rows.item, minlength=(len(windows) + 1) * rows.items)


def _overlap(
    windows: list[float], periods_end: float | None, windows_end: float, start: float = -np.inf
) -> np.ndarray:
    """Windows x periods: the part of each period, cut off at `start`, that a window holds."""
    assert periods_end is not None
    edges = np.maximum(periods_end - np.array([0, *windows, np.inf]), start)
    newest, oldest = edges[:-1], edges[1:]
    inside = (newest - np.maximum(oldest, windows_end - np.array(windows)[:, None])).clip(min=0)
    return inside / np.maximum(newest - oldest, 1)
