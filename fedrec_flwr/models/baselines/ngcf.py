"""Neural graph collaborative filtering (Wang et al., 2019)."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import leaky_relu, normalize

from fedrec_flwr.config import RunConfig
from fedrec_flwr.models.baselines.local_graph import LocalGraph
from fedrec_flwr.models.baselines.pair_model import (
    Encoder,
    Nodes,
    PairModel,
    PairOptions,
    Regularisation,
)
from fedrec_flwr.models.baselines.shapes import Negatives, glorot
from fedrec_flwr.models.training import Parameters, dropout
from fedrec_flwr.storage import Arrays

_LEAK = 0.2


class Ngcf(PairModel):
    """A node's vector is its embedding and every layer's output, side by side."""

    reads_graph = True

    class Options(PairOptions):
        layers: int = Field(3, ge=1, le=16)
        negatives: Negatives = 6
        regularisation: Regularisation = 0.005

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        shared = {
            "dimensions": 64,
            "dropout": 0.1,
            "rounds": 40,
            "patience": 6,
        }
        if config.clients == 1:
            return shared | {"local_epochs": 2, "learning_rate": 0.01}
        return shared | {"local_epochs": 1, "learning_rate": 0.02, "server_momentum": 0.7}

    def initial_layers(self, generator: np.random.Generator) -> Arrays:
        return {
            f"{name}-{depth}": glorot(self.dimensions, self.dimensions, generator)
            for depth in range(self.options.layers)
            for name in ("sum", "product")
        }

    def encoder(self, nodes: Nodes) -> Encoder:
        graph = LocalGraph(nodes.users, nodes.item_degrees)

        def encode(
            weights: Parameters, generator: np.random.Generator | None
        ) -> tuple[Tensor, Tensor]:
            layer = torch.cat([weights["user"], weights["item"]])
            layers = [layer]
            for depth in range(self.options.layers):
                around = graph.neighbours(layer)
                summed = (layer + around) @ weights[f"sum-{depth}"]
                layer = leaky_relu(summed + (layer * around) @ weights[f"product-{depth}"], _LEAK)
                if generator:
                    layer = dropout(layer, self.config.dropout, generator)
                layers.append(normalize(layer))
            return nodes.split(torch.cat(layers, 1))

        return encode
