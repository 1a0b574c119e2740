"""The default strategy: the mean of the clients' weights by n_k / n, with server momentum."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedrec_flwr.budget import Mechanism, Trust
from fedrec_flwr.config import parse
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.privacy.masks import FEWEST_CLIENTS
from fedrec_flwr.protocol import from_record, to_record
from fedrec_flwr.round_budget import RECORD, SHARE_KEY, RoundBudget
from fedrec_flwr.storage import Arrays

_log = logging.getLogger("flwr")
_DEFAULT_CLIP = 1.0


def clients_a_round(clients: int, fraction: float) -> int:
    """Rounded down, as Flower's strategies do, but enough for a secure sum."""
    return max(int(clients * fraction), min(clients, FEWEST_CLIENTS))


class WeightedFedAvg(Strategy):
    """Given `epsilon`, its messages carry the budget, and each reply must confirm it.

    fedrec's clients do; any other ClientApp needs `client_app.mod.PrivacyBudgetMod`. The budget is
    spread evenly over `rounds`, by default those of `start`.
    """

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
        clip: float | None = None,
        rounds: int | None = None,
        min_available_nodes: int = 1,
    ) -> None:
        sampling = {"client-fraction": client_fraction, "server-momentum": server_momentum}
        privacy = {"epsilon": epsilon, "delta": delta, "trust": trust, "mechanism": mechanism}
        checked = parse(sampling, privacy, {"clip": clip, "rounds": rounds})
        self.budget, self.clip, self.rounds = checked.budget, checked.clip, checked.rounds
        self.client_fraction = client_fraction
        self.server_momentum = server_momentum
        self.seed = seed
        self.min_available_nodes = min_available_nodes
        self.current: Arrays = {}
        self.velocity: Arrays = {}

    def start(
        self, grid: Grid, initial_arrays: ArrayRecord, num_rounds: int = 3, *args: Any, **named: Any
    ) -> Result:
        """Flower's loop, with the budget spread over its rounds."""
        planned = self.rounds
        self.rounds = planned or num_rounds
        try:
            return super().start(grid, initial_arrays, num_rounds, *args, **named)
        finally:
            self.rounds = planned

    def summary(self) -> None:
        """Log the settings."""
        _log.info(
            "Weighted FedAvg: client fraction %g, server momentum %g, budget %s",
            self.client_fraction,
            self.server_momentum,
            self.budget,
        )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Send the weights, and this round's share of the budget, to a seeded sample."""
        self.current = from_record(arrays)
        config["server-round"] = server_round
        content = RecordDict({"arrays": arrays, "config": config})
        if self.budget:
            share = self._share(server_round, config)
            content[RECORD] = RoundBudget(
                self.budget, share, self.clip or _DEFAULT_CLIP
            ).to_record()
        while len(nodes := sorted(grid.get_node_ids())) < self.min_available_nodes:
            _log.info("Waiting: %d of %d nodes are online.", len(nodes), self.min_available_nodes)
            time.sleep(1)
        count = clients_a_round(len(nodes), self.client_fraction)
        chosen = np.random.default_rng([self.seed, server_round]).permutation(len(nodes))[:count]
        return [Message(content, nodes[place], "train") for place in sorted(chosen)]

    def _share(self, server_round: int, config: ConfigRecord) -> float:
        if isinstance(share := config.get(SHARE_KEY), float):
            return share
        if not self.rounds:
            raise FedrecError(
                "Inside another strategy, WeightedFedAvg cannot know how many rounds share its "
                "budget. Give it rounds=N."
            )
        if server_round > self.rounds:
            raise FedrecError(f"The privacy budget is spent: it was for rounds={self.rounds}.")
        return 1 / self.rounds

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Average in node order, so that the order of arrival cannot change a bit."""
        sums: Arrays = {name: np.zeros(array.shape) for name, array in self.current.items()}
        reported: list[MetricRecord] = []
        for reply in self._usable(server_round, replies):
            (record,) = reply.content.array_records.values()
            (metrics,) = reply.content.metric_records.values()
            reported.append(metrics)
            weight = np.asarray(metrics["num-examples"], np.float64)
            for name, array in from_record(record).items():
                sums[name] += weight * array
        if not (examples := sum(_examples(metrics) for metrics in reported)):
            return None, None
        moved = {name: self._moved(name, total / examples) for name, total in sums.items()}
        return to_record(moved), MetricRecord(_means(reported) | {"num-examples": examples})

    def _usable(self, server_round: int, replies: Iterable[Message]) -> list[Message]:
        """Flower's own loop would complete a run in which no client ever trained."""
        replies = sorted(replies, key=lambda reply: reply.metadata.src_node_id)
        usable = [reply for reply in replies if not reply.has_error()]
        if reasons := sorted({str(reply.error.reason) for reply in replies if reply.has_error()}):
            failed = f"In round {server_round}, {len(replies) - len(usable)} of {len(replies)}"
            text = f"{failed} clients failed: {'; '.join(reasons[:3])}."
            if not usable:
                raise FedrecError(text)
            _log.warning("%s", text)
        for reply in usable if self.budget else ():
            confirmed = RoundBudget.of(reply.content)
            if confirmed is None or confirmed.budget != self.budget:
                raise FedrecError(
                    f"Node {reply.metadata.src_node_id} did not confirm the privacy budget, so its "
                    "weights may hold no noise. Give its ClientApp client_app.mod.PrivacyBudgetMod."
                )
        return usable

    def _moved(self, name: str, mean: np.ndarray) -> np.ndarray:
        current = self.current[name]
        if current.dtype.kind != "f":  # such as a count of batches
            return np.rint(mean).astype(current.dtype)
        step = (mean - current).astype(current.dtype)
        self.velocity[name] = step + self.server_momentum * self.velocity.get(name, 0.0)
        return current + self.velocity[name]

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Nothing. fedrec validates along with training, and under a budget metrics would leak."""
        return []

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Nothing; see `configure_evaluate`."""
        return None


def _examples(metrics: MetricRecord) -> float:
    return float(np.asarray(metrics["num-examples"]))


def _means(reported: list[MetricRecord]) -> dict[str, Any]:
    """Each number's weighted mean over the clients that report it."""
    totals: dict[str, float] = defaultdict(float)
    weights: dict[str, float] = defaultdict(float)
    for metrics in reported:
        for name, value in metrics.items():
            if not isinstance(value, list):
                totals[name] += _examples(metrics) * value
                weights[name] += _examples(metrics)
    return {name: total / weights[name] for name, total in totals.items() if weights[name]}
