"""Because you had...: the rows of a history without which an item's score would fall most."""

from __future__ import annotations

import numpy as np

from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.evaluation.ranking import user_blocks
from fedrec_flwr.models.base import Scorer

_LATEST_ROWS = 200  # each costs one scoring of the catalogue
_ROUNDING = 1e-5


def rescored_effects(scorer: Scorer, users: Histories, targets: np.ndarray) -> np.ndarray:
    """For any model: k x liked rows, by scoring each user again without each of them."""
    effects = np.zeros((targets.shape[1], len(users.item)), np.float32)
    for user, items in enumerate(targets):
        own = np.arange(*users.starts[user : user + 2])
        tried = own[~users.disliked[own]][-_LATEST_ROWS:]
        if len(tried):
            blocks = user_blocks(np.append(-1, tried), users.items)  # first with every row
            scores = [scorer.scores(_without(users, user, block), {})[:, items] for block in blocks]
            whole, *rest = np.nan_to_num(np.vstack(scores), posinf=0, neginf=0)
            effects[:, tried] = (whole - rest).T
    return effects[:, ~users.disliked]


def _without(users: Histories, user: int, rows: np.ndarray) -> Histories:
    """A copy of one user for each of these rows, which lacks it."""
    own = np.arange(*users.starts[user : user + 2])
    kept = own != rows[:, None]
    copies = users.of_users(np.full(len(rows), user))
    return copies.with_rows(np.flatnonzero(kept), starts_of(kept.sum(axis=1)))


def strongest(effects: np.ndarray, liked: Histories, most: int) -> np.ndarray:
    """Users x k x `most` items, the strongest first; -1 where no further row adds anything."""
    reasons = np.full((len(liked), len(effects), most), -1, np.int32)
    if not len(filled := np.flatnonzero(liked.sizes)):
        return reasons
    # Positive floats sort as their bits do, so one maximum finds both an effect and its row.
    packed = np.ascontiguousarray(effects, np.float32).view(np.int32).astype(np.int64) << 32
    packed |= np.arange(len(liked.item))
    least, lines = np.float32(_ROUNDING).view(np.int32), np.arange(len(effects))[:, None]
    for place in range(most):
        best = np.maximum.reduceat(packed, liked.starts[filled], axis=1)
        rows = best & 0xFFFFFFFF
        reasons[filled, :, place] = np.where(best >> 32 > least, liked.item[rows], -1).T
        packed[lines, rows] = rows
    return reasons
