"""How far a signal would fall without each row of a history, for a part's reasons.

A signal is a softened sum over rows, so every row is taken out at once, with no new scoring. It is
scaled by each user's best item, which a row may support too.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.evaluation.ranking import shortlist
from fedrec_flwr.models.parts.base import Scores

_PEAKS = 4
Weigh = Callable[[Histories, np.ndarray], np.ndarray]  # each row's weight, if it had these ages


def best_items(scores: np.ndarray) -> np.ndarray:
    """Users x a few items: the best, and rivals that take its place if one row was its support."""
    size = -(-scores.shape[1] // _PEAKS)
    starts = range(0, scores.shape[1], size)
    return np.column_stack([at + scores[:, at : at + size].argmax(axis=1) for at in starts])


def highest_items(scores: Scores) -> np.ndarray:
    """`best_items` of a hop, where one row may be all the support of the very best."""
    if isinstance(scores, np.ndarray):
        return shortlist(scores, _PEAKS)
    best = np.zeros((scores.shape[0], _PEAKS), int)
    for user, (start, end) in enumerate(pairwise(scores.indptr.tolist())):
        if count := min(end - start, _PEAKS):
            highest = scores.data[start:end].argpartition(-count)[-count:]
            best[user, :count] = scores.indices[start + highest]
    return best


def softened_falls(
    shares: np.ndarray, rows: Histories, k: int, weigh: Weigh, softness: float
) -> np.ndarray:
    """K x rows. `shares` is what each row, unweighted, gives k targets and then `best_items`."""
    weights, if_younger = weigh(rows, rows.age), weigh(rows, (rows.age - 1).clip(min=0))
    lost = losses(shares, rows, weights, if_younger)
    if not softness:
        return lost[:k]
    totals, filled = np.zeros((len(shares), len(rows)), np.float32), rows.sizes > 0
    totals[:, filled] = np.add.reduceat(shares * weights, rows.starts[:-1][filled], axis=1)
    least = 1e-4 * totals[k:].max(axis=0).clip(min=1e-20)  # below it lies rounding error

    def softened(sums: np.ndarray, least: np.ndarray) -> np.ndarray:
        scaled = sums[:k] * (1 / (softness * np.maximum(sums[k:].max(axis=0), least)))
        scaled += 1
        return np.log(scaled.clip(1, 1 + 1 / softness, out=scaled), out=scaled)

    before = np.repeat(softened(totals, least), rows.sizes, axis=1)
    return before - softened(np.repeat(totals, rows.sizes, axis=1) - lost, least[rows.user])


def losses(
    shares: np.ndarray, rows: Histories, weights: np.ndarray, if_younger: np.ndarray
) -> np.ndarray:
    """What a sum loses with each row: its share, less what older rows gain by moving up."""
    lost = shares * weights
    if (gains := if_younger - weights).any():
        so_far = np.zeros((len(shares), len(weights) + 1))
        np.cumsum(shares * gains, axis=1, dtype=np.float64, out=so_far[:, 1:])
        lost -= so_far[:, :-1] - np.repeat(so_far[:, rows.starts[:-1]], rows.sizes, axis=1)
    return lost


def products(outputs: np.ndarray, inputs: np.ndarray, rows: Histories) -> np.ndarray:
    """Columns x rows, from users x columns x width and rows x width."""
    starts = rows.starts.tolist()
    return np.hstack([own @ inputs[starts[u] : starts[u + 1]].T for u, own in enumerate(outputs)])
