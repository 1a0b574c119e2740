"""One client's user-item graph, normalised as the graph baselines need it."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.tensors import bag_product, like

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)", UserWarning)


class SymmetricProduct(torch.autograd.Function):
    """Torch's own gradient, which PyG uses, transposes the matrix at each step, at 3x the cost."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, dense: Tensor) -> Tensor:
        context.matrix = matrix
        return matrix @ dense

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix @ gradient.contiguous()


class LocalGraph:
    """The users' nodes, then the items'. An edge weighs 1 / sqrt of its two nodes' degrees.

    With `item_degrees` over all clients, this is the client's part of the whole graph.
    """

    def __init__(
        self, users: Histories, item_degrees: np.ndarray | None = None, self_loops: bool = False
    ) -> None:
        of_items = users.per_item()
        if item_degrees is not None:
            of_items = np.maximum(of_items, item_degrees)
        scale = np.maximum(np.append(users.sizes, of_items) + self_loops, 1) ** -0.5
        ends = users.user, users.item + len(users)
        loops = np.arange(len(scale) * self_loops)
        source, target = np.concatenate([*ends, loops]), np.concatenate([*ends[::-1], loops])
        values = (scale[source] * scale[target]).astype(np.float32)
        self.matrix = sparse.csr_array((values, (source, target)), (len(scale), len(scale)))
        starts, columns = (p.astype(np.int32) for p in (self.matrix.indptr, self.matrix.indices))
        self._on_cpu = torch.sparse_csr_tensor(starts, columns, self.matrix.data, self.matrix.shape)

    def neighbours(self, nodes: Tensor) -> Tensor:
        """Each node's weighted sum over its neighbours, as PyG's LGConv gives it."""
        if nodes.device.type == "cpu":
            return SymmetricProduct.apply(self._on_cpu, nodes)
        return bag_product(self.matrix, nodes)

    def edges(self, nodes: Tensor) -> tuple[Tensor, Tensor | None]:
        """As PyG takes them: on a CPU a matrix, and elsewhere a list with weights."""
        return (self._on_cpu, None) if nodes.device.type == "cpu" else self.edge_list(nodes)

    def edge_list(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """On the device of `nodes`."""
        edges = self.matrix.tocoo()
        return like(np.array(edges.coords, np.int64), nodes), like(edges.data, nodes)
