"""LightGCN (He et al., 2020): embeddings smoothed over the graph, with no other weights."""

from __future__ import annotations

from typing import Any

import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor

from fedrec_flwr.config import RunConfig
from fedrec_flwr.models.networks.pair_model import (
    PairModel,
    PairOptions,
    Regularisation,
)
from fedrec_flwr.models.networks.pair_network import (
    Nodes,
    PairNetwork,
    Vectors,
)
from fedrec_flwr.models.networks.shapes import Negatives
from fedrec_flwr.models.unused import OF_EMBEDDINGS


class LightGcnNetwork(PairNetwork):
    """A node's vector is the mean of its embedding and of what each layer makes of it."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, user: Tensor, item: Tensor, nodes: Nodes, rng: Generator | None) -> Vectors:
        total = layer = torch.cat([user, item])
        for _ in range(self.layers):
            layer = nodes.graph.neighbours(layer)
            total = total + layer
        return nodes.split(total / (self.layers + 1))


class LightGcn(PairModel):
    """Under BPR's loss."""

    reads = OF_EMBEDDINGS
    reads_graph = True

    class Options(PairOptions):
        layers: int = Field(3, ge=1, le=16)
        negatives: Negatives = 6
        regularisation: Regularisation = 0.002

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        shared = {"dimensions": 64, "rounds": 60, "local_epochs": 2, "patience": 6}
        if config.clients == 1:
            return shared | {"learning_rate": 0.04}
        return shared | {"learning_rate": 0.08, "server_momentum": 0.7}

    def network(self, rng: Generator) -> PairNetwork:
        return LightGcnNetwork(self.options.layers)
