"""What users with an attribute value tend to like, for those who have no rows yet.

An item's total less its users with each common value would be the history of whoever lacks them
all. So each value counts a secret half of its holders' rows, and no total matches its parts.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from fedrec_flwr.data.hashing import salted, scramble
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.privacy.coarse import coarse
from fedrec_flwr.privacy.floor.entries import Entries, Opened, Table

_SHRINKAGE = 100.0  # users


def tables(values: int, items: int, users: int, rows: int) -> dict[str, Table]:
    """Each value's users and counted rows, and its users of each item."""
    return {
        "values": Table(values, (users, rows)),
        "value-items": Table(values * items, (users,), rows * values // 2),
    }


def entries(users: Histories, seed: int) -> dict[str, Entries]:
    """Of one batch's new rows, narrowed to the graph's items."""
    # The half follows from the whole history, so only someone who has it all can tell which.
    of_rows = scramble(users.item.astype(np.uint64) + users.keys[users.user])
    sums = np.cumsum(np.append(np.uint64(0), of_rows))[users.starts]
    secret = salted(np.diff(sums), seed, "attributes")
    holds = (users.features > 0) & (users.sizes > 0)[:, None]
    counts = np.zeros((holds.shape[1], users.items), np.int64)
    for value in range(holds.shape[1]):
        owners = np.flatnonzero(holds[:, value])
        rows = users.of_users(owners)
        coins = scramble(
            scramble(secret[owners] + np.uint64(value))[rows.user] + rows.item.astype(np.uint64)
        )
        counts[value] = np.bincount(rows.item[coins < np.uint64(2**63)], minlength=users.items)
    holders = holds.sum(axis=0)
    return {
        "values": Entries.of_counts(holders, holders, counts.sum(axis=1)),
        "value-items": Entries.of_counts(counts),
    }


def tastes(ranges: Sequence[Mapping[str, Opened]], values: int, counts: np.ndarray) -> np.ndarray:
    """(1 + values) x items: everyone's share of each item, then how each value's differs."""
    everyone = counts / max(counts.sum(), 1)
    if not values:
        return everyone[None]
    holders, rows = coarse(np.sum([opened["values"].spread(values) for opened in ranges], 0))
    cells = [opened["value-items"].spread(values, len(counts))[0] for opened in ranges]
    seen = coarse(np.sum(cells, 0))
    # A closed cell has few users, but perhaps some.
    seen = np.where(seen > 0, seen, np.minimum(rows[:, None] * everyone, 1))
    shares = seen / np.maximum(seen.sum(axis=1, keepdims=True), 1e-9)
    trust = holders / (holders + _SHRINKAGE)
    return np.vstack([everyone, trust[:, None] * (shares - everyone)]).astype(np.float32)
