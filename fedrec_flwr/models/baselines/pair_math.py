"""The losses and the perceptron that pair models share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from fedrec_flwr.models.baselines.shapes import glorot
from fedrec_flwr.models.training import Parameters, dropout, like
from fedrec_flwr.storage import Arrays

# A matrix product scores so many pairs in the time that one takes to be picked out.
_DENSE, _MOST_CELLS = 64, 2**25


def take(table: Tensor, places: np.ndarray) -> Tensor:
    """table[places]. The gradient of plain indexing is slower, and sums in no fixed order."""
    rows = table.index_select(0, like(places.ravel(), table))
    return rows.reshape(*places.shape, *table.shape[1:])


def dot_products(users: Tensor, items: Tensor, user: np.ndarray, item: np.ndarray) -> Tensor:
    """Of each `user` with their line of `item`."""
    if not worth_one_product(len(users), len(items), item.size):
        return (take(users, user[:, None]) * take(items, item)).sum(-1)
    return take((users @ items.T).flatten(), user[:, None].astype(np.int64) * len(items) + item)


def worth_one_product(users: int, items: int, pairs: int) -> bool:
    """Whether scoring all users and items is quicker than picking so many pairs."""
    return users * items <= min(_DENSE * pairs, _MOST_CELLS)


def pairwise_loss(logits: Tensor) -> Tensor:
    """BPR's loss. The first column holds the positives."""
    return softplus(logits[:, 1:] - logits[:, :1]).mean()


def pointwise_loss(logits: Tensor, positive_weight: float = 1.0) -> Tensor:
    """Binary cross-entropy. The first column holds the positives."""
    total = positive_weight * softplus(-logits[:, 0]).sum() + softplus(logits[:, 1:]).sum()
    return total / logits.numel()


def squared_norms(table: Tensor, places: np.ndarray) -> Tensor:
    """The sum of the squares of table[places]."""
    uses = np.bincount(places.ravel(), minlength=len(table)).astype(np.float32)
    return _WeightedSquares.apply(table, like(uses, table))


class _WeightedSquares(torch.autograd.Function):
    """Autograd would make four more passes over the table."""

    @staticmethod
    def forward(context: Any, table: Tensor, weights: Tensor) -> Tensor:
        context.weighted = table * weights[:, None]
        return context.weighted.flatten() @ table.flatten()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.weighted * (2 * gradient), None


def sum_in_pieces(parts: Callable[[Parameters], Iterable[Tensor]], tensors: Parameters) -> Tensor:
    """sum(parts(tensors)) in value and gradient, with one part in memory at a time."""
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in tensors.items()}
    values = []
    for part in parts(leaves):
        part.backward()
        values.append(part.detach())
    slopes = [(tensors[n] * leaf.grad).sum() for n, leaf in leaves.items() if leaf.grad is not None]
    linear = torch.stack(slopes).sum()
    return torch.stack(values).sum() + (linear - linear.detach())


def initial_perceptron(
    user_width: int, item_width: int, sizes: Sequence[int], generator: np.random.Generator
) -> Arrays:
    """ReLU layers on a user's and an item's vector side by side. The last size is the output's."""
    first = glorot(user_width + item_width, sizes[0], generator)
    weights = {"layer-0/user": first[:user_width], "layer-0/item": first[user_width:]}
    for depth, shape in enumerate(itertools.pairwise(sizes), 1):
        weights[f"layer-{depth}/weight"] = glorot(*shape, generator)
    return weights | {f"layer-{depth}/bias": np.zeros(size) for depth, size in enumerate(sizes)}


def enter_perceptron(weights: Parameters, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
    """The first layer is a sum of two parts, so it costs once a user or item, not once a pair."""
    return users @ weights["layer-0/user"] + weights["layer-0/bias"], items @ weights[
        "layer-0/item"
    ]


def perceptron(
    weights: Parameters,
    users: Tensor,
    items: Tensor,
    rate: float | None = None,
    generator: np.random.Generator | None = None,
) -> Tensor:
    """The outputs for pairs of `enter_perceptron`'s parts. With a generator, dropout applies."""
    values, depth = users + items, 1
    while (weight := weights.get(f"layer-{depth}/weight")) is not None:
        values = torch.relu_(values)
        if generator:
            values = dropout(values, rate, generator)
        values, depth = values @ weight + weights[f"layer-{depth}/bias"], depth + 1
    return values
