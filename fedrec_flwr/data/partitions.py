"""Dealing the users of one data set to simulated clients."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from fedrec_flwr.config import MOST_CLIENTS, RunConfig
from fedrec_flwr.data.hashing import chance, keys_of
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.text import quoted
from fedrec_flwr.errors import FedrecError

if TYPE_CHECKING:
    from fedrec_flwr.data.dataset import Dataset


def partition_column(config: RunConfig) -> str | None:
    """The column that `partition=column:NAME` names."""
    return config.partition.partition(":")[2] or None


def deals_by_id(config: RunConfig) -> bool:
    """Under a budget, no user's presence or rows may move anyone to another client."""
    return config.budget is not None and config.partition in ("random", "skewed")


def assign_clients(
    dataset: Dataset, training: Callable[[], Histories], config: RunConfig
) -> np.ndarray:
    """Each user's client. `per-user` and `column:NAME` decide the number of clients themselves."""
    if column := partition_column(config):
        values = dataset.user_table[column].to_numpy(object)
        if (missing := values == "").any():
            user = quoted(dataset.user_ids[missing.argmax()])
            raise FedrecError(f"partition={config.partition}: user {user} has no value there.")
        client = np.unique(values, return_inverse=True)[1]
    elif config.partition == "per-user":
        client = np.arange(len(dataset.user_ids))
    else:
        client = _deal(keys_of(dataset.user_ids), training, config)
    if client.max() >= MOST_CLIENTS:
        raise FedrecError(
            f"partition={config.partition} gives more than the limit of {MOST_CLIENTS:,} clients."
        )
    return client


def _deal(users: np.ndarray, training: Callable[[], Histories], config: RunConfig) -> np.ndarray:
    if config.clients > len(users):
        raise FedrecError(
            f"clients={config.clients} is more than the {len(users):,} users in the data."
        )
    place = chance(users, config.seed, "partition")
    shares = np.ones(config.clients)
    if config.partition == "skewed":
        shares = np.random.default_rng(config.seed).permutation(np.geomspace(1, 10, len(shares)))
    if deals_by_id(config):
        return np.searchsorted(np.cumsum(shares)[:-1] / shares.sum(), place, side="right")
    if config.partition == "skewed":
        place = (_taste(training(), config.seed) + 0.15 * place) % 1
    spare = len(users) - config.clients  # after one user for each client
    ends = np.rint(np.cumsum(shares) / shares.sum() * spare).astype(int)
    client = np.empty(len(users), np.int64)
    client[np.argsort(place)] = np.repeat(np.arange(config.clients), np.diff(ends, prepend=0) + 1)
    return client


def _taste(users: Histories, seed: int) -> np.ndarray:
    """A place from 0 to 1 on a circle: the angle in the two main directions after popularity."""
    weights = users.sizes[users.user] * (users.per_item()[users.item] + 5)
    graph = users.matrix(weights**-0.5)
    directions = np.random.default_rng(seed).normal(size=(len(users), 3))
    for _ in range(12):
        directions = np.linalg.qr(graph @ (graph.T @ directions))[0]
    if directions.shape[1] < 3:
        return np.zeros(len(users))
    return np.arctan2(directions[:, 1], directions[:, 2]) / (2 * np.pi)
