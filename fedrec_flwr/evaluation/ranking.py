"""The best items of each user, a block of users at a time."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from fedrec_flwr.data.histories import Histories

_BLOCK_CELLS = 2**20
_FEWEST_USERS = 256  # in a block, or the product with a large catalogue is bound by memory
_MOST_CELLS = 7_500_000  # an array of 32 MiB or more gets fresh pages each time, which is slow
_LOWEST = np.finfo(np.float32).min


def block_size(items: int) -> int:
    """How many users are scored at a time."""
    return max(_BLOCK_CELLS // items, min(_FEWEST_USERS, _MOST_CELLS // items), 1)


def user_blocks(users: np.ndarray, items: int) -> list[np.ndarray]:
    """The users in blocks whose scores fit in memory."""
    size = block_size(items)
    return [users[start : start + size] for start in range(0, len(users), size)]


def rule_out(scores: np.ndarray, users: Histories, allowed: np.ndarray | None = None) -> np.ndarray:
    """Put NaN last and minus infinity on what cannot be recommended, in place where possible."""
    scores = np.require(scores, np.float32, ["C", "W"])
    if not scores.min(initial=0) > -np.inf:
        np.nan_to_num(scores, copy=False, nan=float(_LOWEST))
    barred = users.barred
    scores[barred.user, barred.item] = -np.inf
    if allowed is not None:
        np.copyto(scores, -np.inf, where=~allowed)
    if users.sold is not None:
        np.copyto(scores, -np.inf, where=~users.sold[users.site])
    return scores


def top_k(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Items and scores, best first, in at most `k` columns. Ruled-out places score minus infinity.

    Ties fall in a fixed random order: catalogue order often follows popularity, and would let a
    constant scorer beat chance.
    """
    tie_order = _tie_order(scores.shape[1])
    items = shortlist(scores, k + 1)
    values = np.take_along_axis(scores, items, 1)
    order = np.argsort(-values, axis=1)[:, : k + 1]
    items, values = np.take_along_axis(items, order, 1), np.take_along_axis(values, order, 1)
    tied = ((values[:, 1:] == values[:, :-1]) & (values[:, 1:] > -np.inf)).any(axis=1)
    for row in np.flatnonzero(tied):
        rivals = np.flatnonzero(scores[row] >= values[row, -1])
        items[row] = rivals[np.lexsort((tie_order[rivals], -scores[row, rivals]))[: k + 1]]
    return items[:, :k], values[:, :k]


@lru_cache(4)
def _tie_order(items: int) -> np.ndarray:
    return np.random.default_rng(items).permutation(items)


def shortlist(scores: np.ndarray, k: int) -> np.ndarray:
    """The best k, unsorted. They lie in the k groups with the highest maxima, a quick pass."""
    users, items = scores.shape
    depth = math.isqrt(items // k)
    if depth < 3:
        return _highest(scores, k)
    groups = items // depth
    peaks = scores[:, : groups * depth].reshape(users, depth, groups).max(axis=1)
    members = _highest(peaks, k)[:, :, None] + groups * np.arange(depth)
    rest = np.broadcast_to(np.arange(groups * depth, items), (users, items - groups * depth))
    columns = np.hstack([members.reshape(users, k * depth), rest])
    values = scores.ravel().take(columns + items * np.arange(users)[:, None])
    return np.take_along_axis(columns, _highest(values, k), 1)


def _highest(values: np.ndarray, k: int) -> np.ndarray:
    k = min(k, values.shape[1])
    return np.argpartition(values, -k, axis=1)[:, -k:]
