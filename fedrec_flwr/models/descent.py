"""Local training with torch, as all models share it: the device, the optimiser, FedProx."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.optim.adamw import adamw

from fedrec_flwr.config import RunConfig
from fedrec_flwr.errors import Refusal
from fedrec_flwr.models.base import Round, Trained
from fedrec_flwr.storage import Arrays

Parameters = dict[str, Tensor]


def pick_device(config: RunConfig) -> torch.device:
    """`auto` is a CUDA GPU if torch sees one."""
    if config.device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(config.device)
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": torch.mps.device_count()}
    if (device.index or 0) >= present[device.type]:
        raise Refusal(f"device={config.device}: torch sees no such device")
    return device


def descend(
    config: RunConfig,
    turn: Round,
    losses: Callable[[Parameters], Iterable[Tensor]],
    private: Arrays | None = None,
    pace: Mapping[str, float] | None = None,
    betas: tuple[float, float] = (0.9, 0.99),
) -> Trained:
    """One AdamW step for each loss that `losses` yields.

    `private` arrays are trained too, and stay on the client. `pace` scales the learning rate of
    the arrays that it names.
    """
    assert config.learning_rate is not None
    device, private = pick_device(config), private or {}
    parameters = {
        name: torch.tensor(array, device=device, requires_grad=True)
        for name, array in (turn.weights | private).items()
    }
    moments = {
        name: (torch.zeros_like(p), torch.zeros_like(p), torch.zeros((), device=device))
        for name, p in parameters.items()
    }
    pull = float(turn.instructions.get("proximal-mu", 0.0))
    anchors = {name: parameters[name].detach().clone() for name in turn.weights} if pull else {}
    total, steps = torch.zeros((), device=device), 0
    for loss in losses(parameters):
        total, steps = total + loss.detach(), steps + 1
        for name, anchor in anchors.items():
            loss = loss + pull / 2 * (parameters[name] - anchor).square().sum()
        gradients = torch.autograd.grad(loss, list(parameters.values()), allow_unused=True)
        with torch.no_grad():
            for (name, parameter), gradient in zip(parameters.items(), gradients, strict=True):
                if gradient is None or not gradient.numel():
                    continue
                mean, square, count = moments[name]
                # The functional form: building torch.optim.AdamW imports the compiler, for seconds.
                adamw(
                    [parameter], [gradient.contiguous()], [mean], [square], [], [count],
                    fused=True, amsgrad=False, beta1=betas[0], beta2=betas[1], eps=1e-8,
                    lr=config.learning_rate * (pace or {}).get(name, 1.0),
                    weight_decay=config.weight_decay or 0.0, maximize=False,
                )  # fmt: skip
    arrays = {name: p.detach().cpu().numpy() for name, p in parameters.items()}
    kept = {name: arrays.pop(name) for name in private}
    return Trained(arrays, float(total) / max(steps, 1), kept)


def like(array: np.ndarray, tensor: Tensor) -> Tensor:
    """The array on the device of a tensor."""
    return torch.as_tensor(array, device=tensor.device)


def dropout(values: Tensor, rate: float | None, generator: np.random.Generator) -> Tensor:
    """Torch's own draws from a global generator, which clients on several threads would share."""
    if not rate:
        return values
    kept = generator.random(tuple(values.shape), np.float32) >= rate
    return values * like(kept / np.float32(1 - rate), values)


def sparse_product(matrix: sparse.csr_array, dense: Tensor) -> Tensor:
    """matrix @ dense, with a gradient for `dense`. On a CPU, scipy's is several times quicker."""
    if dense.device.type == "cpu":
        return _SparseProduct.apply(matrix, dense)
    return bag_product(matrix, dense)


def bag_product(matrix: sparse.csr_array, dense: Tensor) -> Tensor:
    """`sparse_product` on any device."""
    columns, starts = (
        like(part.astype(np.int64), dense) for part in (matrix.indices, matrix.indptr)
    )
    return torch.nn.functional.embedding_bag(
        columns, dense, starts[:-1], mode="sum", per_sample_weights=like(matrix.data, dense)
    )


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrix: sparse.csr_array, dense: Tensor) -> Tensor:
        context.matrix = matrix
        return torch.from_numpy(matrix @ dense.detach().numpy())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, torch.from_numpy(context.matrix.T @ gradient.numpy())
