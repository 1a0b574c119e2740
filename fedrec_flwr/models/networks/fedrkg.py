"""FedRKG of Yao, Liu, Cao and Jin (2024): relation-aware layers on a public knowledge graph.

The server samples each item's neighbourhood and sends it as arrays, so no client reads the graph.
"""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.reading.triples import KnowledgeGraph, find_graph
from fedrec_flwr.data.text import printable
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Census, Sums
from fedrec_flwr.models.networks.neighbourhoods import sample_neighbourhoods
from fedrec_flwr.models.networks.noise import NoisedModel, NoiseOptions
from fedrec_flwr.models.networks.pair_math import take
from fedrec_flwr.models.networks.pair_model import Regularisation, Step
from fedrec_flwr.models.networks.pair_network import (
    Nodes,
    PairNetwork,
    Vectors,
    empty_table,
    parameter,
)
from fedrec_flwr.models.networks.shapes import Negatives
from fedrec_flwr.models.tensors import like
from fedrec_flwr.models.unused import OF_EMBEDDINGS
from fedrec_flwr.storage import Arrays


class FedRkgNetwork(PairNetwork):
    """An item's vector holds its tree of neighbours, hop by hop: their rows, then their relations.

    The first layer's linear map is applied to the rows, once an entity and not once a pair.
    """

    def __init__(self, width: int, hops: list[int]) -> None:
        super().__init__()
        self.entity, self.relation, self.hops = empty_table(), empty_table(), hops
        self.weight, self.bias = parameter(np.eye(width)), parameter(np.zeros(width))

    def forward(self, user: Tensor, item: Tensor, nodes: Nodes, rng: Generator | None) -> Vectors:
        if not len(item):
            return user, item
        fixed = nodes.fixed
        # Training has the learned items alone. Scoring has the catalogue, with any that were added.
        items = np.arange(len(item)) if nodes.items is None else nodes.items
        learned, known = np.searchsorted(items, fixed["items"]), items < len(fixed["neighbours"])
        neighbours, relations = np.zeros((2, len(item), sum(self.hops) - 1), np.int64)
        neighbours[known] = fixed["neighbours"][items[known]]
        relations[known] = fixed["relations"][items[known]]
        entities = self.entity[: fixed["entities"].item()]
        table = torch.cat([torch.zeros_like(item[:1]), entities, take(item, learned)])
        around = take(table @ self.weight, neighbours).flatten(1)
        return user, torch.cat([item @ self.weight, around, like(relations, item).to(item)], 1)

    def match(self, users: Tensor, items: Tensor) -> Tensor:
        size, hops, fan = len(self.bias), self.hops, self.hops[1]
        *rows, relations = items.split([*(size * count for count in hops), sum(hops) - 1], -1)
        rows = [part.unflatten(-1, (-1, size)) for part in rows]
        liking = users @ self.relation.T
        lead = torch.broadcast_shapes(users.shape[:-1], items.shape[:-1])
        liking = liking.expand(*lead, -1).gather(-1, relations.long().expand(*lead, -1))
        # Torch's softmax is slow over a short last axis.
        attention = liking.unflatten(-1, (-1, fan)).movedim(-1, 0).softmax(0).movedim(0, -1)
        shares = attention.split(hops[:-1], -2)
        for layer in range(1, len(hops)):
            sums = [
                own + (share[..., None] * around.unflatten(-2, (-1, fan))).sum(-2)
                for own, around, share in zip(rows, rows[1:], shares, strict=False)
            ]
            sums = [part @ self.weight for part in sums] if layer > 1 else sums
            activation = torch.tanh if layer == len(hops) - 1 else torch.sigmoid
            rows = [activation(part + self.bias) for part in sums]
        return (users * rows[0][..., 0, :]).sum(-1)


class FedRkg(NoisedModel):
    """Under binary cross-entropy."""

    reads = OF_EMBEDDINGS
    initial_spread = 0.05

    class Options(NoiseOptions):
        graph: str | None = Field(None, min_length=1)
        links: str | None = Field(None, min_length=1)
        neighbours: int = Field(4, ge=1, le=16)
        depth: int = Field(1, ge=1, le=3)
        negatives: Negatives = 2
        regularisation: Regularisation = 0.002

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        return super().defaults(config) | {
            "dimensions": 32,
            "learning_rate": 0.02,
            "rounds": 30,
            "local_epochs": 2,
            "patience": 6,
            "server_momentum": 0.7 if config.clients > 1 else 0.0,
            "pseudo_ratio": 0.25,
        }

    def width(self, items: int) -> int:
        return self.dimensions * sum(self._hops)

    @property
    def _hops(self) -> list[int]:
        """How many nodes an item's tree has at each distance."""
        return [self.options.neighbours**hop for hop in range(self.options.depth + 1)]

    def network(self, rng: Generator) -> PairNetwork:
        return FedRkgNetwork(self.dimensions, self._hops)

    def read_files(self, data: str) -> str:
        options, catalogue = self.options, self.public.catalogue
        graph, links = (n and Path(n).expanduser() for n in (options.graph, options.links))
        graph = graph or (find_graph(Path(data)) if Path(data).is_absolute() else None)
        if graph:
            self._graph = KnowledgeGraph.read(graph, links, catalogue)
        elif links:
            raise FedrecError("model-options: links needs a graph.")
        ends = np.unique(self._graph.triples[:, ::2])
        return (
            f"Knowledge graph: {len(self._graph.triples):,} triples from "
            f"{printable(graph.name) if graph else 'the item attributes'}, on "
            f"{np.count_nonzero(ends < len(catalogue)):,} of {len(catalogue):,} items."
        )

    @cached_property
    def _graph(self) -> KnowledgeGraph:
        return KnowledgeGraph.of_attributes(self.public.catalogue)

    def prepare(self, sums: Sums, census: Census | None) -> Arrays:
        fixed, generator = super().prepare(sums, census), np.random.default_rng(self.config.seed)
        shape = len(self.public.catalogue), self.options.neighbours, self.options.depth
        return fixed | sample_neighbourhoods(self._graph, fixed["items"], *shape, generator)

    def initial_weights(self, fixed: Arrays) -> Arrays:
        generator = np.random.default_rng([self.config.seed, 1])
        return super().initial_weights(fixed) | {
            "entity": self.new_table(max(fixed["entities"].item(), 1), generator),
            "relation": self.new_table(fixed["relations"].max() + 1, generator),
        }

    def loss(self, network: PairNetwork, users: Tensor, items: Tensor, step: Step) -> Tensor:
        """A pseudo-interaction is labelled as the model predicts it."""
        logits = network.match(*step.pairs(users, items))
        real, batch = step.round_.data.real, step.batch
        pairs = (
            batch.user.astype(np.int64) * real.items + step.round_.fixed["items"][batch.items[:, 0]]
        )
        labels = torch.zeros_like(logits)
        labels[:, 0] = like(np.isin(pairs, real.pairs), logits) | (logits[:, 0] > 0)
        return binary_cross_entropy_with_logits(logits, labels)
