"""Finding and building the strategy that a run names, and what kind of replies it needs."""

from __future__ import annotations

import inspect
from dataclasses import asdict
from typing import Any, NamedTuple

from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import Strategy

import strategies
from fedrec_flwr.config import RunConfig
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.privacy.masks import FEWEST_CLIENTS
from fedrec_flwr.system.plugins import describe_failure, dropped_in, load_object, only_subclass
from server_app.strategy_settings import training_settings
from strategies.weighted_fedavg import clients_a_round

# Flower's own, with the arguments without which they would not differ from FedAvg or not converge.
_FLOWERS: dict[str, tuple[type[Strategy], dict[str, Any]]] = {
    "fedavg": (flower.FedAvg, {}),
    "fedavgm": (flower.FedAvgM, {}),
    "fedadam": (flower.FedAdam, {"eta": 0.03}),
    "fedyogi": (flower.FedYogi, {"eta": 0.03}),
    "fedadagrad": (flower.FedAdagrad, {"eta": 0.05}),
    "fedprox": (flower.FedProx, {"proximal_mu": 0.001}),
    "median": (flower.FedMedian, {}),
    "trimmed-mean": (flower.FedTrimmedAvg, {}),
    "krum": (flower.Krum, {}),
    "multi-krum": (flower.MultiKrum, {}),
    "dp-server-fixed": (flower.DifferentialPrivacyServerSideFixedClipping, {}),
    "dp-server-adaptive": (flower.DifferentialPrivacyServerSideAdaptiveClipping, {}),
    "dp-client-fixed": (flower.DifferentialPrivacyClientSideFixedClipping, {}),
    "dp-client-adaptive": (flower.DifferentialPrivacyClientSideAdaptiveClipping, {}),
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
    files = dropped_in(strategies)
    short = _short(name)
    if ":" in name:
        found = load_object(name, "strategy")
    elif short in files:
        found = only_subclass(files[short], Strategy, "strategy")
    elif short in _FLOWERS:
        found = _FLOWERS[short][0]
    else:
        names = ", ".join([*files, *_FLOWERS])
        raise FedrecError(f"strategy={name!r}: choose {names} or module:Class.")
    if not (isinstance(found, type) and issubclass(found, Strategy)):
        raise FedrecError(f"strategy={name!r} is not a flwr.serverapp.strategy.Strategy.")
    return found


def _short(name: str) -> str:
    return name.lower().replace("_", "-")


def runs_on_sums(kind: type[Strategy]) -> bool:
    """Whether one summed reply serves. Median and Krum subclass FedAvg, so types do not tell."""
    mean_based = getattr(kind, "sums_only", kind.aggregate_train in _MEAN_BASED)
    return bool(mean_based) and not is_robust(kind) and not hasattr(kind, "client_arrays")


def is_robust(kind: type[Strategy]) -> bool:
    """Whether it is meant to withstand bad clients, which a plain sum would let in."""
    return bool(getattr(kind, "robust", issubclass(kind, _ROBUST)))


def strategy_defaults(kind: type[Strategy]) -> dict[str, Any]:
    """Values for unset settings; they come before the model's."""
    defaults: dict[str, Any] = {"propagation_rounds": 0} if is_robust(kind) else {}
    return defaults | ({"server_momentum": 0.5} if issubclass(kind, flower.FedAvgM) else {})


class _Argument(NamedTuple):
    """One of a constructor's, maybe through `**kwargs`."""

    default: Any
    built_in: bool  # Flower or fedrec declares it
    direct: bool  # the class's own constructor names it


def build_strategy(kind: type[Strategy], config: RunConfig) -> Strategy:
    """Run settings reach the arguments that take them; `strategy-options` win."""
    declared = _arguments(kind)
    # A plug-in's own defaults stand, so these go only to arguments that Flower or we declare.
    suitable = _suitable(kind, config)
    values = {n: v for n, v in suitable.items() if n in declared and declared[n].built_in}
    if "seed" in declared:
        values["seed"] = config.seed
    fractions = sorted({"client_fraction", "fraction_train"} & declared.keys())
    if config.client_fraction < 1 and fractions:
        values[fractions[0]] = config.client_fraction
    options = {name.replace("-", "_"): value for name, value in config.strategy_options.items()}
    if "strategy" in declared:
        options |= _inner(options.get("strategy", declared["strategy"].default), config)
    # A subclass may itself pass an argument to its base class, so these are set afterwards.
    inherited = {n for n in values if declared[n].built_in and not declared[n].direct}
    strategy = _construct(kind, {n: v for n, v in values.items() if n not in inherited} | options)
    for name in inherited - options.keys():
        if hasattr(strategy, name) and getattr(strategy, name) == declared[name].default:
            setattr(strategy, name, values[name])
    if isinstance(strategy, flower.FedAvgM) and strategy.server_momentum:
        strategy.server_opt = True  # its constructor derives this from the momentum
    samples = fractions or "client_fraction" in training_settings(strategy)
    if config.client_fraction < 1 and not samples:
        raise FedrecError(f"client-fraction: {kind.__name__} takes no fraction_train.")
    return strategy


def _inner(named: Any, config: RunConfig) -> dict[str, Strategy]:
    """A wrapper's argument `strategy`, from a name or from a table of `name` and options."""
    if named is inspect.Parameter.empty:
        named = "fedavg"
    if not isinstance(named, str | dict):
        return {}
    options = {"name": named} if isinstance(named, str) else dict(named)
    if not isinstance(name := options.pop("name", None), str):
        raise FedrecError("strategy-options: write it as strategy={name='fedadam', eta=0.01}.")
    inner = config.changed(strategy=name, strategy_options=options)
    return {"strategy": build_strategy(strategy_class(name), inner)}


def _construct(kind: type[Strategy], arguments: dict[str, Any]) -> Strategy:
    try:
        return kind(**arguments)
    except FedrecError:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, TypeError) else describe_failure(error)
        raise FedrecError(
            f"{kind.__name__} cannot be built; see strategy-options. {cause}."
        ) from error


def _arguments(kind: type[Strategy]) -> dict[str, _Argument]:
    found: dict[str, _Argument] = {}
    for depth, base in enumerate(base for base in kind.__mro__[:-1] if "__init__" in vars(base)):
        built_in = base.__module__.startswith("flwr.") or base is strategies.WeightedFedAvg
        parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
        found = {p.name: _Argument(p.default, built_in, depth == 0) for p in parameters} | found
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
            break
    return found


def _suitable(kind: type[Strategy], config: RunConfig) -> dict[str, Any]:
    """A robust strategy is set to withstand a fifth of a round's clients, and at least one."""
    chosen = clients_a_round(config.clients, config.client_fraction)
    samples = config.client_fraction < 1
    bad = max(chosen // 5, 1) if chosen >= 3 else 0
    if issubclass(kind, flower.Bulyan):
        bad = max(chosen - 3, 0) // 4  # with more, it refuses to aggregate
    known, arguments = _FLOWERS.get(_short(config.strategy), (None, {}))
    return {
        # Flower's default minimum of 2 would wait for ever for one client.
        "min_train_nodes": min(FEWEST_CLIENTS, config.clients) if config.masked or samples else 1,
        "min_available_nodes": 1,
        "server_momentum": config.server_momentum,
        "num_sampled_clients": chosen,
        "num_malicious_nodes": bad,
        "num_nodes_to_select": chosen - 2 * bad,  # so that it holds with some clients lost
        "beta": min((bad + 0.25) / chosen, 0.49),
        **(asdict(config.budget) if config.budget else {}),
        **(arguments if known is kind else {}),
    }
