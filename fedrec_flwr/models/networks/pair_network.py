"""The module that gives users and items their vectors and matches them, and its layers.

Layers start from the generator that they are given. Torch's own draw from a global one, which
clients on several threads would share.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.networks.local_graph import LocalGraph
from fedrec_flwr.models.networks.shapes import glorot
from fedrec_flwr.models.tensors import dropout
from fedrec_flwr.storage import Arrays

Vectors = tuple[Tensor, Tensor]  # the users' and the items'


@dataclass(frozen=True)
class Nodes:
    """Some users, with their liked rows, and the items by which those rows are numbered."""

    users: Histories
    item_features: np.ndarray
    fixed: Arrays = field(default_factory=dict)  # from `prepare`
    items: np.ndarray | None = None  # their places in the catalogue, unless they are all of it

    @cached_property
    def graph(self) -> LocalGraph:
        """With the items' degrees over all clients."""
        return LocalGraph(self.users, None if self.items is None else self.fixed.get("counts"))

    @cached_property
    def graph_with_loops(self) -> LocalGraph:
        """With this client's own degrees."""
        return LocalGraph(self.users, self_loops=True)

    def split(self, vectors: Tensor) -> Vectors:
        """The users' and the items' part of one vector a node."""
        users, items = vectors.split([len(self.users), self.users.items])
        return users, items


class PairNetwork(nn.Module):
    """Matrix factorisation: vectors are embeddings, and a pair scores their dot product.

    The tables are empty until they are loaded: `item` is shared, and `user` stays with its client.
    """

    def __init__(self) -> None:
        super().__init__()
        self.user, self.item = empty_table(), empty_table()

    def forward(self, user: Tensor, item: Tensor, nodes: Nodes, rng: Generator | None) -> Vectors:
        """From the embeddings of `nodes`; either side may be empty. `rng` turns dropout on."""
        return user, item

    def match(self, users: Tensor, items: Tensor) -> Tensor:
        """The logits of pairs of vectors, which broadcast."""
        return (users * items).sum(-1)

    @property
    def matches_by_dot(self) -> bool:
        """Whether one matrix product scores all pairs."""
        return type(self).match is PairNetwork.match


def array_name(parameter_name: str) -> str:
    """As a saved model has it: `layer.0.bias` is `layer-0/bias`."""
    return re.sub(r"_|\.(?=\d)", "-", parameter_name).replace(".", "/")


def parameter(array: np.ndarray) -> nn.Parameter:
    """A copy in single precision."""
    return nn.Parameter(torch.tensor(array, dtype=torch.float32))


def empty_table() -> nn.Parameter:
    """For a table whose size follows from the data."""
    return nn.Parameter(torch.empty(0, 0))


class Dense(nn.Module):
    """A linear layer."""

    def __init__(self, inputs: int, outputs: int, rng: Generator) -> None:
        super().__init__()
        self.weight = parameter(glorot(inputs, outputs, rng))
        self.bias = parameter(np.zeros(outputs))

    def forward(self, values: Tensor) -> Tensor:
        return values @ self.weight + self.bias


class Perceptron(nn.ModuleList):
    """ReLU layers on a user's and an item's vector side by side. The last size is the output's."""

    def __init__(self, of_user: int, of_item: int, sizes: Sequence[int], rng: Generator) -> None:
        user, item = np.split(glorot(of_user + of_item, sizes[0], rng), [of_user])
        arrays = {"user": user, "item": item, "bias": np.zeros(sizes[0])}
        super().__init__([nn.ParameterDict({n: parameter(array) for n, array in arrays.items()})])
        self.sizes = sizes
        self.extend(Dense(*shape, rng) for shape in itertools.pairwise(sizes))

    def enter(self, users: Tensor, items: Tensor) -> Vectors:
        """The first layer's two terms, which cost once a user or item, and not once a pair."""
        first = cast(nn.ParameterDict, self[0])
        return users @ first["user"] + first["bias"], items @ first["item"]

    def forward(
        self, users: Tensor, items: Tensor, rate: float | None = None, rng: Generator | None = None
    ) -> Tensor:
        """The outputs for pairs of `enter`'s terms."""
        values = users + items
        for layer in itertools.islice(self, 1, None):
            values = layer(dropout(torch.relu_(values), rate, rng))
        return values
