"""The one local trainer: the device, AdamW, FedProx's term and SCAFFOLD's correction."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from fedrec_flwr.config import RunConfig
from fedrec_flwr.errors import Refusal
from fedrec_flwr.models.base import Round, Trained
from fedrec_flwr.models.tensors import like
from fedrec_flwr.storage import Arrays

Parameters = dict[str, Tensor]
Betas = tuple[float, float]
BETAS = (0.9, 0.99)
_ACCELERATOR = threading.RLock()


def pick_device(config: RunConfig) -> torch.device:
    """`auto` is a CUDA GPU if torch sees one."""
    if config.device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(config.device)
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": torch.mps.device_count()}
    if (device.index or 0) >= present[device.type]:
        hint = "; Ray shows a worker only one GPU, so use cuda there" if device.index else ""
        raise Refusal(f"device={config.device}: torch sees no such device{hint}")
    if device.type == "mps" and torch.__version__ < "2.10":  # which added embedding_bag there
        raise Refusal("device=mps needs torch 2.10 or newer")
    return device


def exclusively(device: torch.device) -> AbstractContextManager[object]:
    """Clients' threads take turns on a GPU: they would add up their memory, and crash `mps`."""
    return nullcontext() if device.type == "cpu" else _ACCELERATOR


def train_module(
    config: RunConfig,
    round_: Round,
    module: nn.Module,
    losses: Iterable[Tensor],
    rates: Mapping[str, float] | None = None,
    private: Arrays | None = None,
    betas: Betas = BETAS,
    array_name: Callable[[str], str] = str,
) -> Trained:
    """Load the round's weights into a module, and take one AdamW step for each of `losses`.

    `losses` must be lazy: each is computed after the step before it, on the device. Arrays are
    named as in `named_parameters()`, or as `array_name` turns those names. `private` ones are
    trained too, and stay on the client. `rates` scales the learning rate of those that it names.
    """
    device, arrays = pick_device(config), round_.weights | (private or {})
    with exclusively(device):
        parameters = load(module.to(device).train(), arrays, array_name)
        if unknown := arrays.keys() - parameters.keys():
            raise Refusal(f"the module has no parameter {min(unknown)!r}")
        return optimise(config, round_, parameters, losses, rates or {}, betas)


def weights_of(module: nn.Module) -> Arrays:
    """Copies of a module's parameters, under the names by which `train_module` loads them."""
    return {name: p.detach().cpu().numpy().copy() for name, p in module.named_parameters()}


def load(module: nn.Module, arrays: Arrays, array_name: Callable[[str], str] = str) -> Parameters:
    """Copy arrays, of any shape, into the parameters of their names, and give those."""
    named = {array_name(name): p for name, p in module.named_parameters()}
    loaded: Parameters = {name: named[name] for name in arrays if name in named}
    for name, parameter in loaded.items():
        parameter.data = copied(arrays[name], parameter.device)
    return loaded


def copied(array: np.ndarray, device: torch.device) -> Tensor:
    """The fused AdamW walks through memory, so all that it is given must have one layout."""
    return torch.from_numpy(np.array(array, np.float32, order="C")).to(device)


def optimise(
    config: RunConfig,
    round_: Round,
    parameters: Parameters,
    losses: Iterable[Tensor],
    rates: Mapping[str, float],
    betas: Betas,
) -> Trained:
    """One step for each of `losses`, on parameters that are on their device."""
    optimiser = _AdamW(config, parameters, rates, betas)
    mu = float(round_.instructions.get("proximal-mu", 0.0))
    start = {name: parameters[name].detach().clone() for name in round_.weights if mu}
    total: Tensor | float = 0.0
    steps = 0
    for loss in losses:
        total, steps = total + loss.detach(), steps + 1
        found = torch.autograd.grad(loss, list(parameters.values()), allow_unused=True)
        gradients = {
            name: gradient.to_dense() if gradient.is_sparse else gradient
            for name, gradient in zip(parameters, found, strict=True)
            if gradient is not None
        }
        for name, weight in start.items():
            gradients[name] = gradients.get(name, 0) + mu * (parameters[name].detach() - weight)
        if round_.correct:
            for name, array in round_.weights.items():
                own = gradients[name].cpu().numpy() if name in gradients else np.zeros_like(array)
                gradients[name] = like(round_.correct(name, own), loss).float()
        optimiser.step(gradients)
    arrays = {name: p.detach().cpu().numpy() for name, p in parameters.items()}
    weights = {name: arrays.pop(name) for name in round_.weights}
    return Trained(weights, float(total) / max(steps, 1), arrays)


class _AdamW:
    """The functional form: building `torch.optim.AdamW` imports the compiler, for seconds."""

    def __init__(
        self, config: RunConfig, parameters: Parameters, rates: Mapping[str, float], betas: Betas
    ) -> None:
        assert config.learning_rate is not None
        self._betas, self._decay = betas, config.weight_decay or 0.0
        self._groups: dict[float, dict[str, tuple[Tensor, ...]]] = {}
        for name, p in parameters.items():
            if p.numel():
                group = self._groups.setdefault(config.learning_rate * rates.get(name, 1.0), {})
                group[name] = p.detach(), torch.zeros_like(p), torch.zeros_like(p), p.new_zeros(())

    def step(self, gradients: Parameters) -> None:
        for rate, group in self._groups.items():
            found = [(gradients[n].contiguous(), *s) for n, s in group.items() if n in gradients]
            if found:
                slopes, values, means, squares, counts = map(list, zip(*found, strict=True))
                adamw(
                    values, slopes, means, squares, [], counts, fused=True, amsgrad=False,
                    beta1=self._betas[0], beta2=self._betas[1], eps=1e-8, lr=rate,
                    weight_decay=self._decay, maximize=False,
                )  # fmt: skip


def solve(matrices: Tensor, vectors: Tensor) -> Tensor:
    """A singular matrix gives NaN, as all that has diverged does. `mps` solves on the CPU."""
    device = "cpu" if matrices.device.type == "mps" else matrices.device
    return torch.linalg.solve_ex(matrices.to(device), vectors.to(device))[0].to(matrices.device)
