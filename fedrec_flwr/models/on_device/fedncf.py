"""FedNCF (Perifanis and Efraimidis, 2022), as NeuMF: a factorisation and a perceptron, fused."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.models.networks.shapes import Hidden, glorot
from fedrec_flwr.models.on_device.model import (
    Copy,
    DeviceModel,
    DeviceOptions,
    Rate,
    cross_entropy,
)
from fedrec_flwr.models.unused import OF_EMBEDDINGS
from fedrec_flwr.storage import Arrays


class FedNcf(DeviceModel):
    """The first half of an embedding is the factorisation's, and the second the perceptron's.

    The last row of a layer's weights is its bias.
    """

    reads = OF_EMBEDDINGS

    class Options(DeviceOptions):
        hidden: Hidden = (24, 12, 6)
        item_rate: Rate = 1.5
        layer_rate: Rate = 0.005

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        return {
            "dimensions": 24,
            "rounds": 25,
            "local_epochs": 2,
            "learning_rate": 3.0,
            "weight_decay": 0.015,
            "server_momentum": 0.7,
            "patience": 6,
        }

    @property
    def widths(self) -> tuple[int, int]:
        of_user, of_item = super().widths
        return 2 * of_user, 2 * of_item

    def initial_layers(self, generator: np.random.Generator) -> Arrays:
        shapes = itertools.pairwise((self.widths[0], *self.options.hidden, 1))
        layers = (np.pad(glorot(*shape, generator), ((0, 1), (0, 0))) for shape in shapes)
        # Small weights here would leave the factorisation without a gradient for many rounds.
        factors = {"factors": np.ones(self.widths[0] // 2)}
        return {str(depth): layer for depth, layer in enumerate(layers)} | factors

    def logits(self, copy: Copy) -> np.ndarray:
        return self._forward(copy)[0]

    def _forward(self, copy: Copy) -> tuple[np.ndarray, list[np.ndarray]]:
        """The logits, and each hidden layer's output."""
        half, first, outputs = len(copy.user) // 2, copy.layers["0"], []
        values = copy.rows[:, half:] @ first[half:-1]
        values += copy.user[half:] @ first[:half] + first[-1]
        for depth in range(1, len(self.options.hidden) + 1):
            outputs.append(np.maximum(values, 0, out=values))
            layer = copy.layers[str(depth)]
            values = values @ layer[:-1]
            values += layer[-1]
        products = copy.rows[:, :half] @ (copy.user[:half] * copy.layers["factors"])
        return values[:, 0] + products, outputs

    def gradient(self, copy: Copy, labels: np.ndarray) -> tuple[float, Copy]:
        logits, outputs = self._forward(copy)
        loss, errors = cross_entropy(logits, labels)
        half, ones, layers, back = len(copy.user) // 2, np.ones_like(errors), {}, errors[:, None]
        for depth, inputs in reversed([*enumerate(outputs, 1)]):
            layers[str(depth)] = np.concatenate([inputs.T @ back, ones[None] @ back])
            back = back.dot(copy.layers[str(depth)][:-1].T)
            back *= inputs > 0
        first, factors, total = copy.layers["0"], copy.layers["factors"], ones @ back
        parts = copy.user[half:, None] * total, copy.rows[:, half:].T @ back, total[None]
        pulled = errors @ copy.rows[:, :half]
        layers |= {"0": np.concatenate(parts), "factors": pulled * copy.user[:half]}
        user = np.concatenate([pulled * factors, first[:half] @ total])
        rows = errors[:, None] * (copy.user[:half] * factors), back @ first[half:-1].T
        return loss, Copy(user, np.concatenate(rows, 1), layers)
