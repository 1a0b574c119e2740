"""The item fits the user's taste, by three low-pass filters on the graph's eigenvectors."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property, partial

import numpy as np

from fedrec_flwr.data.attributes.encoding import feature_names
from fedrec_flwr.data.hashing import keys_of
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.errors import Refusal
from fedrec_flwr.models.cold import with_intercept
from fedrec_flwr.models.graph import eigenvectors, newcomers
from fedrec_flwr.models.parts.base import Block, Part, Prior, Scores
from fedrec_flwr.models.parts.falls import best_items, products, softened_falls
from fedrec_flwr.models.parts.sums import GraphQuestion, GraphSums, TableSizes
from fedrec_flwr.privacy.floor.entries import Entries, Table
from fedrec_flwr.privacy.log.keys import KeySpace
from fedrec_flwr.privacy.log.offer import Form, Offer
from fedrec_flwr.storage import Arrays
from fedrec_flwr.system.parallel import one_thread

BANDS = {
    "broad": Prior(calendar=0.2),
    "middle": Prior(0.7, 0.5, 0.5, 0.5),
    "fine": Prior(0.5, 0.2, 0.2, 0.2),
}
_FEW_USERS = 64
_ATTRIBUTES_WORTH = 3.0  # as many liked items
_EDGE_DIRECTIONS = 64  # the middle filter leaves little of the others


class LowRank(Part):
    """A user is computed from history and attributes; the fewer the rows, the more the latter."""

    option, collaborative, edge_features = "low_rank", True, ("cosine",)

    @classmethod
    def tables(cls, sizes: TableSizes) -> dict[str, Table]:
        if not (values := len(_value_names(sizes.question))):
            return {}
        census = sizes.census
        return newcomers.tables(values, len(sizes.question.items), census.users, census.rows)

    @classmethod
    def forms(cls, question: GraphQuestion) -> dict[str, Form]:
        def entries(table: str, offer: Offer, number: int) -> Entries:
            rows, new = offer.arrivals(number, question.items)
            return newcomers.entries(rows if new is None else rows.keep(new), question.seed)[table]

        values = _value_names(question)
        by_value, by_both = KeySpace.grid(values), KeySpace.grid(question.names, values)
        return {
            "values": Form.by_arrival(partial(entries, "values"), by_value, (1, 1)),
            "value-items": Form.by_arrival(partial(entries, "value-items"), by_both, (1,)),
        }

    @classmethod
    def arrays(cls, sums: GraphSums) -> Arrays:
        config, items, start = sums.config, sums.question.items, sums.basis
        steps = config.propagation_rounds or 1
        if start is None:
            width = config.dimensions or eigenvectors.default_dimensions(len(items))
            start = eigenvectors.random_basis(len(items), width, config.seed)
        else:
            steps = max(steps // 3, 1)
        extra = None if sums.extra_users is None else sums.extra_users[:, items]
        arrays = eigenvectors.propagate(sums.pair_matrix, sums.own_counts, start, steps, extra)
        tastes = newcomers.tastes(sums.ranges, len(_value_names(sums.question)), sums.own_counts)
        with one_thread():
            arrays["newcomers"] = tastes * arrays["scale"] @ arrays["basis"]
        return arrays | {"restore": np.ones(1, np.float32)}

    def signals(self) -> dict[str, Prior]:
        return dict(BANDS)

    @cached_property
    def outputs(self) -> np.ndarray:
        """The graph's items x dimensions."""
        arrays = self.graph.arrays
        return arrays["basis"] * arrays["scale"][:, None] ** -arrays["restore"]

    @cached_property
    def directions(self) -> np.ndarray:
        """Rows of length 1, whose products say how alike two items' users are."""
        vectors = _unit_rows(self.outputs * self.graph.arrays["gains"][1])
        return _unit_rows(vectors - vectors.mean(axis=0))  # what all share is popularity

    def vectors(self, users: Block) -> np.ndarray:
        """Bands x users x dimensions."""
        arrays, rows, weights = self.graph.arrays, users.known, users.weights
        if not (counted := arrays["scale"][rows.item] > 0).all():
            weights = self.graph.row_weights(rows := rows.keep(counted))
        gathered = rows.matrix(weights * arrays["scale"][rows.item]) @ arrays["basis"]
        # The attributes fade faster than a fixed prior would: a long history says it all.
        worth = _ATTRIBUTES_WORTH / (1 + rows.sizes.astype(np.float32) / 4)
        prior = worth[:, None] * (with_intercept(rows.features) @ arrays["newcomers"])
        total = (rows.per_user(weights) + worth)[:, None]
        return (gathered * arrays["gains"][:, None] + prior) / total

    def scores(self, users: Block, wanted: Collection[str]) -> Iterator[tuple[str, Scores]]:
        bands = {name: band for band, name in enumerate(BANDS) if name in wanted}
        vectors, outputs = users.once(self.vectors)[list(bands.values())], self.outputs.T
        if len(users.rows) > _FEW_USERS:
            scores = [band @ outputs for band in vectors]
        else:  # one pass over the outputs is quicker
            scores = np.split(vectors.reshape(-1, len(outputs)) @ outputs, len(bands))
        return zip(bands, map(self.graph.softened, scores), strict=True)

    @cached_property
    def _edge_directions(self) -> np.ndarray:
        return _unit_rows(self.directions[:, : max(self.outputs.shape[1] // 2, _EDGE_DIRECTIONS)])

    def edges(self, sources: Histories, candidates: np.ndarray) -> Arrays:
        directions, starts = self._edge_directions, sources.starts.tolist()
        rows = 2 * directions[sources.item]
        cosines = [
            rows[starts[user] : starts[user + 1]] @ directions.take(own, axis=0).T
            for user, own in enumerate(candidates)
        ]
        return {"cosine": np.vstack(cosines)}

    def falls(self, signal: str, users: Block, targets: np.ndarray, scores: Scores) -> np.ndarray:
        graph, known = self.graph, users.known
        columns = np.column_stack([graph.place[targets].clip(min=0), best_items(scores)])
        outputs = self.outputs[columns] * graph.arrays["gains"][list(BANDS).index(signal)]
        inputs = graph.arrays["basis"].take(known.item, axis=0)
        shares = products(outputs, inputs * graph.arrays["scale"][known.item, None], known)
        falls = softened_falls(shares, known, targets.shape[1], graph.row_weights, graph.softness)
        return users.on_liked(falls, users.is_known)


def _value_names(question: GraphQuestion) -> np.ndarray:
    names = keys_of(feature_names(question.public.schema.user_attributes))
    if len(np.unique(names)) != len(names):
        raise Refusal("the question names an attribute value twice")
    return names


def _unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
