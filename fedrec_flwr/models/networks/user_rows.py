"""Finding users' rows in the tables that their client keeps."""

from __future__ import annotations

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.storage import Arrays


def find(keys: np.ndarray, private: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """The places in `private` of the keys that it has, and a mask of those keys."""
    held = private.get("keys", keys[:0])
    if np.array_equal(keys, held):
        return np.arange(len(keys)), np.ones(len(keys), bool)
    found, order = np.isin(keys, held), np.argsort(held)
    return order[np.searchsorted(held, keys[found], sorter=order)], found


def recall(table: np.ndarray, name: str, keys: np.ndarray, private: Arrays) -> np.ndarray:
    """`table`, in which the users that `private` has get their rows from it."""
    places, found = find(keys, private)
    if len(places):
        table[found] = private[name][places]
    return table


def find_fair(users: Histories, private: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """`find`, but for users with fewer rows than `sizes`: theirs would give the rest away."""
    places, known = find(users.keys, private)
    if len(places):
        fair = users.sizes[known] >= private["sizes"][places]
        known[np.flatnonzero(known)[~fair]] = False
        places = places[fair]
    return places, known
