"""The tables of the census, and a client's entries for them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from fedrec_flwr.data.calendar import DAYS, Days
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.models.base import Question
from fedrec_flwr.privacy.floor.entries import Entries
from fedrec_flwr.privacy.log.keys import KeySpace
from fedrec_flwr.privacy.log.offer import Form, Moves, Offer


def forms(question: Question, catalogue: Catalogue) -> dict[str, Form]:
    """Of all its questions."""
    items = KeySpace.grid(catalogue.names)
    returning = partial(_returning, question.params.get("day", 0))
    of_guests = _counts_of_guests if question.params.get("guests") else None
    return {
        "days": Form(_days, _numbered(DAYS), (1, 1), waits=False),
        "returning": Form(returning, _numbered(1), None, waits=False),
        "totals": Form(_totals, _numbered(2), None, waits=False),
        "counts": Form(_counts, items, (1,), links=False, of_guests=of_guests),
        "repeats": Form(_repeats, items, (1,), waits=False, links=False),
        "returns": Form.by_arrival(_returns, items, (1,)),
    }


def _numbered(keys: int) -> KeySpace:
    return KeySpace.grid(np.arange(keys, dtype=np.uint64))


def _days(offer: Offer, _: Moves) -> Entries:
    """Each day's users and rows."""
    rows = offer.rows
    if offer.marks is not None:
        rows = rows.keep(offer.marks.changed_in(offer.batch.number))
    days = Days.of(rows)
    return Entries.of_counts(days.users, days.users, days.rows)


def _returning(day: int, offer: Offer, _: Moves) -> Entries:
    """The users with a row before a day, and one on it or later."""
    return Entries.of_counts(Days.of(offer.rows).returning[[day]])


def _totals(offer: Offer, _: Moves) -> Entries:
    """Users, rows and pairs of likes: of all rows, and then of those that this batch brings."""
    rows, number = offer.rows, offer.batch.number
    brought = np.ones(len(rows.item), bool)
    if offer.marks is not None:
        brought = offer.marks.changed_in(number)
    active = np.count_nonzero(rows.per_user(brought & ~rows.disliked))
    users, sizes = np.array([np.count_nonzero(rows.sizes), active]), rows.liked.sizes.astype(int)
    pairs = np.array([sizes @ (sizes + 1) // 2, 0])
    return Entries.of_counts(users, users, np.array([len(rows.item), brought.sum()]), pairs)


def _counts(offer: Offer, moves: Moves) -> Entries:
    """Each item's new users, by the period in which they came to like it."""
    liked, batch = offer.rows.liked, offer.batch
    if offer.marks is None:
        return _by_period(offer, liked.item, liked.time)
    offered = (batch.since <= offer.liked_in) & (offer.liked_in <= batch.number)
    item, time = liked.item[offered], offer.marks.liked_at[~offer.rows.disliked][offered]
    waiting = moves.waiting_rows(item, time, offer.liked_in[offered])
    return _by_period(offer, item[waiting], time[waiting])


def _counts_of_guests(orders: Offer, moves: Moves) -> Entries:
    """Each order is a new user's. None waits: it may be an erased user's, and counted already."""
    return _counts(replace(orders, batch=replace(orders.batch, since=orders.batch.number)), moves)


def _repeats(offer: Offer, _: Moves) -> Entries:
    """The users who had an item again."""
    rows, marks, number = offer.rows, offer.marks, offer.batch.number
    if marks is None:
        return _by_period(offer, rows.item[:0], None)
    again = (marks.repeated == number) & (marks.liked < number) & ~rows.disliked
    return _by_period(offer, rows.item[again], marks.latest[again])


def _returns(offer: Offer, number: int) -> Entries:
    """The users whose like of an earlier batch has been taken back."""
    item, marks = offer.rows.item, offer.marks
    return _counted(item[:0] if marks is None else item[marks.returned == number])


def _by_period(offer: Offer, item: np.ndarray, time: np.ndarray | None) -> Entries:
    """Rows without dates are no recent sales."""
    period = offer.batch.periods - 1 if time is None else offer.batch.period_of(time)
    return _counted(period * offer.rows.items + item)


def _counted(keys: np.ndarray) -> Entries:
    keys, users = np.unique(keys, return_counts=True)
    return Entries(keys, users, users[None])
