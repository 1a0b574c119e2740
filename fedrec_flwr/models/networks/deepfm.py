"""DeepFM (Guo et al., 2017): a factorisation machine and a perceptron on shared embeddings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from fedrec_flwr.config import RunConfig
from fedrec_flwr.models.networks.pair_math import (
    dot_products,
    pointwise_loss,
)
from fedrec_flwr.models.networks.pair_model import (
    PairModel,
    PairOptions,
    Regularisation,
    Step,
)
from fedrec_flwr.models.networks.pair_network import (
    Nodes,
    PairNetwork,
    Perceptron,
    Vectors,
    parameter,
)
from fedrec_flwr.models.networks.shapes import Hidden, Negatives
from fedrec_flwr.models.tensors import like
from fedrec_flwr.models.unused import OF_EMBEDDINGS


class DeepFmNetwork(PairNetwork):
    """The fields are the user's id, the item's id and each attribute of either.

    An embedding's last value is its feature's linear weight. A vector holds the sum of one side's
    embeddings, the machine's terms within that side, and that side's part of the first layer.
    """

    def __init__(self, perceptron: Perceptron, *fields: Sequence[np.ndarray]) -> None:
        super().__init__()
        self.layer = perceptron
        self.user_field, self.item_field = (nn.ParameterList(map(parameter, f)) for f in fields)

    def forward(self, user: Tensor, item: Tensor, nodes: Nodes, rng: Generator | None) -> Vectors:
        users = _fields(user, nodes.users.features, self.user_field)
        items = _fields(item, nodes.item_features, self.item_field)
        deep = self.layer.enter(users[..., :-1].flatten(1), items[..., :-1].flatten(1))
        return torch.cat([*_machine(users), deep[0]], 1), torch.cat([*_machine(items), deep[1]], 1)

    def parts(self, users: Tensor, items: Tensor) -> Iterator[Vectors]:
        """The three parts of the vectors."""
        deep = self.layer.sizes[0]
        sizes = [users.shape[-1] - 1 - deep, 1, deep]
        return zip(users.split(sizes, -1), items.split(sizes, -1), strict=True)

    def match(self, users: Tensor, items: Tensor) -> Tensor:
        sums, terms, first = self.parts(users, items)
        # Einsum turns all users against all items into one matrix product.
        all_pairs = users.dim() > items.dim()
        products = torch.einsum("...d,...d", *sums) if all_pairs else torch.mul(*sums).sum(-1)
        return products + (terms[0] + terms[1] + self.layer(*first))[..., 0]


class DeepFm(PairModel):
    """Under binary cross-entropy."""

    reads = OF_EMBEDDINGS | {"dropout"}
    reads_attributes = True

    class Options(PairOptions):
        hidden: Hidden = (16, 8)
        negatives: Negatives = 4
        regularisation: Regularisation = 0.01

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        shared = {"dimensions": 32, "rounds": 40, "patience": 6}
        if config.clients == 1:
            return shared | {"local_epochs": 2, "learning_rate": 0.015}
        return shared | {"local_epochs": 1, "learning_rate": 0.03, "server_momentum": 0.7}

    @property
    def table_width(self) -> int:
        return self.dimensions + 1

    def network(self, rng: Generator) -> PairNetwork:
        sides = self.public.schema.user_attributes, self.public.catalogue.attributes
        users, items = ((1 + len(side)) * self.dimensions for side in sides)
        perceptron = Perceptron(users, items, (*self.options.hidden, 1), rng)
        tables = ([self.new_table(len(field.labels), rng) for field in side] for side in sides)
        return DeepFmNetwork(perceptron, *tables)

    def loss(self, network: DeepFmNetwork, users: Tensor, items: Tensor, step: Step) -> Tensor:
        """`match`, with each part picked by itself, which spares autograd putting them together."""
        sums, terms, first = network.parts(users, items)
        deep = network.layer(*step.pairs(*first), self.config.dropout, step.generator)[..., 0]
        linear = torch.add(*step.pairs(terms[0][:, 0], terms[1][:, 0]))
        products = dot_products(*sums, step.batch.user, step.batch.items)
        return pointwise_loss(products + linear + deep)


def _fields(embeddings: Tensor, features: np.ndarray, tables: nn.ParameterList) -> Tensor:
    """Nodes x fields x width: the id's embedding, and the mean of each attribute's values'."""
    blocks = like(features, embeddings).split([len(table) for table in tables], 1) if tables else ()
    means = (b / b.sum(1, True).clamp(min=1) @ t for b, t in zip(blocks, tables, strict=True))
    return torch.stack([embeddings, *means], 1)


def _machine(fields: Tensor) -> tuple[Tensor, Tensor]:
    """The sum of one side's embeddings, and its linear terms plus the products among its fields."""
    embeddings, linear = fields[..., :-1], fields[..., -1]
    total = embeddings.sum(1)
    products = (total.square().sum(1) - embeddings.square().sum((1, 2))) / 2
    return total, (linear.sum(1) + products)[:, None]
