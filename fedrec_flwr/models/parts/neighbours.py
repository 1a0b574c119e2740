"""The item is often had together with the user's items."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.graph import pairs
from fedrec_flwr.models.parts.base import Block, Part, Prior, Scores
from fedrec_flwr.models.parts.hops import Hop, strongest
from fedrec_flwr.models.parts.sums import GraphQuestion, GraphSums, TableSizes
from fedrec_flwr.privacy.floor.entries import Entries, Table
from fedrec_flwr.privacy.log.keys import KeySpace
from fedrec_flwr.privacy.log.offer import Form, Offer
from fedrec_flwr.storage import Arrays, prefixed

_HOP_BUDGET = 12_000  # neighbours, over all rows of a typical history


class Neighbours(Part):
    """One hop over the table `pairs`, which the eigenvectors come from too."""

    option, collaborative, edge_features = "neighbours", True, ("neighbours",)

    @classmethod
    def tables(cls, sizes: TableSizes) -> dict[str, Table]:
        question, entries = sizes.question, sizes.co_occurrences["pairs"]
        bounds = sizes.most_users, entries, question.events, question.shortest
        return {"pairs": pairs.pairs_table(question.stairs, *bounds)}

    @classmethod
    def forms(cls, question: GraphQuestion) -> dict[str, Form]:
        def entries(offer: Offer, number: int) -> Entries:
            rows, new = offer.arrivals(number, question.items)
            return pairs.pair_entries(rows, question.events, new, question.shortest, question.reach)

        space = KeySpace("pairs", question.names, question.names, question.stairs.widths)
        unit = pairs.pair_unit(question.events, question.shortest)
        return {"pairs": Form.by_arrival(entries, space, (unit,))}

    @classmethod
    def arrays(cls, sums: GraphSums) -> Arrays:
        most = int(np.clip(_HOP_BUDGET * sums.census.users / sums.census.rows, 64, 512))
        return prefixed("neighbours", strongest(sums.pair_matrix, sums.own_counts, most))

    def signals(self) -> dict[str, Prior]:
        if "neighbours/starts" not in self.graph.arrays:
            return {}
        return {"neighbours": Prior(1.2, 0.3, 0.3, 0.3)}

    @cached_property
    def hop(self) -> Hop:
        """Among the graph's items."""
        return Hop(self.graph, "neighbours")

    def scores(self, users: Block, wanted: Collection[str]) -> Iterator[tuple[str, Scores]]:
        scores, users.best["neighbours"] = self.hop.scores(users.known, users.weights)
        yield "neighbours", scores

    def edges(self, sources: Histories, candidates: np.ndarray) -> Arrays:
        return {"neighbours": self.hop.edges(sources, candidates)}

    def falls(self, signal: str, users: Block, targets: np.ndarray, scores: Scores) -> np.ndarray:
        return self.hop.falls(users, targets, self.graph.row_weights, scores)
