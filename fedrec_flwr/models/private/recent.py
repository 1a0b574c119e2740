"""Under a budget: what sells now, from the rows of the users who were active last.

The window is as short as the noise allows, so it lasts hours on a news site and weeks in a shop.
Its start is a quantile of the users' latest times, which noisy histograms close in on. No exact
date leaves a client.
"""

from __future__ import annotations

import numpy as np

from fedrec_flwr.data.calendar import DAY, DAYS
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Question, Sums
from fedrec_flwr.models.baselines.popularity import bounded_counts
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.storage import Arrays

QUESTIONS = _LATEST_TIMES, _RECENT_COUNTS = "latest-times", "recent-counts"
_BINS, _MOST_HISTOGRAMS = 64, 4  # the bins last 3 years, 16 days, 6 hours and 6 minutes
_HISTOGRAM_SHARE, _COUNTS_SHARE = 0.015, 0.3
MOST_SHARE = _MOST_HISTOGRAMS * _HISTOGRAM_SHARE + _COUNTS_SHARE
# These three are fitted on validation rows, not derived.
_WINDOW_USERS = 480  # times the root of the noise's deviation
_ALL_TIME_LEAD = 3.0  # what the most popular item of all time gets on top, in deviations
_SHARED_WEIGHT = 0.25  # at most, beside a client's own model
_LARGEST_WINDOW = 0.5  # of all users
_LISTED = 20


def ask_current_sales(sums: Sums, counts: np.ndarray, users: float) -> tuple[Arrays, float]:
    """The arrays `current` and `current-weight`, and the share of the budget that they cost.

    `current` has each item's sales now. Where they drown in noise, it has the order of `counts`,
    which are of all time and positive, and the weight for `with_shared` is 0.
    """
    noise = sums.deviation(_COUNTS_SHARE)
    start, spent = window_start(sums, min(_WINDOW_USERS * noise**0.5, _LARGEST_WINDOW * users))
    expects = {"counts": Expected(counts.shape)}
    total = sums.ask(Question(_RECENT_COUNTS, expects, {}, {"start": start}, _COUNTS_SHARE))
    recent = denoised(total["counts"])
    sales = recent + _ALL_TIME_LEAD * noise * counts / counts.max()
    best = np.argsort(sales)[-_LISTED:]
    weight = np.array([_SHARED_WEIGHT * recent[best].sum() / sales[best].sum()], np.float32)
    return {"current": sales.astype(np.float32), "current-weight": weight}, spent + _COUNTS_SHARE


def denoised(counts: np.ndarray) -> np.ndarray:
    """Each count times the chance that it is no mere noise, which is as often far below 0."""
    ascending = np.sort(counts)
    false = (1 + np.searchsorted(ascending, -ascending, "right")) / np.arange(len(counts), 0, -1)
    true = 1 - np.minimum.accumulate(false).clip(max=1)
    return counts.clip(min=0) * true[np.searchsorted(ascending, counts)]


def window_start(sums: Sums, users: float) -> tuple[float, float]:
    """The time since which about so many users have had a row, and the share that it cost."""
    start, width, spent = 0.0, DAYS * DAY, 0.0
    for _ in range(_MOST_HISTOGRAMS):
        width, spent = width / _BINS, spent + _HISTOGRAM_SHARE
        params, expects = {"start": start, "width": width}, {"users": Expected((_BINS + 1,))}
        counts = sums.ask(Question(_LATEST_TIMES, expects, {}, params, _HISTOGRAM_SHARE))["users"]
        since = np.cumsum(counts[::-1])[::-1]
        place = np.flatnonzero(since[:_BINS] >= users).max(initial=0)
        start += float(place) * width
        if counts[place] < users / 4:
            break
    return start, spent


def answer(question: Question, users: Histories, norm: int) -> Arrays:
    """To either question. A user is in one bin at most, or adds a vector of length 1."""
    start, time = question.params["start"], users.time
    rows = users.keep(np.zeros(len(users.item), bool) if time is None else time >= start)
    if question.name == _RECENT_COUNTS:
        return {"counts": bounded_counts(rows, norm)["counts"]}
    latest = np.zeros(len(rows))
    np.maximum.at(latest, rows.user, 0 if rows.time is None else rows.time - start)
    place = (latest[rows.sizes > 0] / question.params["width"]).clip(max=_BINS).astype(int)
    return {"users": np.bincount(place, minlength=_BINS + 1).astype(np.float64)}


def with_shared(own: np.ndarray, shared: np.ndarray, users: Histories, weight: float) -> np.ndarray:
    """A client's own scores plus the shared ones, at the model's `current-weight`.

    Validation cannot choose it: what sells now was counted on the very rows that it would hide.
    """
    ours, theirs = _lead(own, users), _lead(shared, users)
    scale = np.divide(ours, theirs, out=np.ones_like(ours), where=(ours > 0) & (theirs > 0))
    return own + weight * scale * shared


def _lead(scores: np.ndarray, users: Histories) -> np.ndarray:
    """How far each user's list lies above their median item."""
    above, barred = scores - np.median(scores, axis=1, keepdims=True), users.barred
    above[barred.user, barred.item] = 0
    listed = min(_LISTED, scores.shape[1])
    return np.partition(above, -listed)[:, -listed:].clip(min=0).mean(axis=1, keepdims=True)
