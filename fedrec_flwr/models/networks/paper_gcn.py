"""The federated GCN of Peng et al. (2025), as they describe it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor, nn

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.attributes.encoding import feature_names
from fedrec_flwr.models import base
from fedrec_flwr.models.base import Census, Sums
from fedrec_flwr.models.networks.pair_math import (
    pointwise_loss,
)
from fedrec_flwr.models.networks.pair_model import PairModel, Step
from fedrec_flwr.models.networks.pair_network import (
    Nodes,
    PairNetwork,
    Perceptron,
    Vectors,
)
from fedrec_flwr.models.networks.shapes import Hidden, Negatives
from fedrec_flwr.models.tensors import dropout, like
from fedrec_flwr.models.unused import OF_FEDAVG
from fedrec_flwr.storage import Arrays


class PaperGcnNetwork(PairNetwork):
    """Two GCN layers on attributes alone, and a perceptron on each pair of their outputs."""

    def __init__(
        self, inputs: int, width: int, hidden: Sequence[int], rate: float | None, rng: Generator
    ) -> None:
        from fedrec_flwr.models.networks.convolution import Convolution

        super().__init__()
        self.layer = Perceptron(width, width, (*hidden, 1), rng)
        self.gcn = nn.ModuleList(Convolution(size, width, rng) for size in (inputs or 1, width))
        self.inputs, self.rate = inputs, rate

    def forward(self, user: Tensor, item: Tensor, nodes: Nodes, rng: Generator | None) -> Vectors:
        sides = nodes.users.features, nodes.item_features
        features = np.vstack([np.pad(s, ((0, 0), (0, self.inputs - s.shape[1]))) for s in sides])
        if not self.inputs:  # a constant still lets the layers see degrees
            features = np.ones((len(features), 1), np.float32)
        edges = nodes.graph_with_loops.edges(user)
        hidden = dropout(torch.relu(self.gcn[0](like(features, user), *edges)), self.rate, rng)
        return self.layer.enter(*nodes.split(self.gcn[1](hidden, *edges)))

    def match(self, users: Tensor, items: Tensor) -> Tensor:
        return self.layer(users, items)[..., 0]


class PaperGcn(PairModel):
    """No user or item has an embedding of its own."""

    reads = OF_FEDAVG | {"dimensions", "dropout"}
    embeds_ids = False
    reads_attributes = True
    reads_graph = True
    steps_an_epoch = 1

    class Options(base.Options):
        hidden: Hidden = (128,)
        negatives: Negatives = 1
        positive_weight: float = Field(2.0, gt=0, allow_inf_nan=False)

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        return {
            "dimensions": 128,
            "learning_rate": 0.001,
            "dropout": 0.5,
            "weight_decay": 1e-5,
            "rounds": 20,
            "local_epochs": 10,
            "patience": 0,
            "min_rating": "none",
        }

    def prepare(self, sums: Sums, census: Census | None) -> Arrays:
        """Every item is a node, since none gets a learned row."""
        items = {"items": np.arange(len(self.public.catalogue))}
        return items if census is None else items | {"counts": census.counts}

    def network(self, rng: Generator) -> PairNetwork:
        of_users = len(feature_names(self.public.schema.user_attributes))
        inputs = max(of_users, self.public.catalogue.features.shape[1])
        rate = self.config.dropout
        return PaperGcnNetwork(inputs, self.dimensions, self.options.hidden, rate, rng)

    def loss(self, network: PairNetwork, users: Tensor, items: Tensor, step: Step) -> Tensor:
        logits = network.match(*step.pairs(users, items))
        return pointwise_loss(logits, self.options.positive_weight)
