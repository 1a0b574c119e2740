"""A module's scores over the whole catalogue, also for users and items that it has no row for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Round, Scorer
from fedrec_flwr.models.cold import for_every_item
from fedrec_flwr.models.descent import descend
from fedrec_flwr.models.module.anatomy import Anatomy
from fedrec_flwr.models.module.inputs import Inputs, column_of
from fedrec_flwr.models.module.network import Blueprint, Network, tensors_of
from fedrec_flwr.models.networks.pair_sampling import Sampler
from fedrec_flwr.models.networks.user_rows import find_fair
from fedrec_flwr.models.training import Parameters
from fedrec_flwr.storage import Arrays, unprefixed

_BLOCK_PAIRS, _BLOCK_SCORES = 2**15, 2**23
_PRIOR = 0.25  # how much popularity counts for a stranger with rows
_FIT_STEPS, _FIT_ROWS, _FIT_RATE = 16, 100, 2.0


class ModuleScorer(Scorer):
    """The users asked about join their client's graph as further nodes, which only receive.

    A stranger, for whom no client has kept rows of the users' tables, has them fitted.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        anatomy: Anatomy,
        config: RunConfig,
        history_length: int,
        features: np.ndarray,
        arrays: Arrays,
    ) -> None:
        self._blueprint, self._anatomy, self._length = blueprint, anatomy, history_length
        self._config, self._features, self._learned = config, features, arrays["items"]
        self._rests = self._for_catalogue(unprefixed("module", arrays))
        self._prior = np.zeros(len(features), np.float32)
        self._prior[self._learned] = np.log1p(arrays.get("counts", 0))

    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        # Joining keeps only the columns that both have, and a new user has none.
        columns: dict[str, Any] = {n: column_of(users.liked, n) for n in self._blueprint.columns}
        graph = self._graph(liked := replace(users.liked, **columns), private)
        rows = Histories.joined([graph, liked])
        inputs = Inputs(rows, self._features, self._length, torch.device("cpu"), len(graph))
        network = self._blueprint.build(inputs, self._config.seed)
        rests = self._rests | self._for_catalogue(unprefixed("client", private))
        tables, strangers = self._tables(network, users, private)
        if liked.sizes[strangers].any():
            tables |= self._fitted(network, tables, rests, len(graph) + strangers)
        tensors = self._anatomy.join(_as_tensors(tables), rests)
        lines = np.arange(len(graph), len(rows))
        cost = rows.items * (self._length if self._anatomy.sequential else 1)
        size = max((_BLOCK_PAIRS if network.of_pairs else _BLOCK_SCORES) // cost, 1)
        with torch.no_grad():
            blocks = [
                network.using(tensors, network.scores, block, rows.starts[block + 1])
                for block in np.split(lines, range(size, len(lines), size))
            ]
        scores = torch.cat(blocks).numpy()
        scores[strangers] += self._prior * np.where(liked.sizes[strangers, None], _PRIOR, 1)
        return scores

    @staticmethod
    def _graph(users: Histories, private: Arrays) -> Histories:
        if not (graph := unprefixed("graph", private)):
            return users.of_users(np.arange(0))
        parts = graph["features"], graph["starts"], graph["item"].astype(np.int32)
        columns: dict[str, Any] = {name: graph.get(name) for name in ("rating", "time", "strength")}
        return Histories(private["keys"], *parts, items=users.items, **columns)

    def _tables(
        self, network: Network, users: Histories, private: Arrays
    ) -> tuple[Arrays, np.ndarray]:
        """The rows of all users' nodes, and the places in `users` of the strangers."""
        built, count = tensors_of(network.module), len(network.inputs.rows)
        tables = self._anatomy.split({n: built[n] for n in self._anatomy.user_axis}, count)[0]
        if not tables:
            return {}, np.arange(0)
        (places, known), first = find_fair(users, private), count - len(users)
        for name, table in tables.items():
            if name in self._anatomy.trained:
                table[:] = 0
            if (kept := private.get(f"user/{name}")) is not None:
                table[:first], table[first:][known] = kept[:first], kept[places]
        return tables, np.flatnonzero(~known)

    def _fitted(
        self, network: Network, tables: Arrays, rests: Parameters, strangers: np.ndarray
    ) -> Arrays:
        """Steps down BPR's loss on the strangers' latest rows. No user affects another."""
        assert self._config.learning_rate is not None
        rows, others = network.inputs.rows, _as_tensors(tables)
        chosen = np.flatnonzero(np.isin(rows.user, strangers) & (rows.age < _FIT_ROWS))
        sampler = Sampler(rows)

        def losses(moving: Parameters) -> Iterator[Tensor]:
            for step in range(_FIT_STEPS):
                tensors = self._anatomy.join(others | moving, rests)
                pairs = sampler.named_negatives(self._config.seed, step)[chosen]
                scores = network.using(tensors, network.scores, rows.user[chosen], chosen, pairs)
                yield softplus(scores[:, 1] - scores[:, 0]).sum()

        settings: dict[str, Any] = {"learning_rate": _FIT_RATE * self._config.learning_rate}
        config = self._config.model_copy(update=settings | {"device": "cpu", "weight_decay": 0})
        start = {name: table for name, table in tables.items() if name in self._anatomy.trained}
        if not start:
            return {}
        fitted = descend(config, Round(0, {}, {}, {}, None, {}), losses, start).private  # type: ignore[arg-type]
        moved = {name: table.copy() for name, table in start.items()}
        for name, table in moved.items():
            table[strangers] = fitted[name][strangers]
        return moved

    def _for_catalogue(self, rests: Arrays) -> Parameters:
        """An item without a learned row gets one from its attributes. Further rows stay last."""
        rests, count = sound_variances(rests), len(self._learned)
        for name in rests.keys() & self._anatomy.item_axes.keys():
            for axis in self._anatomy.item_axes[name]:
                rows = np.moveaxis(rests[name], axis, 0)
                every = for_every_item(
                    rows[:count].reshape(count, -1), self._learned, self._features
                )
                rows = np.concatenate([every.reshape(-1, *rows.shape[1:]), rows[count:]])
                rests[name] = np.moveaxis(rows.astype(rests[name].dtype), 0, axis)
        return _as_tensors(rests)


def sound_variances(rests: Arrays) -> Arrays:
    """Noise and the server's momentum can push a batch norm's variance below zero."""
    return {n: abs(array) if n.endswith("running_var") else array for n, array in rests.items()}


def _as_tensors(arrays: Arrays) -> Parameters:
    """Copies on the CPU: the arrays may be read-only."""
    return {name: torch.tensor(array) for name, array in arrays.items()}
