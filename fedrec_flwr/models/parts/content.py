"""The item's attributes and words are like those of the user's items."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.graph.content_likeness import (
    ContentLikeness,
    SummedTerms,
    common_terms,
    content_of,
)
from fedrec_flwr.models.parts.base import Block, Part, Prior, Scores, cache_sized
from fedrec_flwr.models.parts.falls import best_items, softened_falls
from fedrec_flwr.storage import Arrays


class Content(Part):
    """It needs the catalogue alone, so it knows items that nobody has had."""

    option, edge_features = "content", ("terms",)

    @cached_property
    def likeness(self) -> ContentLikeness | None:
        """`None` if the catalogue says nothing about its items."""
        return content_of(self.graph.catalogue, self.graph.items)

    def signals(self) -> dict[str, Prior]:
        return {"content": Prior(0.15, 0.3, 0.3, 0.5)} if self.likeness else {}

    def scores(self, users: Block, wanted: Collection[str]) -> Iterator[tuple[str, Scores]]:
        if self.likeness:
            by_item = self.likeness.of_graph(users.once(self.summed_terms))
            scores = np.empty(by_item.shape[::-1], np.float32)
            for some in cache_sized(by_item):
                scores[:, some] = by_item[some].T
            yield "content", self.graph.softened(scores)

    def summed_terms(self, users: Block) -> SummedTerms:
        """Of these users' liked rows."""
        assert self.likeness
        return self.likeness.summed(users.history)

    @cached_property
    def _unit_terms(self) -> sparse.csr_array:
        assert self.likeness
        terms = self.likeness.terms.of(self.graph.items)[:, 1:]  # without the intercept
        terms.data /= np.repeat(np.sqrt(terms.power(2).sum(axis=1)), np.diff(terms.indptr))
        return terms

    def edges(self, sources: Histories, candidates: np.ndarray) -> Arrays:
        (users, count), terms = candidates.shape, self._unit_terms
        cells, longest = (sources.user, sources.age.astype(int)), max(sources.sizes.max(), 1)
        padded = np.zeros((users, longest), int)
        padded[cells] = sources.item
        starts = count * np.arange(users + 1)
        cosines = common_terms(terms[padded.ravel()], terms[candidates.ravel()], longest, starts)
        return {"terms": 2 * cosines.reshape(users, count, longest).swapaxes(1, 2)[cells]}

    def falls(self, signal: str, users: Block, targets: np.ndarray, scores: Scores) -> np.ndarray:
        return self.falls_among(users.liked, targets, self.graph.items[best_items(scores)])

    def falls_among(self, liked: Histories, targets: np.ndarray, best: np.ndarray) -> np.ndarray:
        """`falls`, given each user's best items. Both are items of the catalogue."""
        assert self.likeness
        graph, shares = self.graph, self.likeness.between(np.column_stack([targets, best]), liked)
        return softened_falls(shares, liked, targets.shape[1], graph.row_weights, graph.softness)
