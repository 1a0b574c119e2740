"""The federated GCN of Peng et al. (2025), as they describe it."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.attributes.encoding import feature_names
from fedrec_flwr.models import base
from fedrec_flwr.models.base import Census, Sums
from fedrec_flwr.models.baselines.local_graph import LocalGraph
from fedrec_flwr.models.baselines.pair_math import (
    enter_perceptron,
    initial_perceptron,
    perceptron,
    pointwise_loss,
)
from fedrec_flwr.models.baselines.pair_model import Encoder, Nodes, PairModel, Step
from fedrec_flwr.models.baselines.shapes import Hidden, Negatives, glorot
from fedrec_flwr.models.training import Parameters, dropout, like
from fedrec_flwr.storage import Arrays


class PaperGcn(PairModel):
    """Two GCN layers on attributes alone: no user or item has an embedding of its own."""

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

    @property
    def _inputs(self) -> int:
        """The wider side's number of features; 0 if the data has no attributes."""
        of_users = len(feature_names(self.public.schema.user_attributes))
        return max(of_users, self.public.catalogue.features.shape[1])

    def prepare(self, sums: Sums, census: Census | None) -> Arrays:
        """Every item is a node, since none gets a learned row."""
        items = {"items": np.arange(len(self.public.catalogue))}
        return items if census is None else items | {"counts": census.counts}

    def initial_layers(self, generator: np.random.Generator) -> Arrays:
        width = self.dimensions
        weights = initial_perceptron(width, width, (*self.options.hidden, 1), generator)
        for depth, inputs in enumerate((self._inputs or 1, width)):
            weights[f"gcn-{depth}/weight"] = glorot(inputs, width, generator)
            weights[f"gcn-{depth}/bias"] = np.zeros(width)
        return weights

    def encoder(self, nodes: Nodes) -> Encoder:
        from fedrec_flwr.models.papers.convolution import Convolution

        convolve = Convolution(LocalGraph(nodes.users, self_loops=True))
        sides = nodes.users.features, nodes.item_features
        features = np.vstack([np.pad(s, ((0, 0), (0, self._inputs - s.shape[1]))) for s in sides])
        if not self._inputs:  # a constant still lets the layers see degrees
            features = np.ones((len(features), 1), np.float32)

        def encode(
            weights: Parameters, generator: np.random.Generator | None
        ) -> tuple[Tensor, Tensor]:
            first, second = ((weights[f"gcn-{d}/weight"], weights[f"gcn-{d}/bias"]) for d in (0, 1))
            hidden = torch.relu(convolve(like(features, first[0]), *first))
            if generator:
                hidden = dropout(hidden, self.config.dropout, generator)
            return enter_perceptron(weights, *nodes.split(convolve(hidden, *second)))

        return encode

    def match(self, weights: Parameters, users: Tensor, items: Tensor) -> Tensor:
        return perceptron(weights, users, items)[..., 0]

    def loss(self, weights: Parameters, users: Tensor, items: Tensor, step: Step) -> Tensor:
        return pointwise_loss(self.match(weights, users, items), self.options.positive_weight)
