"""PFedRec (Zhang et al., 2023): each user has a score function, and fine-tunes the items' rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import expit

from fedrec_flwr.config import RunConfig
from fedrec_flwr.models.on_device.model import (
    Copy,
    DeviceModel,
    DeviceOptions,
    Rate,
    cross_entropy,
)
from fedrec_flwr.models.unused import OF_EMBEDDINGS


class PFedRec(DeviceModel):
    """The score function is one linear layer, whose bias is the last of the user's weights."""

    reads = OF_EMBEDDINGS
    user_steps = 1
    ranks_by_own_rows = True

    class Options(DeviceOptions):
        # Held-out items are among a user's negatives too, so large steps of their own rows harm.
        item_rate: Rate = 0.5
        server_step: Rate = 4.0

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        return {
            "dimensions": 32,
            "rounds": 30,
            "local_epochs": 1,
            "batch_size": 256,
            "learning_rate": 4.0,
            "weight_decay": 0.02,
            "server_momentum": 0.7,
            "patience": 6,
        }

    @property
    def widths(self) -> tuple[int, int]:
        of_user, of_item = super().widths
        return of_user + 1, of_item

    def logits(self, copy: Copy) -> np.ndarray:
        return copy.rows @ copy.user[:-1] + copy.user[-1]

    def user_gradient(self, copy: Copy, labels: np.ndarray) -> np.ndarray:
        return _by_user(expit(self.logits(copy)) - labels, copy)

    def gradient(self, copy: Copy, labels: np.ndarray) -> tuple[float, Copy]:
        loss, errors = cross_entropy(self.logits(copy), labels)
        return loss, Copy(_by_user(errors, copy), errors[:, None] * copy.user[:-1])


def _by_user(errors: np.ndarray, copy: Copy) -> np.ndarray:
    return np.concatenate([errors @ copy.rows, errors.sum(keepdims=True)])
