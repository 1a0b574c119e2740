"""Orders: what a user or a guest bought at once."""

from __future__ import annotations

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

_TELLING = 3  # items; two guests' orders with so many, and all the same, are one person's


class Orders(NamedTuple):
    """Each order is a history of its own, of liked items. One buyer's orders lie side by side."""

    lines: Histories
    buyer: np.ndarray  # one an order


def users_orders(users: Histories) -> Orders:
    """Rows that were merged and have lost their `events` are in their latest order alone."""
    rows = users.events or users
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
        lines = lines.of_users(np.flatnonzero(kept))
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


def for_training(
    guests: Histories, dataset: Dataset, config: RunConfig, before: float | None
) -> Histories:
    """Without what the test's rows could be told from: later dates, and cold items."""
    if config.split == "cold-items":
        guests = guests.keep(~cold_items(config, dataset.public.catalogue)[guests.item])
    if before is None and config.split == "calendar" and config.split_date:
        before = seconds_of(config.split_date)
    return guests if before is None or guests.time is None else guests.keep(guests.time < before)
