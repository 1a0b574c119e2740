"""One client's user-item graph under PyG's layers. Importing PyG takes seconds: do it late."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.nn import GCNConv, LGConv
from torch_geometric.utils import spmm

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.descent import like

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)", UserWarning)


class _SymmetricProduct(torch.autograd.Function):
    """Torch's own gradient transposes the matrix at every step, at several times the cost."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, dense: Tensor) -> Tensor:
        context.matrix = matrix
        return spmm(matrix, dense)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, spmm(context.matrix, gradient.contiguous())


class _Undirected:
    def message_and_aggregate(self, adj_t: Tensor, x: Tensor) -> Tensor:
        return _SymmetricProduct.apply(adj_t, x)


class _LightLayer(_Undirected, LGConv):
    pass


class _GcnLayer(_Undirected, GCNConv):
    pass


def _gcn_layer(inputs: int, outputs: int) -> _GcnLayer:
    with torch.device("meta"):  # holds no weights, so it draws none from the global generator
        return _GcnLayer(inputs, outputs, normalize=False)


# PyG compiles a class when its first layer is built, which two threads must not do at once.
_LIGHT_LAYER = _LightLayer(normalize=False)
_gcn_layer(1, 1)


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
        self._matrix = sparse.csr_array((values, (source, target)), (len(scale), len(scale)))
        self._edges: tuple[Tensor, Tensor | None] | None = None
        self._layers: dict[torch.Size, _GcnLayer] = {}

    def neighbours(self, nodes: Tensor) -> Tensor:
        """Each node's weighted sum over its neighbours: PyG's LGConv."""
        return _LIGHT_LAYER(nodes, *self._edges_beside(nodes))

    def convolve(self, nodes: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """PyG's GCNConv with these weights, inputs x outputs."""
        if weight.shape not in self._layers:
            self._layers[weight.shape] = _gcn_layer(*weight.shape)
        return torch.func.functional_call(
            self._layers[weight.shape],
            {"lin.weight": weight.T, "bias": bias},
            (nodes, *self._edges_beside(nodes)),
        )

    def _edges_beside(self, nodes: Tensor) -> tuple[Tensor, Tensor | None]:
        if self._edges is None:
            form = as_matrix if nodes.device.type == "cpu" else as_edge_list
            self._edges = form(self._matrix, nodes)
        return self._edges


def as_matrix(matrix: sparse.csr_array, nodes: Tensor) -> tuple[Tensor, None]:
    """The edges as PyG takes them for one sparse product."""
    starts, columns = (like(p.astype(np.int32), nodes) for p in (matrix.indptr, matrix.indices))
    return torch.sparse_csr_tensor(starts, columns, like(matrix.data, nodes), matrix.shape), None


def as_edge_list(matrix: sparse.csr_array, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """The edges as PyG takes them on any device."""
    edges = matrix.tocoo()
    return like(np.array(edges.coords, np.int64), nodes), like(edges.data, nodes)
