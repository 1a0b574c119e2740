"""The sizes and colours of one product take one place in a list."""

from __future__ import annotations

import numpy as np

from fedrec_flwr.data.histories import starts_of
from fedrec_flwr.evaluation.ranking import top_k


class Variants:
    """`product` has a number for each item of the catalogue."""

    def __init__(self, product: np.ndarray) -> None:
        self._product, self._sizes = product, np.bincount(product)
        self._members, self._starts = np.argsort(product, kind="stable"), starts_of(self._sizes)

    def rule_out_others(self, scores: np.ndarray, lines: np.ndarray, items: np.ndarray) -> None:
        """In each of these lines, the other variants of its items."""
        own, products = scores[lines, items], self._product[items]
        sizes = self._sizes[products]
        firsts = np.repeat(self._starts[products] - starts_of(sizes)[:-1], sizes)
        scores[np.repeat(lines, sizes), self._members[firsts + np.arange(len(firsts))]] = -np.inf
        scores[lines, items] = own

    def top_k(self, scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """As the ranking's own, with only the best variant of each product."""
        depth = 4 * k
        while True:
            items, values = top_k(scores, depth)
            keys = self._product[items] + len(self._sizes) * np.arange(len(items))[:, None]
            first = np.zeros(items.shape, bool)
            first.flat[np.unique(keys, return_index=True)[1]] = True
            done = (first.sum(axis=1) >= k) | (values[:, -1] == -np.inf)
            if done.all() or depth >= scores.shape[1]:
                break
            depth *= 4
        places = np.argsort(~first, axis=1, kind="stable")[:, :k]
        values = np.where(first, values, np.float32(-np.inf))
        return np.take_along_axis(items, places, 1), np.take_along_axis(values, places, 1)
