"""Finding and building the strategy that a run names, and what kind of replies it needs."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from dataclasses import asdict
from typing import Any

from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import Strategy

import strategies
from fedrec_flwr.config import RunConfig
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.plugins import load_object

# Flower's own, with the arguments without which they would not differ from FedAvg or not converge.
_FLOWERS: dict[str, tuple[type[Strategy], dict[str, Any]]] = {
    "fedavg": (flower.FedAvg, {}),
    "fedavgm": (flower.FedAvgM, {"server_momentum": 0.5}),
    "fedadam": (flower.FedAdam, {"eta": 0.03}),
    "fedyogi": (flower.FedYogi, {"eta": 0.03}),
    "fedadagrad": (flower.FedAdagrad, {"eta": 0.05}),
    "fedprox": (flower.FedProx, {"proximal_mu": 0.001}),
    "median": (flower.FedMedian, {}),
    "trimmed-mean": (flower.FedTrimmedAvg, {}),
    "krum": (flower.Krum, {}),
    "multi-krum": (flower.MultiKrum, {}),
}
_MEAN_BASED = {
    kind.aggregate_train
    for kind in (
        strategies.WeightedFedAvg,
        flower.FedAvg,
        flower.FedAvgM,
        flower.FedAdam,
        flower.FedYogi,
        flower.FedAdagrad,
    )
}
_ROBUST = (flower.FedMedian, flower.FedTrimmedAvg, flower.Krum, flower.MultiKrum, flower.Bulyan)


def strategy_class(name: str) -> type[Strategy]:
    """By `module:Class`, by the name of a file in `strategies/`, or by Flower's short name."""
    files = {m.name.replace("_", "-"): m.name for m in pkgutil.iter_modules(strategies.__path__)}
    short = name.lower().replace("_", "-")
    if ":" in name:
        found = load_object(name, "strategy")
    elif short in files:
        found = _only_strategy_in(f"strategies.{files[short]}")
    elif short in _FLOWERS:
        found = _FLOWERS[short][0]
    else:
        names = ", ".join([*files, *_FLOWERS])
        raise FedrecError(f"strategy={name!r}: choose {names} or module:Class.")
    if not (isinstance(found, type) and issubclass(found, Strategy)):
        raise FedrecError(f"strategy={name!r} is not a flwr.serverapp.strategy.Strategy.")
    return found


def _only_strategy_in(module: str) -> type[Strategy]:
    found = [
        kind
        for _, kind in inspect.getmembers(importlib.import_module(module), inspect.isclass)
        if issubclass(kind, Strategy) and kind.__module__ == module
    ]
    if len(found) != 1:
        raise FedrecError(
            f"strategy: {module} defines {len(found)} strategies; name one as {module}:Class."
        )
    return found[0]


def runs_on_sums(kind: type[Strategy]) -> bool:
    """Whether one summed reply serves. Median and Krum subclass FedAvg, so types do not tell."""
    return bool(getattr(kind, "sums_only", kind.aggregate_train in _MEAN_BASED))


def is_robust(kind: type[Strategy]) -> bool:
    """Whether it is meant to withstand bad clients, which a plain sum would let in."""
    return bool(getattr(kind, "robust", issubclass(kind, _ROBUST)))


def build_strategy(kind: type[Strategy], config: RunConfig) -> Strategy:
    """Run settings reach the arguments that take them; `strategy-options` win."""
    tolerated = config.clients // 5
    offered = {
        "client_fraction": config.client_fraction,
        "fraction_train": config.client_fraction,
        "seed": config.seed,
        # Flower's default minimum of 2 would wait for ever, and a secure sum needs 3.
        "min_train_nodes": min(config.clients, 3) if config.masked else 1,
        "min_available_nodes": 1,
        "num_malicious_nodes": tolerated,
        "num_nodes_to_select": config.clients - tolerated,
    }
    if issubclass(kind, strategies.WeightedFedAvg):
        offered |= {"server_momentum": config.server_momentum}
        offered |= asdict(config.budget) if config.budget else {}
    offered |= _FLOWERS.get(config.strategy.lower(), (kind, {}))[1]
    accepted = inspect.signature(kind).parameters
    arguments = {name: value for name, value in offered.items() if name in accepted}
    arguments |= {name.replace("-", "_"): value for name, value in config.strategy_options.items()}
    try:
        return kind(**arguments)
    except (TypeError, ValueError) as error:
        raise FedrecError(f"strategy-options do not suit {kind.__name__}: {error}.") from error
