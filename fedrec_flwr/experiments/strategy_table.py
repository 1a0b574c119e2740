"""What each strategy of a comparison added, and all else in which their runs differed."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fedrec_flwr.config import parse
from fedrec_flwr.experiments.comparison import Comparison, Entry
from fedrec_flwr.experiments.results import BEFORE_FEDAVG, Result
from fedrec_flwr.reports.content import Block, Cell, Table
from fedrec_flwr.reports.wording import gain_text, metric_name, setting_text
from server_app.strategy_choice import build_strategy, is_robust, strategy_class
from server_app.strategy_settings import training_settings

_ROBUST = (
    "Without propagation, a robust strategy also takes item counts and validation from the median "
    "client. Under it, gcn and dnn have no graph unless propagation-rounds is given."
)


def strategy_tables(comparison: Comparison) -> list[Block]:
    """One for each model and budget that has a named strategy."""
    rivals: dict[Entry, list[Entry]] = {}
    for entry in comparison.results:
        if entry.strategy:
            rivals.setdefault(replace(entry, strategy=""), []).append(entry)
    return [
        _table(comparison, entries, family.label, f"strategies-{n}" if n > 1 else "strategies")
        for n, (family, entries) in enumerate(rivals.items(), 1)
    ]


def _table(comparison: Comparison, entries: list[Entry], title: str, name: str) -> Table:
    results, metric = [comparison.results[entry] for entry in entries], comparison.metric
    scores = [comparison.score(entry) for entry in entries]
    before = [result.metric(metric, BEFORE_FEDAVG) for result in results]
    settings = [_settings(result) for result in results]
    differing = [key for key in settings[0] if any(s[key] != settings[0][key] for s in settings)]
    columns: dict[str, list[Cell]] = {
        "strategy": [entry.strategy for entry in entries],
        metric_name(metric): [*scores],
        "before FedAvg": [*before],
        "FedAvg adds": [
            gain_text(score.mean, start.mean) if start else ""
            for score, start in zip(scores, before, strict=True)
        ],
        "rounds": [f"{np.mean(result.values('rounds')):.3g}" for result in results],
        "best round": [f"{np.mean(result.values('best-round')):.3g}" for result in results],
        "clients a round": [_clients_a_round(result) for result in results],
    }
    columns |= {key: [_text(own[key]) for own in settings] for key in differing}
    columns = {header: column for header, column in columns.items() if any(column)}
    notes = ["Every run setting that has no column is the same for all."] if entries[1:] else []
    for entry, own in zip(entries, settings, strict=True):
        if is_robust(strategy_class(entry.strategy)) and not own["propagation-rounds"]:
            notes.append(_ROBUST)
            break
    rows = list(zip(*columns.values(), strict=True))
    return Table(title, list(columns), rows, " ".join(notes), name=name)


def _settings(result: Result) -> dict[str, Any]:
    """As they took effect: a strategy without momentum ignores the model's default."""
    config = parse(settings := result.first["config"])
    held = training_settings(build_strategy(strategy_class(config.strategy), config))
    settings = settings | {"server-momentum": held.get("server_momentum", 0.0)}
    return {key: value for key, value in settings.items() if key not in ("strategy", "out")}


def _clients_a_round(result: Result) -> str:
    rounds = [entry for record in result.records for entry in record["history"]]
    counts = [entry["clients"] for entry in rounds if "clients" in entry]
    return f"{np.mean(counts):.4g}" if counts else ""


def _text(setting: Any) -> str:
    return "" if setting is None else setting_text(setting)
