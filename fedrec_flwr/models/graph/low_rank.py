"""Scoring with a low-pass filter on the item graph's leading eigenvectors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Scorer
from fedrec_flwr.models.cold import for_every_item, with_intercept
from fedrec_flwr.storage import Arrays

_STEEPNESS = 2.5
_ATTRIBUTES_WORTH = 3.0  # as many liked items


class Filter(NamedTuple):
    """What validation chooses."""

    cutoff: float  # the gain is one half at this eigenvector
    restore: float = 1.0  # how far the output undoes the scaling down of popular items
    decay: float = 0.0  # a row weighs 1 / (1 + decay x the number of later rows)

    def gain(self, values: np.ndarray) -> np.ndarray:
        """For each eigenvalue."""
        half = max(float(np.interp(self.cutoff, np.arange(len(values)), values)), 1e-3 * values[0])
        powered = (values / half) ** _STEEPNESS
        return (powered / (powered + 1)).astype(np.float32)

    def row_weights(self, users: Histories) -> np.ndarray:
        """For each row."""
        return 1 / (1 + np.float32(self.decay) * users.age)


def gather(users: Histories, graph: Arrays, weights: np.ndarray) -> np.ndarray:
    """Each user as the weighted sum of their items; `users` is narrowed to the graph's items."""
    return users.matrix(weights * graph["scale"][users.item]) @ graph["basis"]


class GraphScorer(Scorer):
    """A user is computed from history and attributes; the fewer the rows, the more the latter."""

    def __init__(self, graph: Arrays, item_features: np.ndarray) -> None:
        self._graph, self._filter = graph, Filter(*graph["filter"].tolist())
        self._gain = self._filter.gain(graph["values"])
        restored = graph["basis"] * graph["scale"][:, None] ** -self._filter.restore
        self._outputs = for_every_item(restored, graph["items"], item_features)

    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        liked = users.liked.on(self._graph["items"])
        weights = self._filter.row_weights(liked)
        vectors = gather(liked, self._graph, weights) * self._gain
        # The attributes fade faster than a fixed prior would: a long history says it all.
        worth = _ATTRIBUTES_WORTH / (1 + liked.sizes.astype(np.float32) / 4)
        vectors += worth[:, None] * (with_intercept(users.features) @ self._graph["newcomers"])
        return (vectors / (liked.per_user(weights) + worth)[:, None]) @ self._outputs.T
