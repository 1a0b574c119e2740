"""The settings that are a model's to read, and why a run would ignore one.

A model declares those that it reads in the class attribute `reads`, by their underscored names.
"""

from __future__ import annotations

from collections.abc import Set

from fedrec_flwr.config import RunConfig

_OF_A_ROUND = frozenset({
    "learning_rate", "weight_decay", "local_epochs", "batch_size", "patience", "server_momentum",
    "clip", "coordinate_epsilon",
})  # fmt: skip
OF_FEDAVG = _OF_A_ROUND | {"rounds"}
OF_EMBEDDINGS = OF_FEDAVG | {"dimensions", "min_item_users"}
_IF_UNDECLARED = dict.fromkeys(sorted(OF_FEDAVG), "it does not read that setting") | {
    "rounds": "FedAvg has nothing to train in it",
    "dimensions": "it has no embeddings",
    "dropout": "it has no layer to drop values from",
    "min_item_users": "it gives no item a learned row",
    "propagation_rounds": "it propagates nothing across clients",
}
MODEL_SETTINGS = frozenset(_IF_UNDECLARED)


def unused_by(reads: Set[str], config: RunConfig) -> dict[str, str]:
    """By a model that `reads` these, with the reasons. `config` has the model's defaults."""
    unused = {}
    if not (config.budget or config.coordinate_epsilon):
        unused["clip"] = "updates are clipped only under epsilon or coordinate-epsilon"
    if config.budget:
        unused["patience"] = "under epsilon nothing is validated, so every round is run"
        unused["min_item_users"] = "under epsilon no item's exact number of users is known"
    if config.rounds == 0:
        idle = (*sorted(_OF_A_ROUND), "dropout", "min_item_users")
        unused |= dict.fromkeys(idle, "this run has no FedAvg round")
    return unused | {name: why for name, why in _IF_UNDECLARED.items() if name not in reads}
