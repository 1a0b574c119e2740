"""DeepFM (Guo et al., 2017): a factorisation machine and a perceptron on shared embeddings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.attributes.encoding import Attribute
from fedrec_flwr.models.baselines.pair_math import (
    dot_products,
    enter_perceptron,
    initial_perceptron,
    perceptron,
    pointwise_loss,
    take,
)
from fedrec_flwr.models.baselines.pair_model import (
    Encoder,
    Nodes,
    PairModel,
    PairOptions,
    Regularisation,
    Step,
)
from fedrec_flwr.models.baselines.shapes import Hidden, Negatives
from fedrec_flwr.models.training import Parameters, like
from fedrec_flwr.storage import Arrays


class DeepFm(PairModel):
    """The fields are the user's id, the item's id and each attribute of either.

    An embedding's last value is its feature's linear weight. A vector holds the sum of one side's
    embeddings, the machine's terms within that side, and that side's part of the first layer.
    """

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

    @property
    def _attributes(self) -> dict[str, Sequence[Attribute]]:
        return {
            "user": self.public.schema.user_attributes,
            "item": self.public.catalogue.attributes,
        }

    def initial_layers(self, generator: np.random.Generator) -> Arrays:
        users, items = ((1 + len(side)) * self.dimensions for side in self._attributes.values())
        weights = initial_perceptron(users, items, (*self.options.hidden, 1), generator)
        for side, attributes in self._attributes.items():
            for field, attribute in enumerate(attributes):
                weights[f"{side}-field-{field}"] = self.new_table(len(attribute.labels), generator)
        return weights

    def encoder(self, nodes: Nodes) -> Encoder:
        features = {"user": nodes.users.features, "item": nodes.item_features}
        shares = {side: _shares(features[side], self._attributes[side]) for side in features}

        def fields(weights: Parameters, side: str) -> Tensor:
            pooled = [
                like(share, weights[side]) @ weights[f"{side}-field-{field}"]
                for field, share in enumerate(shares[side])
            ]
            return torch.stack([weights[side], *pooled], 1)

        def encode(weights: Parameters, _: np.random.Generator | None) -> tuple[Tensor, Tensor]:
            users, items = fields(weights, "user"), fields(weights, "item")
            deep = enter_perceptron(weights, users[..., :-1].flatten(1), items[..., :-1].flatten(1))
            return torch.cat([*_machine(users), deep[0]], 1), torch.cat(
                [*_machine(items), deep[1]], 1
            )

        return encode

    def match(self, weights: Parameters, users: Tensor, items: Tensor) -> Tensor:
        sums, terms, first = self._parts(weights, users, items)
        # Einsum turns all users against all items into one matrix product.
        all_pairs = users.dim() > items.dim()
        products = torch.einsum("...d,...d", *sums) if all_pairs else torch.mul(*sums).sum(-1)
        return products + (terms[0] + terms[1] + perceptron(weights, first[0], first[1]))[..., 0]

    def piece_loss(self, tensors: Parameters, step: Step) -> Tensor:
        """`match`, with each part picked by itself, which spares autograd putting them together."""
        sums, terms, first = self._parts(tensors, tensors["user-vectors"], tensors["item-vectors"])
        user, items = step.batch.user[:, None], step.batch.items
        ends = take(first[0], user), take(first[1], items)
        deep = perceptron(tensors, *ends, self.config.dropout, step.generator)[..., 0]
        linear = take(terms[0][:, 0], user) + take(terms[1][:, 0], items)
        return pointwise_loss(dot_products(sums[0], sums[1], user[:, 0], items) + linear + deep)

    def _parts(
        self, weights: Parameters, users: Tensor, items: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        sizes = [self.dimensions, 1, len(weights["layer-0/bias"])]
        return zip(users.split(sizes, -1), items.split(sizes, -1), strict=True)


def _shares(features: np.ndarray, attributes: Sequence[Attribute]) -> list[np.ndarray]:
    """For each attribute, the weights that average the embeddings of a node's values."""
    ends = np.cumsum([len(attribute.labels) for attribute in attributes], dtype=int)
    blocks = np.split(features, ends, axis=1)[:-1]
    return [block / np.maximum(block.sum(1, keepdims=True), 1) for block in blocks]


def _machine(fields: Tensor) -> tuple[Tensor, Tensor]:
    """The sum of one side's embeddings, and its linear terms plus the products among its fields."""
    embeddings, linear = fields[..., :-1], fields[..., -1]
    total = embeddings.sum(1)
    products = (total.square().sum(1) - embeddings.square().sum((1, 2))) / 2
    return total, (linear.sum(1) + products)[:, None]
