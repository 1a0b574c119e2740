"""LightGCN (He et al., 2020): embeddings smoothed over the graph, with no other weights."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedrec_flwr.config import RunConfig
from fedrec_flwr.models.baselines.local_graph import LocalGraph
from fedrec_flwr.models.baselines.pair_model import (
    Encoder,
    Nodes,
    PairModel,
    PairOptions,
    Regularisation,
)
from fedrec_flwr.models.baselines.shapes import Negatives
from fedrec_flwr.models.training import Parameters


class LightGcn(PairModel):
    """A node's vector is the mean of its embedding and of what each layer makes of it."""

    reads_graph = True

    class Options(PairOptions):
        layers: int = Field(3, ge=1, le=16)
        negatives: Negatives = 6
        regularisation: Regularisation = 0.002

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        shared = {"dimensions": 64, "rounds": 60, "local_epochs": 2, "patience": 6}
        if config.clients == 1:
            return shared | {"learning_rate": 0.04}
        return shared | {"learning_rate": 0.08, "server_momentum": 0.7}

    def encoder(self, nodes: Nodes) -> Encoder:
        graph = LocalGraph(nodes.users, nodes.item_degrees)

        def encode(weights: Parameters, _: np.random.Generator | None) -> tuple[Tensor, Tensor]:
            total = layer = torch.cat([weights["user"], weights["item"]])
            for _depth in range(self.options.layers):
                layer = graph.neighbours(layer)
                total = total + layer
            return nodes.split(total / (self.options.layers + 1))

        return encode
