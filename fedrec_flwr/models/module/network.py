"""Building a user's module, and calling it for scores or a loss in whichever form it has."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.module.inputs import COLUMNS, OF_A_PAIR, OF_A_USER, OF_THE_GRAPH, Inputs
from fedrec_flwr.models.networks.pair_math import take
from fedrec_flwr.models.training import Parameters

_GLOBAL_GENERATOR = threading.RLock()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Modules draw from torch's global generator, so one thread at a time may have it."""
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def sizes(users: int, items: int, user_features: int, item_features: int) -> dict[str, int]:
    """What a constructor may ask for, by the names of its arguments."""
    return {
        "num_users": users,
        "n_users": users,
        "num_items": items,
        "n_items": items,
        "num_nodes": users + items,
        "num_user_features": user_features,
        "num_item_features": item_features,
        "in_channels": user_features + item_features + 2,
    }


@cache
def named_arguments(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Of a method, without `self`, `*args` and `**kwargs`."""
    _, *found = inspect.signature(function).parameters.values()
    return {p.name: p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def tensors_of(module: nn.Module) -> Parameters:
    """Its parameters and buffers; tied ones under one name."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A module's class, with the arguments that do not depend on the data."""

    kind: type[nn.Module]
    arguments: Mapping[str, Any]

    def __post_init__(self) -> None:
        known = (*OF_A_USER, *OF_A_PAIR, *OF_THE_GRAPH)
        for name, argument in named_arguments(self.kind.forward).items():
            if name not in known and argument.default is argument.empty:
                raise FedrecError(
                    f"{self.kind.__name__}.forward takes {name!r}. It can have: {', '.join(known)}."
                )
        if not self.reads:
            raise FedrecError(
                f"{self.kind.__name__}.forward must take some of: {', '.join(known)}."
            )
        given = sizes(0, 0, 0, 0)
        for name, argument in named_arguments(self.kind.__init__).items():
            if name not in given | dict(self.arguments) and argument.default is argument.empty:
                raise FedrecError(
                    f"{self.kind.__name__} takes {name!r}. Give it in model-options, or use the "
                    f"names that fedrec fills in: {', '.join(given)}."
                )
        if clashing := [name for name in self.arguments if name in given]:
            raise FedrecError(f"model-options: {clashing[0]} follows from the data; leave it out.")

    @property
    def reads(self) -> list[str]:
        """The inputs that `forward` takes. PyG's optional `edge_weight` is left at its default."""
        arguments = named_arguments(self.kind.forward)
        taken = [n for n, a in arguments.items() if n not in COLUMNS or a.default is a.empty]
        return [name for name in (*OF_A_USER, *OF_A_PAIR, *OF_THE_GRAPH) if name in taken]

    @property
    def columns(self) -> set[str]:
        """The fields of the rows that those inputs hold, besides the items."""
        return {COLUMNS[name] for name in self.reads if name in COLUMNS}

    def reads_any(self, names: tuple[str, ...]) -> bool:
        """Whether `forward` takes one of these."""
        return any(name in names for name in self.reads)

    def build(self, inputs: Inputs, seed: int) -> Network:
        """For these users and items, on the CPU and in evaluation mode."""
        rows, taken = inputs.rows, named_arguments(self.kind.__init__)
        given = sizes(len(rows), rows.items, rows.features.shape[1], inputs.item_features.shape[1])
        with seeded(seed):
            module = self.kind(**{n: v for n, v in given.items() if n in taken}, **self.arguments)
            network = Network(module.float().cpu(), self, inputs).eval()
            if any(map(nn.parameter.is_lazy, tensors_of(module).values())):
                with torch.no_grad():
                    network.to(inputs.device).output(*np.zeros((3, 1), np.int64))
        return network.cpu()


class Network(nn.Module):
    """A module with its inputs. A line is a user, and the row before which their history stops."""

    def __init__(self, module: nn.Module, blueprint: Blueprint, inputs: Inputs) -> None:
        super().__init__()
        self.module, self.inputs, self._reads = module, inputs, blueprint.reads
        self.of_pairs = blueprint.reads_any(OF_A_PAIR)
        self.of_nodes = not (self.of_pairs or blueprint.reads_any(OF_A_USER))

    def using(self, tensors: Parameters, method: Callable[..., Tensor], *lines: Any) -> Tensor:
        """Call a method with `tensors` in place of the module's. Its buffers change in there."""
        named = {f"module.{name}": tensor for name, tensor in tensors.items()}
        result = torch.func.functional_call(self, named, (method, *lines))
        tensors.update(zip(tensors, named.values(), strict=True))
        return result

    def forward(self, method: Callable[..., Tensor], *lines: Any) -> Tensor:
        return method(*lines)

    def output(self, user: np.ndarray, end: np.ndarray, item: np.ndarray) -> Tensor:
        """What the module returns."""
        return self.module(**self.inputs.arguments(self._reads, user, end, item))

    def scores(self, user: np.ndarray, end: np.ndarray, items: np.ndarray | None = None) -> Tensor:
        """Lines x their own `items`, or x all items."""
        rows = self.inputs.rows
        if self.of_pairs:
            items = np.tile(np.arange(rows.items), (len(user), 1)) if items is None else items
            user, end = (np.repeat(part, items.shape[1]) for part in (user, end))
            return self.output(user, end, items.ravel()).reshape(items.shape)
        output = self.output(user, end, user[:0])
        if not self.of_nodes:
            output = output[:, -1] if output.dim() == 3 else output
            chosen = slice(rows.items)
            return (
                output[:, chosen] if items is None else output.gather(1, self.inputs.tensor(items))
            )
        if items is None:
            return take(output, user) @ output[len(rows) :].T
        return (take(output, user[:, None]) * take(output, items + len(rows))).sum(-1)

    def loss(self, row: np.ndarray, items: np.ndarray) -> Tensor:
        """Of predicting these rows. `items` has each one's item, and then its negatives."""
        inputs, loss = self.inputs, getattr(self.module, "loss", cross_entropy)
        user, every = inputs.rows.user[row], slice(inputs.rows.items)
        if self.of_pairs or self.of_nodes:
            return loss(self.scores(user, row, items), inputs.tensor(np.zeros_like(row)))
        output = self.output(user, row, user[:0])
        if output.dim() == 2:
            return loss(output[:, every], inputs.tensor(items[:, 0]))
        following = inputs.history(user, row + 1).ravel()
        real = np.flatnonzero(following < inputs.rows.items)
        return loss(take(output.flatten(0, 1), real)[:, every], inputs.tensor(following[real]))
