"""Neural graph collaborative filtering (Wang et al., 2019)."""

from __future__ import annotations

from typing import Any

import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, normalize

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
    parameter,
)
from fedrec_flwr.models.networks.shapes import Negatives, glorot
from fedrec_flwr.models.tensors import dropout
from fedrec_flwr.models.unused import OF_EMBEDDINGS

_LEAK = 0.2


class NgcfNetwork(PairNetwork):
    """A node's vector is its embedding and every layer's output, side by side."""

    def __init__(self, width: int, layers: int, rate: float | None, rng: Generator) -> None:
        super().__init__()
        weights = [parameter(glorot(width, width, rng)) for _ in range(2 * layers)]
        self.sum, self.product = nn.ParameterList(weights[::2]), nn.ParameterList(weights[1::2])
        self.rate = rate

    def forward(self, user: Tensor, item: Tensor, nodes: Nodes, rng: Generator | None) -> Vectors:
        layers = [layer := torch.cat([user, item])]
        for of_sum, of_product in zip(self.sum, self.product, strict=True):
            around = nodes.graph.neighbours(layer)
            layer = leaky_relu((layer + around) @ of_sum + (layer * around) @ of_product, _LEAK)
            layers.append(normalize(layer := dropout(layer, self.rate, rng)))
        return nodes.split(torch.cat(layers, 1))


class Ngcf(PairModel):
    """Under BPR's loss."""

    reads = OF_EMBEDDINGS | {"dropout"}
    reads_graph = True

    class Options(PairOptions):
        layers: int = Field(3, ge=1, le=16)
        negatives: Negatives = 6
        regularisation: Regularisation = 0.005

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        shared = {"dimensions": 64, "dropout": 0.1, "rounds": 40, "patience": 6}
        if config.clients == 1:
            return shared | {"local_epochs": 2, "learning_rate": 0.01}
        return shared | {"local_epochs": 1, "learning_rate": 0.02, "server_momentum": 0.7}

    def network(self, rng: Generator) -> PairNetwork:
        return NgcfNetwork(self.dimensions, self.options.layers, self.config.dropout, rng)
