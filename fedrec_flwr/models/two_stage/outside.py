"""The scores of items that the graph lacks. The blend's fitted weights say nothing about them."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from fedrec_flwr.models.graph.content_likeness import Likeness
from fedrec_flwr.models.parts.base import Block, Graph
from fedrec_flwr.models.parts.content import Content
from fedrec_flwr.models.parts.low_rank import LowRank
from fedrec_flwr.models.parts.popularity import Popularity
from fedrec_flwr.models.parts.trend import Trend

_UNPROVEN = 2.0  # how far such an item starts below the least of those in the graph
_BY_CONTENT = 2.0  # what the likest of them gets


class Outside:
    """They lie below the graph's items, until their content or a site's own rows speak for them."""

    def __init__(self, graph: Graph, items: np.ndarray) -> None:
        self._graph, self.items, self._content = graph, items, graph.part(Content).likeness
        if "trend" in graph.arrays:
            self._start = graph.part(Trend).trending(items)
        else:
            self._start = graph.part(Popularity).for_everyone(items)["popularity"]

    def scores(self, users: Block, lowest: np.ndarray) -> np.ndarray:
        """Users x these items, but for own rows. `lowest` is each user's, among the graph's."""
        scores = lowest[:, None] - _UNPROVEN + self._start / 2
        if self._content:
            for likeness in self._likenesses(users):
                likeness *= _BY_CONTENT / 2 / np.abs(likeness).max(axis=0).clip(min=1e-20)
                scores += likeness.T
        return scores

    def _likenesses(self, users: Block) -> tuple[np.ndarray, np.ndarray]:
        """Items x users: like the user's items in content, and like what such users take."""
        words = self._by_words(users.once(self._graph.part(Content).summed_terms))
        tastes = users.once(self._graph.part(LowRank).vectors)[1].T
        if len(self.items) > len(self._rows_by_term):  # whichever product is smaller
            return words, self._terms @ (self._rows_by_term @ tastes)
        return words, self._rows @ tastes

    @cached_property
    def _terms(self) -> sparse.csr_array:
        assert self._content is not None
        return self._content.terms.of(self.items)

    @cached_property
    def _by_words(self) -> Likeness:
        assert self._content is not None
        return self._content.of_others(self._terms)

    @cached_property
    def _rows_by_term(self) -> np.ndarray:
        """Terms x dimensions: what each term adds to an item's place among the eigenvectors."""
        assert self._content is not None
        return self._content.weights_for(self._graph.part(LowRank).outputs)

    @cached_property
    def _rows(self) -> np.ndarray:
        return self._terms @ self._rows_by_term
