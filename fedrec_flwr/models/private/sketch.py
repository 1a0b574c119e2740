"""What the models share under a budget: each user as one unit vector over the popular items.

Noise drowns the rest of the catalogue, and popularity is known from the counts. So a row keeps
the popular items alone and loses its part along popularity: all of its length then says something
new about taste.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.storage import Arrays

_BLOCK_USERS = 2048


def taste(users: Histories, fixed: Arrays, decay: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Users x popular items with popularity removed, and what multiple of the counts that was."""
    liked, counts = users.liked.on(fixed["items"]), fixed["counts"][fixed["items"]]
    rows = liked.matrix(1 / (1 + decay * liked.age)).toarray()
    along = rows @ counts / (counts @ counts)
    rows -= along[:, None] * counts
    return rows, along


def blocks(users: Histories) -> list[Histories]:
    """Few enough users at a time for dense rows."""
    parts = np.array_split(np.arange(len(users)), -(-len(users) // _BLOCK_USERS))
    return [users.of_users(part) for part in parts]


def lengths(rows: np.ndarray, norm: int) -> np.ndarray:
    """Of each row, in double precision."""
    return np.linalg.norm(rows.astype(np.float64), norm, axis=1)


def inverse(length: np.ndarray) -> np.ndarray:
    """The factor that scales to just under unit length; the margin covers float32 rounding."""
    return (0.999 / np.maximum(length, 1e-6)).astype(np.float32)[:, None]


def bounded_outer_sums(pairs: Mapping[str, tuple[np.ndarray, np.ndarray]], norm: int) -> Arrays:
    """Sums over users of outer products, with each user's products together of length 1.

    The norm of an outer product is the product of the norms, so no user's is ever formed.
    """
    parts = [lengths(left, norm) * lengths(right, norm) for left, right in pairs.values()]
    factor = inverse(np.linalg.norm(parts, norm, axis=0))
    return {name: left.T @ (right * factor) for name, (left, right) in pairs.items()}


def co_occurrence(users: Histories, fixed: Arrays, norm: int) -> np.ndarray:
    """The item x item sum above its diagonal, to which each user adds a vector of length 1."""
    size = len(fixed["items"])
    total = np.zeros((size, size), np.float32)
    for block in blocks(users):
        rows = taste(block, fixed)[0]
        powers = np.abs(rows).astype(np.float64) ** norm
        above = np.maximum(powers.sum(axis=1) ** 2 - (powers**2).sum(axis=1), 0) / 2
        rows *= np.sqrt(inverse(above ** (1 / norm)))
        total += rows.T @ rows
    return total[np.triu_indices(size, 1)]


def denoised_embedding(above: np.ndarray, size: int, deviation: float, most: int) -> np.ndarray:
    """The eigenvectors that stand out of the noise, each scaled by how far it can be trusted."""
    matrix = np.zeros((size, size), np.float32)
    matrix[np.triu_indices(size, 1)] = above
    values, vectors = np.linalg.eigh(matrix, "U")
    values, vectors = values[::-1][:most], vectors[:, ::-1][:, :most]
    # In units where the noise's own eigenvalues end at 2, a true one t is seen at t + 1/t, and
    # the square of its eigenvector's overlap with the true one is 1 - 1/t^2.
    seen = np.maximum(values / (deviation * size**0.5), 2)
    true = (seen + np.sqrt(seen**2 - 4)) / 2
    gain = (1 - true**-2) ** 0.5 * true / (true + 0.1 * true[0])
    return (vectors * np.sqrt(gain)).astype(np.float32)
