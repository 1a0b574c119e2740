"""Guests' orders under the floor.

One guest may order many times, and at several sites. So all guests together count as one user of a
key, and only at the first client. The others' guests add to its values alone.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fedrec_flwr.privacy.floor.entries import Entries

MOST_GUESTS = 2**14  # orders that one client adds to a key in one batch; it bounds the sums


def as_one_user(of_orders: Entries, units: Sequence[int]) -> Entries:
    """`units` are the most that one order adds to each value."""
    keys, orders, values = of_orders
    most = MOST_GUESTS * np.array(units)[:, None]
    return Entries(keys, orders.clip(max=1), np.minimum(values, most))


def as_no_user(entries: Entries) -> Entries:
    """At every client but the first."""
    return entries._replace(users=np.zeros_like(entries.users))
