"""What every run without a budget counts first: days, users, rows and each item's users.

All of it is a floored sum in the log. An item's total is never opened beside its parts: the
periods are disjoint, new likes, repeats and returns are floored apart, and the server adds what
opens.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.calendar import DAY, DAYS, Days, seconds_of
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.data.splits import LATEST_FRACTION, Validation
from fedrec_flwr.models import census_tables, trends
from fedrec_flwr.models.base import Census, Model, Question
from fedrec_flwr.models.batches import LoggedSums, Wanted
from fedrec_flwr.privacy.floor.entries import Opened, Table
from fedrec_flwr.privacy.log.batch import FIT_BATCH, TEST_BATCH, VALIDATION_BATCH, Batch
from fedrec_flwr.privacy.log.guests import MOST_GUESTS
from fedrec_flwr.privacy.log.offer import Form

_FEWEST_VISITS = 100  # on the days that open, to tell how the rows spread
_BEGUN_HOUR = 0.25  # of the sales of the hour before; with fewer, an hour says too little alone
_RECENT_ROWS = 0.25  # of all
_COUNTS = Question("counts", {})


def plan_validation(model: Model, users: int, rows: int, days: Days | None) -> Validation:
    """Hide what the goal would. For a date, the census then says how many users to score."""
    config, date = model.config, None
    if config.goal == "calendar" and (days := _training_days(config, days)):
        date = days.cut(LATEST_FRACTION)
    validation = Validation.among(users, config.goal, date)
    if model.learns_from_validation and config.goal != "random":
        return validation.for_training(users, rows)
    return validation if config.rounds else validation.for_blend(users, rows)


class _Items(NamedTuple):
    counts: np.ndarray  # each item's users
    kept: np.ndarray  # the share of them who have not returned it
    end: float | None
    trend: np.ndarray | None = None
    week_share: float = 0.0


@dataclass(frozen=True)
class Counting:
    """The server's side. No more than `users` users have no more than `rows` rows."""

    sums: LoggedSums
    catalogue: Catalogue
    clients: int
    users: int
    rows: int
    with_trend: bool = True  # where there are dates
    orders: bool = False  # whether a client has any. Its guests then add to the counts.

    def days(self, number: int = FIT_BATCH, all_rows: bool = False) -> Days:
        """How the rows of a batch spread over the days, or those that a split is made from."""
        tables = {"days": Table(DAYS, (self.users, self.rows))}
        question = Question("days", {}, params={"all-rows": all_rows})
        self._release(question, [Wanted(number, Batch(number, number), tables)])
        return self._days(number)

    def with_returning(self, days: Days, moment: float) -> Days:
        """With the users who have rows on both sides of one midnight.

        The difference between two midnights could be a single user.
        """
        question = Question("returning", {}, params={"day": (day := int(moment // DAY))})
        tables = {"returning": Table(1, (self.users,))}
        self._release(question, [Wanted(FIT_BATCH, Batch(FIT_BATCH, FIT_BATCH), tables)])
        ((_, opened),) = self._each("returning")
        return replace(days, returning=(np.arange(DAYS) == day) * opened.spread(1).item())

    def first(
        self, config: RunConfig, validation: Validation, days: Days | None
    ) -> tuple[Census, Validation]:
        """Count a first run's training rows. The clients hide rows by `validation`."""
        fit, later = (Batch(number, number) for number in (FIT_BATCH, VALIDATION_BATCH))
        windows: list[float] = []
        if days := _training_days(config, days):
            end = validation.date or days.end
            windows = trends.opened_windows(days.before(end))
            data_end = _end_of(days, windows)
            end = validation.date or data_end
            fit = replace(fit, end=end, windows=sorted(trends.period_ages(windows)))
            later = _dated(later, end, data_end, windows)
            first_day = float(np.flatnonzero(days.rows)[0] * DAY)
            self.sums.log.pin("dates", {"start": first_day, "first-end": data_end})
        self._count([fit, later])
        if validation.date is not None:
            validation = Validation.among(self._new(later.number)[0], config.goal, validation.date)
        return self.census(VALIDATION_BATCH, VALIDATION_BATCH, windows), validation

    def add(self, batch: Batch) -> None:
        """Count the rows that a later batch brings."""
        if (previous := self._end_before(batch.number)) is not None:
            days = self.days(batch.number)
            earlier = self._days_before(batch.number)
            both = Days(earlier.users + days.users, earlier.rows + days.rows, days.returning)
            windows = trends.opened_windows(both)
            batch = _dated(batch, previous, max(_end_of(both, windows), previous), windows)
        self._count([batch])

    def again(self, config: RunConfig, last: int) -> tuple[Census, Validation]:
        """For training on a log: its latest batches, up to `last`, are the validation rows."""
        numbers = self.sums.log.holding("totals", last=last)
        users, rows = np.array([self._new(number) for number in numbers]).T
        from_then_on = np.cumsum(rows[::-1])[::-1] / max(rows.sum(), 1)
        misses = np.where(from_then_on > 0, abs(from_then_on - LATEST_FRACTION), 1)[1:]
        place = 1 + int(misses.argmin()) if len(misses) else 1
        cut, scored = [*numbers, last + 1][place], min(int(users[place:].sum()), self.users)
        end = self._end_before(cut)
        windows = trends.opened_windows(self._days_before(last + 1).before(end)) if end else []
        # Under another goal, a first run's later batches hold each user's last rows, of any date.
        by_date = cut > TEST_BATCH or self.sums.log.notes["goal"] == "calendar"
        if config.goal == "calendar" and by_date and end not in (None, self._end_before(last + 1)):
            validation = Validation.among(scored, config.goal, date=end)
        else:
            validation = Validation.among(scored, config.goal, batch=cut)
        return self.census(cut, last, windows), validation

    def rows_after(self, number: int) -> float:
        """The share of the log's rows that later batches have brought."""
        rows = {n: self._new(n)[1] for n in self.sums.log.holding("totals")}
        return sum(count for n, count in rows.items() if n > number) / max(sum(rows.values()), 1)

    def census(
        self, cut: int, last: int, windows: Sequence[float], since: int | None = None
    ) -> Census:
        """Of the batches before `cut`, and of all up to `last`, which offers from `since` on."""
        since = cut if since is None else since
        totals = {n: o.spread(2)[:, 0].tolist() for n, o in self._each("totals", last)}
        oldest, latest = min(totals), max(totals)
        # The log also holds the users of a site that was away for the latest batch.
        users, rows = (max(of_batch[place] for of_batch in totals.values()) for place in (0, 1))
        before = totals[max(number for number in totals if number < cut or number == oldest)][2]
        later = totals[latest][2] - (before if since == cut else 0)
        fit, whole = (self._items(number, windows) for number in (cut - 1, last))
        pace = trends.WEEK
        if fit.trend is not None:
            pace = trends.best_pace(fit.trend, fit.counts, (whole.counts - fit.counts).clip(min=0))
        return Census(
            users,
            max(rows, 1),
            fit.counts,
            whole.counts,
            (before, max(later, 0)),
            fit.trend,
            whole.trend,
            (fit.end, whole.end),
            ranges=((oldest, cut - 1, oldest), (cut, last, since)),
            kept=None if (whole.kept == 1).all() else np.array([fit.kept, whole.kept]),
            windows=windows,
            pace=pace,
            week_shares=(fit.week_share, whole.week_share),
            first_recent=None if whole.trend is None else self._first_recent(last),
            orders=self.orders,
        )

    def _first_recent(self, last: int) -> int:
        """A log's first batch spans all earlier times, so it is never recent."""
        oldest, *later = self.sums.log.holding("totals", last=last)
        rows = np.cumsum([self._new(number)[1] for number in (*later[::-1], oldest)])
        recent = max(int(np.count_nonzero(rows[:-1] <= _RECENT_ROWS * rows[-1])), 1)
        return later[-recent] if later else last + 1

    def _items(self, last: int, windows: Sequence[float]) -> _Items:
        """Up to a batch."""
        log, items, end = self.sums.log, len(self.catalogue), self._end_before(last + 1)
        sums = {name: np.zeros(items) for name in ("counts", "repeats", "returns")}
        recent, now = np.zeros((len(windows), items)), end
        if end is not None and trends.HOUR in windows:
            now, end = self._last_hours(last)
        for name, total in sums.items():
            for number, (keys, (values,)) in self._each(name, last):
                period, item = np.divmod(keys.astype(np.int64), items)
                np.add.at(total, item, log.weight(number) * values)
                if now is not None and name != "returns":
                    start = log.notes["pinned"]["dates"]["start"]
                    shares = _overlap(log.batch(number), start, windows, now)
                    for row, share in zip(recent, shares, strict=True):
                        np.add.at(row, item, share[period] * values)
        left = sums["counts"] - sums["returns"]
        left[left < 2 * np.sqrt(sums["returns"])] = 0  # it may be all noise
        kept = np.divide(left, sums["counts"], out=np.ones(items), where=sums["counts"] > 0)
        counted = _Items(left.astype(np.float32), kept.astype(np.float32), end)
        if end is None or not self.with_trend:
            return counted
        # The total stands in for a window that holds much of the data.
        rows = dict(zip(windows, recent * kept, strict=True))
        trend = np.array([rows.get(window, left) for window in trends.trend_windows(windows)], "f")
        share = trends.week_share(self._days_before(last + 1), end) * (trends.MONTH in windows)
        return counted._replace(trend=trend, week_share=share)

    def _last_hours(self, last: int) -> tuple[float, float]:
        """When the last hour with its usual sales ends, and when the last with any does."""
        number, (keys, (values,)) = self._each("counts", last)[-1]
        batch = self.sums.log.batch(number)
        assert batch.end is not None
        sales = np.bincount(keys // len(self.catalogue), values, batch.periods + 1)
        latest, ages = int(np.argmax(sales > 0)), [0, *batch.windows, 0]
        begun = sales[latest] < _BEGUN_HOUR * sales[latest + 1]
        return batch.end - min(ages[latest + begun], DAY), batch.end - min(ages[latest], DAY)

    def _count(self, batches: Sequence[Batch]) -> None:
        users, rows, items = self.users, self.rows, len(self.catalogue)
        wanted, guests = [], self.orders * self.clients * MOST_GUESTS
        for batch in batches:
            keys = batch.periods * items
            by_period = Table(keys, (users + guests,), min(rows, self.clients * keys))
            tables = {"totals": Table(2, (users, rows, rows * items + 1)), "counts": by_period}
            if batch.number != FIT_BATCH:
                tables["returns"] = Table(items, (users,), min(rows, self.clients * items))
                tables |= {} if batch.end is None else {"repeats": by_period}
            wanted.append(Wanted(batch.number, batch, tables))
        self._release(replace(_COUNTS, params={"guests": True}) if guests else _COUNTS, wanted)

    def _release(self, question: Question, wanted: Sequence[Wanted]) -> None:
        self.sums.release(question, census_tables.forms(question, self.catalogue), wanted)

    def _each(self, table: str, last: float = np.inf) -> list[tuple[int, Opened]]:
        return list(self.sums.log.each(table, self._forms[table].space, last=last))

    @cached_property
    def _forms(self) -> dict[str, Form]:
        return census_tables.forms(_COUNTS, self.catalogue)

    def _new(self, number: int) -> tuple[int, int]:
        """The users with a new like or a repeat in a batch, and the rows that it brought."""
        ((_, totals),) = self.sums.log.each("totals", self._forms["totals"].space, number, number)
        users, rows, _ = totals.spread(2)[:, 1].tolist()
        return users, rows

    def _days(self, number: int) -> Days:
        space = self._forms["days"].space
        opened = [table for _, table in self.sums.log.each("days", space, number, number)]
        users, rows = Opened.joined(opened, 2).spread(DAYS)
        return Days(users, rows, np.zeros(DAYS, np.int64))

    def _days_before(self, number: int) -> Days:
        """Of the earlier batches. The first may have counted the test rows, to find the cut."""
        log, total = self.sums.log, np.zeros((3, DAYS), np.int64)
        for earlier in log.holding("days", last=number - 1):
            until = log.notes["pinned"]["dates"]["first-end"] if earlier == FIT_BATCH else None
            total += list(vars(self._days(earlier).before(until)).values())
        return Days(*total)

    def _end_before(self, number: int) -> float | None:
        earlier = self.sums.log.holding("counts", last=number - 1)
        return self.sums.log.batch(earlier[-1]).end if earlier else None


def _training_days(config: RunConfig, days: Days | None) -> Days | None:
    days = days and days.before(seconds_of(config.split_date) if config.split_date else None)
    return days if days and days.users.sum() >= _FEWEST_VISITS else None


def _end_of(days: Days, windows: Sequence[float]) -> float:
    """Where hours count, so does a day that has only just begun."""
    begun = trends.HOUR in windows and days.users[int(days.end // DAY) :][:1].any()
    return days.end + DAY * bool(begun)


def _dated(batch: Batch, start: float, end: float, windows: Sequence[float]) -> Batch:
    """A period begins at `start`, so that rows which have waited do not pass for new ones."""
    ages = trends.period_ages(trends.trend_windows(windows)) | {end - start}
    return replace(batch, end=end, windows=sorted(ages - {0}))


def _overlap(batch: Batch, start: float, windows: Sequence[float], end: float) -> np.ndarray:
    """Windows x periods: the part of each period, cut off at `start`, that a window holds."""
    edges = np.maximum((batch.end or start) - np.array([0, *batch.windows, np.inf]), start)
    newest, oldest = edges[:-1], edges[1:]
    inside = (newest - np.maximum(oldest, end - np.array(windows)[:, None])).clip(min=0)
    return inside / np.maximum(newest - oldest, 1)
