"""Guests' orders under the floor.

One guest may order many times, and at several sites. So all guests together count as one user of a
key, and only at the first client. The others' guests add to its values alone. Where a key
joins two items, a client's guests also add no more than one user can, or a frequent guest's usual
items would be the heaviest clique.
"""

from __future__ import annotations

import numpy as np

from fedrec_flwr.privacy.floor.entries import Entries
from fedrec_flwr.privacy.log.offer import Form

MOST_GUESTS = 2**14  # orders that one client adds to a count in one batch; it bounds the sums


def as_one_user(of_orders: Entries, form: Form) -> Entries:
    """From entries in which each order counts as a user."""
    keys, orders, values = of_orders
    most = np.array(form.units)[:, None] * (1 if form.links else MOST_GUESTS)
    return Entries(keys, orders.clip(max=1), np.minimum(values, most))


def as_no_user(entries: Entries) -> Entries:
    """At every client but the first."""
    return entries._replace(users=np.zeros_like(entries.users))
