"""How alike two items' users are, by the opened pairs. Popularity is divided out."""

from __future__ import annotations

import numpy as np

from fedrec_flwr.models.parts.base import Graph
from fedrec_flwr.models.parts.low_rank import BANDS, LowRank
from fedrec_flwr.models.parts.neighbours import Neighbours

_DOUBT = 10  # users; an item with so few is believed by half


class GraphLikeness:
    """The cosine on the eigenvectors, and the share of users that two items have in common."""

    def __init__(self, graph: Graph, weights: dict[str, float]) -> None:
        self._graph, self._counts = graph, graph.counts[graph.items]
        self._trust = (self._counts + 1) / (self._counts + 1 + _DOUBT)
        # Where the blend ranks by neighbours, the eigenvectors are too few for the catalogue.
        direct, low = abs(weights.get("neighbours", 0)), sum(abs(weights.get(n, 0)) for n in BANDS)
        self._direct = direct / (direct + low) if direct else 0.0

    def __call__(self, items: np.ndarray) -> np.ndarray:
        """These items x catalogue; 0 where either lies outside the graph."""
        graph, places = self._graph, self._graph.place[items]
        inside, places = np.flatnonzero(places >= 0), places[places >= 0]
        directions = graph.part(LowRank).directions
        alike = (1 - self._direct) * self._trust * (directions[places] @ directions.T)
        if self._direct:
            # With the hop's own 0.3 the power is above a cosine's, under which a hit is like all.
            common = graph.part(Neighbours).hop.table[places].toarray() * (self._counts + 4) ** -0.4
            alike += self._direct * common / common.max(axis=1, keepdims=True).clip(min=1e-20)
        likeness = np.zeros((len(items), len(graph.place)), np.float32)
        likeness[np.ix_(inside, graph.items)] = alike
        return likeness
