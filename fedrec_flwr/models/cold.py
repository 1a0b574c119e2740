"""Rows for users and items that have none, predicted from their attributes by ridge regression."""

from __future__ import annotations

import numpy as np

_ITEM_PENALTY = 10.0


def with_intercept(features: np.ndarray) -> np.ndarray:
    """A column of ones, then the features."""
    return np.hstack([np.ones((len(features), 1), np.float32), features])


def ridge(gram: np.ndarray, moments: np.ndarray, penalty: float) -> np.ndarray:
    """Coefficients from X'X and X'Y, which are sums. The intercept is all but free."""
    penalties = np.diag([1e-6] + [penalty] * (len(gram) - 1))
    return np.linalg.solve(gram + penalties, moments).astype(np.float32)


def for_every_item(rows: np.ndarray, learned: np.ndarray, features: np.ndarray) -> np.ndarray:
    """One row a catalogue item: the learned ones as they are, the others from their features."""
    design = with_intercept(features)
    known = design[learned]
    coefficients = ridge(known.T @ known, known.T @ rows, _ITEM_PENALTY)
    unlearned = np.ones(len(features), bool)
    unlearned[learned] = False
    everything = np.empty((len(features), rows.shape[1]), np.float32)
    everything[learned], everything[unlearned] = rows, design[unlearned] @ coefficients
    return everything
