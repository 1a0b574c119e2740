"""The form of a client's upload in a FedAvg round."""

from __future__ import annotations

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.limits import LIMITS
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.storage import Arrays, prefixed

LARGEST_CHANGE = 64.0  # of one weight in one round; more means that training has diverged
LARGEST_LOSS = 4096.0


def coordinate_scale(config: RunConfig) -> float:
    """The Laplace scale of `coordinate-epsilon`, or 0. A clipped coordinate spans twice `clip`."""
    assert config.clip is not None
    return 2 * config.clip / config.coordinate_epsilon if config.coordinate_epsilon else 0.0


def update_layout(weights: Arrays, config: RunConfig) -> dict[str, Expected]:
    """Under a budget the update travels alone: a row count or a loss would have to be paid for."""
    bound = LARGEST_CHANGE + 60 * coordinate_scale(config)
    update = prefixed("update", {name: Expected(w.shape, bound) for name, w in weights.items()})
    if config.budget:
        return update
    return update | {
        "rows": Expected((1,), 4 * LIMITS["rows"]),
        "loss": Expected((1,), LARGEST_LOSS),
        "held-back": Expected((1,), config.clients),
    }
