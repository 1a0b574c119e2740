"""Gradient descent on plain arrays, for a model that has no module."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from torch import Tensor

from fedrec_flwr.config import RunConfig
from fedrec_flwr.models.base import Round, Trained
from fedrec_flwr.models.tensors import like
from fedrec_flwr.models.training import (
    BETAS,
    Betas,
    Parameters,
    copied,
    exclusively,
    optimise,
    pick_device,
)
from fedrec_flwr.storage import Arrays

__all__ = ["descend", "like"]  # all that such a model needs


def descend(
    config: RunConfig,
    round_: Round,
    losses: Callable[[Parameters], Iterable[Tensor]],
    private: Arrays | None = None,
    rates: Mapping[str, float] | None = None,
    betas: Betas = BETAS,
) -> Trained:
    """`train_module` without a module: `losses` is given the arrays, as tensors by name."""
    device, arrays = pick_device(config), round_.weights | (private or {})
    with exclusively(device):
        parameters = {n: copied(array, device).requires_grad_() for n, array in arrays.items()}
        return optimise(config, round_, parameters, losses(parameters), rates or {}, betas)
