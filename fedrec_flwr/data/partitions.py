"""Dealing the users of one data set to simulated clients."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from fedrec_flwr.config import MOST_CLIENTS, RunConfig
from fedrec_flwr.data.hashing import chance
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.text import quoted
from fedrec_flwr.errors import FedrecError

if TYPE_CHECKING:
    from fedrec_flwr.data.dataset import Dataset

_TASTES = 10  # groups of users, which stand in for the labels of a classification task


def partition_column(config: RunConfig) -> str | None:
    """The column that `partition=column:NAME` names."""
    kind, _, column = config.partition.partition(":")
    return column if kind == "column" else None


def concentration(config: RunConfig) -> float | None:
    """The ALPHA of `partition=dirichlet:ALPHA`."""
    kind, _, text = config.partition.partition(":")
    if kind != "dirichlet":
        return None
    with suppress(ValueError):
        if 1e-3 <= (alpha := float(text)) <= 1e6:
            return alpha
    raise FedrecError(
        f"partition={quoted(config.partition)}: ALPHA is a number from 0.001 to 1000000, such as "
        "0.5. The smaller it is, the more the clients differ."
    )


def is_dealt(config: RunConfig) -> bool:
    """Whether `clients` says how many there are."""
    return config.partition in ("random", "skewed") or concentration(config) is not None


def deals_by_id(config: RunConfig) -> bool:
    """Under a budget, no user's presence or rows may move anyone to another client."""
    return config.budget is not None and is_dealt(config)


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
        client = _deal(dataset.user_keys, training, config)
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
    if alpha := concentration(config):
        return _by_dirichlet(place, alpha, None if deals_by_id(config) else training(), config)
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


def _by_dirichlet(
    place: np.ndarray, alpha: float, training: Histories | None, config: RunConfig
) -> np.ndarray:
    """Each taste is shared out by its own draw. Without rows, the id decides a user's taste."""
    generator = np.random.default_rng(config.seed)
    ends = generator.dirichlet(np.full(config.clients, alpha), _TASTES).cumsum(axis=1)[:, :-1]
    taste, place = np.divmod(place * _TASTES, 1)
    if training is not None:
        taste = _taste_groups(training, config.seed)
    client = np.zeros(len(place), np.int64)
    for group, own_ends in enumerate(ends):
        client[taste == group] = own_ends.searchsorted(place[taste == group], side="right")
    if training is not None:  # a client without users gets one whom another can spare
        order = np.argsort(place)
        spare = np.delete(order, np.unique(client[order], return_index=True)[1])
        empty = np.setdiff1d(np.arange(config.clients), client)
        client[spare[: len(empty)]] = empty
    return client


def _taste_groups(users: Histories, seed: int) -> np.ndarray:
    """Spherical k-means in the main directions after popularity."""
    points = _directions(users, seed, _TASTES + 1)[:, 1:]
    points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-30
    centres = np.random.default_rng(seed).permutation(points)[:_TASTES]
    for _ in range(20):
        group = (points @ centres.T).argmax(axis=1)
        centres = np.array([points[group == one].sum(axis=0) for one in range(len(centres))])
        centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-30
    return group


def _directions(users: Histories, seed: int, count: int) -> np.ndarray:
    weights = users.sizes[users.user] * (users.per_item()[users.item] + 5)
    graph = users.matrix(weights**-0.5)
    directions = np.random.default_rng(seed).normal(size=(len(users), count))
    for _ in range(12):
        directions = np.linalg.qr(graph @ (graph.T @ directions))[0]
    return directions


def _taste(users: Histories, seed: int) -> np.ndarray:
    """A place from 0 to 1 on a circle: the angle in the two main directions after popularity."""
    directions = _directions(users, seed, 3)
    if directions.shape[1] < 3:
        return np.zeros(len(users))
    return np.arctan2(directions[:, 1], directions[:, 2]) / (2 * np.pi)
