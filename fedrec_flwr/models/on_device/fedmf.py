"""FedMF (Chai et al., 2020): users keep their vectors, and send the gradients of the items'."""

from __future__ import annotations

from typing import Any

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.models.on_device.model import Copy, DeviceModel, DeviceOptions, Rate
from fedrec_flwr.models.unused import OF_EMBEDDINGS


class FedMf(DeviceModel):
    """The squared error of a dot product. The paper's ratings are 1 for a row and 0 for none."""

    reads = OF_EMBEDDINGS
    user_steps = 4

    class Options(DeviceOptions):
        item_rate: Rate = 2.0

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        return {
            "dimensions": 32,
            "rounds": 30,
            "local_epochs": 1,
            "learning_rate": 2.0,
            "weight_decay": 0.02,
            "server_momentum": 0.5,
            "patience": 6,
        }

    def logits(self, copy: Copy) -> np.ndarray:
        return copy.rows @ copy.user

    def user_gradient(self, copy: Copy, labels: np.ndarray) -> np.ndarray:
        return (self.logits(copy) - labels) @ copy.rows

    def gradient(self, copy: Copy, labels: np.ndarray) -> tuple[float, Copy]:
        errors = self.logits(copy) - labels
        return float(errors @ errors) / 2, Copy(errors @ copy.rows, errors[:, None] * copy.user)
