"""One client's FedAvg round, as an upload that can be summed."""

from __future__ import annotations

import math

import numpy as np

from fedrec_flwr.models.base import Model, Round, Trained
from fedrec_flwr.privacy.fixed_point import Expected, Layout
from fedrec_flwr.privacy.noise import clip_norm, draw_noise
from fedrec_flwr.storage import Arrays, prefixed
from fedrec_flwr.updates import LARGEST_CHANGE, LARGEST_LOSS, coordinate_scale


def train_round(model: Model, turn: Round, total_rows: int | None) -> tuple[Arrays, Arrays]:
    """The upload and the new private state. With `total_rows`, the update is weighted n_k / n."""
    config, budget = model.config, model.config.budget
    assert config.clip is not None
    if budget and model.bounds_users:
        return prefixed("update", model.bounded_update(turn)), turn.private
    rows = len(turn.data.fit.item)
    trained = model.train(turn) if rows else Trained(turn.weights, 0.0, turn.private)
    layout = Layout({name: Expected(w.shape, LARGEST_CHANGE) for name, w in turn.weights.items()})
    change = _change(layout, turn, trained)
    sound = change is not None and (bool(budget) or abs(trained.loss) <= LARGEST_LOSS)
    if change is None or not sound:
        # Zeros, not an error: the other clients' masks must still cancel.
        change, rows = np.zeros(layout.size, np.float32), 0
        trained = Trained(turn.weights, 0.0, turn.private)
    if budget:
        # Any two clipped updates lie within twice the bound of each other.
        change = clip_norm(change, config.clip, budget.norm) / (2 * config.clip)
        return prefixed("update", layout.unflatten(change)), trained.private
    if scale := coordinate_scale(config):
        change = change.clip(-config.clip, config.clip) + draw_noise(layout.size, "laplace", scale)
    weight = rows / total_rows if total_rows else 1.0
    totals = {
        "rows": np.array([rows]),
        "loss": np.array([weight * trained.loss]),
        "held-back": np.array([not sound]),
    }
    return prefixed("update", layout.unflatten(weight * change)) | totals, trained.private


def _change(layout: Layout, turn: Round, trained: Trained) -> np.ndarray | None:
    """`None` if training has gone wrong."""
    shapes = {name: np.shape(array) for name, array in trained.weights.items()}
    if shapes != {name: array.shape for name, array in turn.weights.items()}:
        return None
    change = layout.flatten({name: trained.weights[name] - w for name, w in turn.weights.items()})
    return change if layout.admits(change) and not math.isnan(trained.loss) else None
