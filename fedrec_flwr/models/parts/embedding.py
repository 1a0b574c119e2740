"""The logit of the embedding network, which FedAvg trains for `dnn`."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.graph.description import Description
from fedrec_flwr.models.graph.layers import Head
from fedrec_flwr.models.parts.base import Block, Part, Prior, Scores
from fedrec_flwr.models.parts.falls import losses, products
from fedrec_flwr.models.parts.popularity import Popularity


class Embedding(Part):
    """Its weights are no sums of the log, so the blend is fitted without it."""

    def signals(self) -> dict[str, Prior]:
        return {"embedding": Prior()} if "embedding" in self.graph.model else {}

    def hints(self, items: np.ndarray) -> np.ndarray:
        """What predicts the rows of these items, if none is learned: attributes, and the graph."""
        graph, features = self.graph, self.graph.catalogue.features[items]
        if not (count := Description.of(graph.model).embedding_hints):
            return features
        places, basis = graph.place[items], graph.arrays["basis"][:, :count]
        directions = 4 * basis / (np.linalg.norm(basis, axis=1, keepdims=True) + 1e-12)
        popularity = 4 * graph.part(Popularity).for_everyone(items)["popularity"]
        return np.column_stack([features, directions[places] * (places >= 0)[:, None], popularity])

    @cached_property
    def head(self) -> Head:
        """It scores the graph's items."""
        graph = self.graph
        places = graph.place[graph.model["items"]]
        return Head(graph.model, graph.catalogue.features, self.hints(graph.items), places)

    def scores(self, users: Block, wanted: Collection[str]) -> Iterator[tuple[str, Scores]]:
        logits = self.head.logits(users.rows)
        logits -= logits.mean(axis=1, keepdims=True)
        yield "embedding", logits

    def falls(self, signal: str, users: Block, targets: np.ndarray, scores: Scores) -> np.ndarray:
        """To first order, which is exact until a ReLU switches."""
        head, liked = self.head, users.liked
        rows, places = liked.on(head.items), self.graph.place[targets].clip(min=0)
        count, inputs = len(rows.item), head.weights["embedding"][rows.item]
        numbered = Histories(rows.keys, rows.features, rows.starts, np.arange(count), None, count)
        pooling, falls = head.layers.pooling(numbered), np.zeros((targets.shape[1], count), "f")
        for pool, slope in enumerate(np.split(head.slopes(liked, places), head.layers.pools, 2)):
            own = slice(*pooling.indptr[[pool * len(rows), (pool + 1) * len(rows)]])
            weights = np.zeros(count, np.float32)
            weights[pooling.indices[own]] = pooling.data[own]
            if_younger = np.where(rows.age > 0, np.roll(weights, -1), weights)
            falls += losses(products(slope, inputs, rows), rows, weights, if_younger)
        return users.on_liked(falls, np.isin(liked.item, head.items))
