"""The default strategy: the mean of the clients' weights by n_k / n, with server momentum."""

from __future__ import annotations

import logging
from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedrec_flwr.config import parse
from fedrec_flwr.privacy.budget import Mechanism, Trust
from fedrec_flwr.privacy.masks import FEWEST_CLIENTS
from fedrec_flwr.protocol import from_record, to_record
from fedrec_flwr.storage import Arrays


class WeightedFedAvg(Strategy):
    """Given `epsilon`, it sets the run's budget, which the server and the clients enforce."""

    def __init__(
        self,
        *,
        client_fraction: float = 1.0,
        server_momentum: float = 0.0,
        seed: int = 0,
        epsilon: float | None = None,
        delta: float = 1e-5,
        trust: Trust = "local",
        mechanism: Mechanism = "gaussian",
    ) -> None:
        sampling = {"client-fraction": client_fraction, "server-momentum": server_momentum}
        privacy = {"epsilon": epsilon, "delta": delta, "trust": trust, "mechanism": mechanism}
        self.budget = parse(sampling, privacy).budget
        self.client_fraction = client_fraction
        self.server_momentum = server_momentum
        self.seed = seed
        self.current: Arrays = {}
        self.velocity: Arrays = {}

    def summary(self) -> None:
        """Log the settings."""
        logging.getLogger("flwr").info(
            "Weighted FedAvg: client fraction %g, server momentum %g, budget %s",
            self.client_fraction,
            self.server_momentum,
            self.budget,
        )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Send the weights to a seeded sample of the clients."""
        self.current = from_record(arrays)
        nodes = sorted(grid.get_node_ids())
        count = max(round(len(nodes) * self.client_fraction), min(len(nodes), FEWEST_CLIENTS))
        chosen = np.random.default_rng([self.seed, server_round]).permutation(len(nodes))[:count]
        config["server-round"] = server_round
        content = RecordDict({"arrays": arrays, "config": config})
        return [Message(content, nodes[place], "train") for place in sorted(chosen)]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Average in node order, so that the order of arrival cannot change a bit."""
        sums: Arrays = {name: np.zeros(array.shape) for name, array in self.current.items()}
        examples = 0.0
        for reply in sorted(replies, key=lambda reply: reply.metadata.src_node_id):
            if reply.has_error():
                continue
            (record,), (metrics,) = (
                reply.content.array_records.values(),
                reply.content.metric_records.values(),
            )
            weight = np.asarray(metrics["num-examples"], np.float64)
            examples += float(weight)
            for name, array in from_record(record).items():
                sums[name] += weight * array
        if not examples:
            return None, None
        for name, current in self.current.items():
            step = (sums[name] / examples - current).astype(np.float32)
            self.velocity[name] = step + self.server_momentum * self.velocity.get(name, 0.0)
        moved = {name: array + self.velocity[name] for name, array in self.current.items()}
        return to_record(moved), MetricRecord({"num-examples": examples})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Nothing: validation travels with training, which halves the exchanges."""
        return []

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Nothing; see `configure_evaluate`."""
        return None
