"""Rating prediction: a user's vector is a prior, corrected by ridge regression on their ratings.

Like the layers, it runs on numpy and torch arrays alike, and is trained through the regression.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fedrec_flwr.data.histories import Histories

GAIN = 4.0  # on min-max ratings, so that errors are of the order of 1
_TYPICAL = 0.6  # most ratings lie above the middle of their scale
_PENALTY = 3.0


@dataclass(frozen=True)
class Backend:
    """What numpy and torch spell differently."""

    array: Callable[[np.ndarray], Any] = np.asarray
    product: Callable[[sparse.csr_array, Any], Any] = sparse.csr_array.__matmul__
    solve: Callable[[Any, Any], Any] = np.linalg.solve


def scaled(users: Histories, rating_range: tuple[float, float]) -> Histories:
    """The rated rows alone, min-max scaled and centred."""
    low, high = rating_range
    rating = np.full(len(users.item), np.nan, np.float32) if users.rating is None else users.rating
    centred = GAIN * ((rating - low) / (high - low) - _TYPICAL)
    return replace(users, rating=centred, min_rating=None).keep(~np.isnan(centred))


def unscaled(values: np.ndarray, rating_range: tuple[float, float]) -> np.ndarray:
    """Undo `scaled`, and stay within the range."""
    low, high = rating_range
    return (low + (high - low) * (values / GAIN + _TYPICAL).clip(0, 1)).astype(np.float32)


def predict(
    factors: Any, bias: Any, prior: Any, known: Histories, asked: Histories, on: Backend
) -> Any:
    """A scaled rating for each row of `asked`. A column of ones in `factors` is the user's bias."""
    users, width = prior.shape
    rated, squares = known.matrix(), (factors[:, :, None] * factors[:, None, :])
    gram = on.product(rated, squares.reshape(len(factors), width * width))
    gram = gram.reshape(users, width, width) + on.array(_PENALTY * np.eye(width, dtype=np.float32))
    moments = on.product(known.matrix(known.rating), factors)
    moments = moments - on.product(rated, factors * bias[:, None]) + _PENALTY * prior
    vectors = on.solve(gram, moments[:, :, None])[:, :, 0]
    # Rows are picked by sparse products, whose gradients are quick and add up in a fixed order.
    item, user = _picker(asked.item, len(factors)), _picker(asked.user, users)
    match = (on.product(item, factors) * on.product(user, vectors)).sum(1)
    return match + on.product(item, bias[:, None])[:, 0]


def _picker(rows: np.ndarray, count: int) -> sparse.csr_array:
    parts = np.ones(len(rows), np.float32), rows, np.arange(len(rows) + 1, dtype=np.int32)
    return sparse.csr_array(parts, shape=(len(rows), count))


def predict_rows(
    rows: np.ndarray,
    prior: np.ndarray,
    users: Histories,
    asked: Histories,
    rating_range: tuple[float, float],
) -> np.ndarray:
    """In the data's scale. `rows` has each catalogue item's factors, and then its bias."""
    known = scaled(users, rating_range)
    items = np.union1d(known.item, asked.item)
    factors, bias = rows[items, :-1], rows[items, -1]
    values = predict(factors, bias, prior, known.on(items), asked.on(items), Backend())
    return unscaled(values, rating_range)
