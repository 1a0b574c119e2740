"""The item tends to follow the user's items, to follow the very last ones, or to precede them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.graph import pairs
from fedrec_flwr.models.parts.base import Block, Part, Prior, Scores, row_strengths
from fedrec_flwr.models.parts.hops import Hop, strongest
from fedrec_flwr.models.parts.sums import GraphQuestion, GraphSums, TableSizes
from fedrec_flwr.privacy.floor.entries import Entries, Table
from fedrec_flwr.privacy.log.keys import KeySpace
from fedrec_flwr.privacy.log.offer import Form, Offer
from fedrec_flwr.storage import Arrays, prefixed

_NEIGHBOURS = 256


class _Step(NamedTuple):
    table: str
    fading: int  # the power by which a row's weight falls with its age
    rows: int  # the latest, which count
    prior: Prior

    def weigh(self, rows: Histories, age: np.ndarray) -> np.ndarray:
        return row_strengths(rows) * (1 + age) ** -self.fading * (age < self.rows)


_STEPS = {
    "forward": _Step("forward", 1, pairs.WINDOW, Prior(0, 0.8, 1.0, 0.2)),
    "backward": _Step("backward", 1, pairs.WINDOW, Prior()),
    "latest": _Step("forward", 3, 3, Prior(0, 0.5, 0.1, 0)),
}


class Steps(Part):
    """Hops over the table `steps`, where the rows have an order."""

    option, collaborative, edge_features = "neighbours", True, ("forward", "backward")

    @classmethod
    def tables(cls, sizes: TableSizes) -> dict[str, Table]:
        if not sizes.config.use_time:
            return {}
        entries = sizes.co_occurrences["steps"]
        return {"steps": pairs.steps_table(sizes.question.stairs, sizes.most_users, entries)}

    @classmethod
    def forms(cls, question: GraphQuestion) -> dict[str, Form]:
        def entries(offer: Offer, number: int) -> Entries:
            rows, new = offer.arrivals(number, question.items)
            return pairs.step_entries(rows, question.window, question.reach, new)

        space = KeySpace("steps", question.names, question.names, question.stairs.widths)
        return {"steps": Form.by_arrival(entries, space, (pairs.step_unit(question.shortest),))}

    @classmethod
    def arrays(cls, sums: GraphSums) -> Arrays:
        if not sums.config.use_time:
            return {}
        size, reach = len(sums.question.items), sums.question.reach
        forward = pairs.step_matrix(sums.of_pairs("steps"), size, sums.rounding, reach)
        arrays: Arrays = {}
        for name, matrix in (("forward", forward), ("backward", sparse.csr_array(forward.T))):
            arrays |= prefixed(name, strongest(matrix, sums.own_counts, _NEIGHBOURS))
        return arrays

    def signals(self) -> dict[str, Prior]:
        if "forward/starts" not in self.graph.arrays:
            return {}
        return {name: step.prior for name, step in _STEPS.items()}

    @cached_property
    def _hops(self) -> dict[str, Hop]:
        return {name: Hop(self.graph, name) for name in self.edge_features}

    def scores(self, users: Block, wanted: Collection[str]) -> Iterator[tuple[str, Scores]]:
        for name, step in _STEPS.items():
            if name in wanted:
                recent = users.known.keep(users.known.age < step.rows)
                yield name, self._hops[step.table].scores(recent, step.weigh(recent, recent.age))[0]

    def edges(self, sources: Histories, candidates: np.ndarray) -> Arrays:
        return {name: hop.edges(sources, candidates) for name, hop in self._hops.items()}

    def falls(self, signal: str, users: Block, targets: np.ndarray, scores: Scores) -> np.ndarray:
        step = _STEPS[signal]
        hop = self._hops[step.table]
        if signal != "latest":
            return hop.falls(users, targets, step.weigh, scores)
        # Without the newest row, quite other items are the best.
        earlier = users.known.keep((users.known.age > 0) & (users.known.age <= step.rows))
        without_newest = hop.scores(earlier, step.weigh(earlier, earlier.age))[0]
        return hop.falls(users, targets, step.weigh, scores, without_newest)
