"""Torch operations on numpy's arrays, scipy's matrices and a client's own random generator."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor


def like(array: np.ndarray, tensor: Tensor) -> Tensor:
    """The array on the device of a tensor. Torch takes no reversed or read-only view."""
    return torch.as_tensor(np.require(array, requirements=["C", "W"]), device=tensor.device)


def dropout(values: Tensor, rate: float | None, generator: np.random.Generator | None) -> Tensor:
    """Torch's own draws from a global generator, which clients on several threads would share."""
    if not (rate and generator):
        return values
    kept = generator.random(tuple(values.shape), np.float32) >= rate
    return values * like(kept / np.float32(1 - rate), values)


def sparse_product(matrix: sparse.csr_array, dense: Tensor) -> Tensor:
    """matrix @ dense, with a gradient for `dense`. On a CPU, scipy's is several times quicker."""
    if dense.device.type == "cpu":
        return _SparseProduct.apply(matrix, dense)
    return bag_product(matrix, dense)


def bag_product(matrix: sparse.csr_array, dense: Tensor) -> Tensor:
    """`sparse_product` on any device."""
    columns, starts = (
        like(part.astype(np.int64), dense) for part in (matrix.indices, matrix.indptr)
    )
    return torch.nn.functional.embedding_bag(
        columns, dense, starts[:-1], mode="sum", per_sample_weights=like(matrix.data, dense)
    )


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrix: sparse.csr_array, dense: Tensor) -> Tensor:
        context.matrix = matrix
        return torch.from_numpy(matrix @ dense.detach().numpy())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, torch.from_numpy(context.matrix.T @ gradient.numpy())
