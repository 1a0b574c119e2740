"""Orders: what a user or a guest bought at once."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.calendar import seconds_of
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.hashing import salted, scramble
from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.data.interactions import NO_ORDER
from fedrec_flwr.data.partitioned import lowest_liked
from fedrec_flwr.data.splits import cold_items

LARGEST = 128  # items; a larger order says little about any of them
_TELLING = 3  # items; two guests' orders with so many, and all the same, are one person's


class Orders(NamedTuple):
    """Each order is a history of its own, of liked items. One buyer's orders lie side by side."""

    lines: Histories
    buyer: np.ndarray  # one an order


def users_orders(users: Histories) -> Orders:
    """Without what a user has come to dislike, or has returned."""
    rows = users.events or users
    if users.events and users.disliked.any():
        rows = rows.without(users.keep(users.disliked))
    order = np.full(len(rows.item), NO_ORDER) if rows.order is None else rows.order
    at = np.flatnonzero((order != NO_ORDER) & ~rows.disliked)
    at = at[np.lexsort((rows.item[at], order[at], rows.user[at]))]
    user, order, item = rows.user[at], order[at], rows.item[at]
    begins = np.ones(len(at), bool)
    begins[1:] = (user[1:] != user[:-1]) | (order[1:] != order[:-1])
    distinct = begins | (np.diff(item, prepend=-1) != 0)
    lines = Histories(
        salted(order[begins], 0, "order"),  # a user may have the same id
        np.zeros((int(begins.sum()), 0), np.float32),
        np.append(np.flatnonzero(begins[distinct]), distinct.sum()).astype(np.int32),
        item[distinct],
        None,
        rows.items,
        time=None if rows.time is None else rows.time[at[distinct]],
    )
    return Orders(lines, user[begins])


def guests_orders(guests: Histories) -> Orders:
    """Each has a buyer of its own. A standing order would stand out, so only its first counts."""
    lines = users_orders(guests).lines
    if len(firsts := lines.starts[:-1]):
        content = np.add.reduceat(scramble(lines.item.astype(np.uint64) + np.uint64(1)), firsts)
        by_age = np.arange(len(lines))
        if lines.time is not None:
            by_age = np.argsort(lines.time[firsts], kind="stable")
        kept = lines.sizes < _TELLING
        kept[by_age[np.unique(content[by_age], return_index=True)[1]]] = True
        lines = lines.of_users(np.flatnonzero(kept & (lines.sizes <= LARGEST)))
    return Orders(lines, np.arange(len(lines)))


def all_lines(users: Histories, guests: Histories | None) -> Histories | None:
    """Of both kinds of order, if the data has any."""
    if users.order is None:
        return None
    of_guests = [] if guests is None else [guests_orders(guests).lines]
    return Histories.joined([users_orders(users).lines, *of_guests])


def guests_of(dataset: Dataset, config: RunConfig) -> Histories | None:
    """All their rows, as one history."""
    if (rows := dataset.guests) is None:
        return None
    return Histories(
        np.zeros(1, np.uint64),
        np.zeros((1, 0), np.float32),
        starts_of(np.array([len(rows)])),
        rows.item,
        rows.rating,
        len(dataset.public.catalogue),
        lowest_liked(dataset, config),
        rows.time if dataset.interactions.dated and config.use_time else None,
        rows.strength,
        order=rows.order,
    )


def guest_stages(
    dataset: Dataset, config: RunConfig, validation_date: float | None
) -> list[Callable[[], Histories]]:
    """Their rows at each batch of a first run, if there are any."""
    if (guests := guests_of(dataset, config)) is None:
        return []

    def before(date: float | None) -> Histories:
        """Also without what would give the test away: its dates, and its cold items."""
        rows = guests
        if config.split == "cold-items":
            rows = rows.keep(~cold_items(config, dataset.public.catalogue)[rows.item])
        if date is None and config.split == "calendar" and config.split_date:
            date = seconds_of(config.split_date)
        return rows if date is None or rows.time is None else rows.keep(rows.time < date)

    return [partial(before, validation_date), partial(before, None), lambda: guests]
