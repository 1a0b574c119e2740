"""The products and losses that pair models share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from fedrec_flwr.models.tensors import like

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
    return like(uses, table) @ (table * table).sum(1)


def sum_in_pieces(
    parts: Callable[..., Iterable[Tensor]], inputs: Sequence[Tensor], module: nn.Module
) -> Tensor:
    """sum(parts(*inputs)), with one part in memory at a time.

    It has the sum's gradient, by the inputs and by the parameters of the module that `parts` calls.
    """
    leaves, values = [tensor.detach().requires_grad_() for tensor in inputs], []
    module.zero_grad()
    for part in parts(*leaves):
        part.backward()
        values.append(part.detach())
    pairs = zip([*inputs, *module.parameters()], [*leaves, *module.parameters()], strict=True)
    linear = torch.stack(
        [(t * leaf.grad).sum() for t, leaf in pairs if leaf.grad is not None]
    ).sum()
    return torch.stack(values).sum() + (linear - linear.detach())
