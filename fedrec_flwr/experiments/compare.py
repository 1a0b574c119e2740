"""`fedrec compare`: popularity, each client alone, federated and centralised, on one split."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from fedrec_flwr.config import RunConfig, parse
from fedrec_flwr.data.partitioned import PartitionedData, read_data
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.evaluation.metrics import LIST_KEYS, USER_KEYS
from fedrec_flwr.experiments import trials
from fedrec_flwr.experiments.choices import VARIED_IN_A_COMPARISON
from fedrec_flwr.experiments.compare_page import ComparisonPage
from fedrec_flwr.experiments.comparison import Comparison, Entry, Setup
from fedrec_flwr.experiments.publishing import Findings, publish
from fedrec_flwr.experiments.study import conduct, seeds_from
from fedrec_flwr.models.alone import centralised as centralised_config
from fedrec_flwr.models.registry import refuse_unused, unused_settings, with_defaults
from fedrec_flwr.system.progress import Progress
from server_app.strategy_choice import is_robust, strategy_class


def compare(
    settings: Mapping[str, Any],
    *,
    seeds: int = 3,
    metric: str = "ndcg@20",
    alone: bool = True,
    centralised: bool = True,
    progress: Progress | None = None,
) -> Findings:
    """`settings` are a run's, but those that vary may hold a list, or values between commas."""
    if metric not in USER_KEYS:
        raise FedrecError(f"metric={metric!r}: choose {', '.join(LIST_KEYS)} or auc.")
    fixed = {key: value for key, value in settings.items() if key not in VARIED_IN_A_COMPARISON}
    base = trials.experiment_config(fixed)
    chosen = {key: _values(settings, key) for key in VARIED_IN_A_COMPARISON}
    budgets = [epsilon for epsilon in chosen["epsilon"] if epsilon is not None]
    if not budgets and (chosen["trust"], chosen["mechanism"]) != ([base.trust], [base.mechanism]):
        raise FedrecError("trust and mechanism describe a budget; give an epsilon with them.")
    # Read once, as the strictest run needs it, so that all runs see the same rows.
    dataset = read_data(base.changed(epsilon=budgets[0]) if budgets else base)
    base = trials.pinned(base, dataset)
    partitioned = PartitionedData.of(dataset, base)
    if partitioned.clients == 1:
        raise FedrecError("clients=1 is centralised training; a comparison needs a federation.")
    if not len(partitioned.rows.hidden.liked.item):
        raise FedrecError(f"split={base.split} leaves no test rows, so nothing can be compared.")
    entries = dict(_entries(base, chosen, budgets, alone))
    refuse_unused(*(config for entry, config in entries.items() if entry.setup == Setup.FEDERATED))
    planned = {
        entry: trials.Trial(entry.label, config)
        for entry, config in entries.items()
        if centralised or entry.setup != Setup.CENTRALISED
    }
    out, progress = parse(fixed).out, progress or Progress()
    study = conduct("compare", dataset, planned, seeds_from(base.seed, seeds), out, progress)
    comparison = Comparison(study, metric)
    page = ComparisonPage(comparison, base.changed(clients=partitioned.clients)).page()
    frames = {"results": comparison.means(), "runs": comparison.runs()}
    if not (clients := comparison.clients()).empty:
        frames["clients"] = clients
    return publish(comparison.study, page, **frames)


def _values(settings: Mapping[str, Any], key: str) -> list[Any]:
    """Checked, and without repeats."""
    given = settings.get(key, [])
    values = [
        part.strip() if isinstance(part, str) else part
        for value in (given if isinstance(given, list | tuple) else [given])
        for part in (value.split(",") if isinstance(value, str) else [value])
    ]
    parsed = [parse({key: value}) for value in values] or [parse()]
    return list(dict.fromkeys(getattr(config, key) for config in parsed))


def _entries(
    base: RunConfig, chosen: Mapping[str, list[Any]], epsilons: list[float], alone: bool
) -> Iterator[tuple[Entry, RunConfig]]:
    yield Entry(Setup.BASELINE, baseline="popularity"), trials.popularity(base)
    several = len(chosen["strategy"]) > 1
    budgets = itertools.product(chosen["mechanism"], chosen["trust"], sorted(epsilons))
    budgeted = [{}, *({"mechanism": m, "trust": t, "epsilon": e} for m, t, e in budgets)]
    for model in chosen["model"]:
        own = trials.reset(base, ["rounds"] if model == "popularity" else [], model=model)
        for strategy, budget in itertools.product(chosen["strategy"], budgeted):
            config = own.changed(strategy=strategy, train_alone=alone, **budget)
            config = _with_the_usual_graph(config) if several else config
            named = strategy if several or strategy != base.strategy else ""
            yield Entry(Setup.FEDERATED, model, named, config.budget), config
        yield Entry(Setup.CENTRALISED, model), centralised_config(own)


def _with_the_usual_graph(config: RunConfig) -> RunConfig:
    """A robust strategy would drop the graph, and so train another model than its rivals."""
    if not is_robust(strategy_class(config.strategy)):
        return config
    usual = with_defaults(config).propagation_rounds
    pinned = config.filled(propagation_rounds=usual)
    return config if "propagation_rounds" in unused_settings(pinned) else pinned
