"""A GCN layer on a client's graph. Importing PyG takes seconds: do it late."""

from __future__ import annotations

import numpy as np
from torch import Tensor
from torch_geometric.nn import LGConv

from fedrec_flwr.models.networks.local_graph import SymmetricProduct
from fedrec_flwr.models.networks.pair_network import parameter
from fedrec_flwr.models.networks.shapes import glorot


class Convolution(LGConv):
    """PyG's GCNConv on normalised edges, whose weights start from a generator that is given."""

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        super().__init__(normalize=False)
        self.weight = parameter(glorot(inputs, outputs, rng))
        self.bias = parameter(np.zeros(outputs))

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None) -> Tensor:
        return self.propagate(edge_index, x=x @ self.weight, edge_weight=edge_weight) + self.bias

    def message_and_aggregate(self, adj_t: Tensor, x: Tensor) -> Tensor:
        return SymmetricProduct.apply(adj_t, x)


# PyG compiles a class when its first layer is built, which two threads must not do at once.
Convolution(1, 1, np.random.default_rng(0))
