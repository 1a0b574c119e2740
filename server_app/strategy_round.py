"""One round of any Flower strategy: its messages become an exchange, and the sum its replies."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import Strategy

from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Model, Question
from fedrec_flwr.plugins import describe_failure
from fedrec_flwr.privacy.masks import FEWEST_CLIENTS
from fedrec_flwr.protocol import Task, from_record, to_record
from fedrec_flwr.storage import Arrays, prefixed, unprefixed
from server_app.client_grid import FIRST_NODE_ID, ClientGrid
from server_app.exchange.federation import Call, ClientsLost
from server_app.exchange.robust import capped
from server_app.exchange.sums import FederatedSums


@dataclass
class Outcome:
    """What a round brought."""

    replies: list[Message] = field(default_factory=list)
    clients: list[int] = field(default_factory=list)  # whose updates the replies hold
    uploads: list[Arrays] = field(default_factory=list)  # without their updates
    losses: dict[int, float] = field(default_factory=dict)  # by client, where they can be seen
    loss: float | None = None
    held_back: int = 0


class StrategyRound:
    """Asks the strategy whom to call with what, on construction."""

    def __init__(
        self, strategy: Strategy, model: Model, number: int, weights: Arrays, present: list[int]
    ) -> None:
        self._strategy, self._model, self._number, self._weights = strategy, model, number, weights
        record = to_record(weights)
        unchanged = _signature(record)  # the strategy may change the record in place
        with self._calling("configure_train"):
            sent = list(
                strategy.configure_train(number, record, ConfigRecord(), ClientGrid(present))
            )
            self._messages = {m.metadata.dst_node_id - FIRST_NODE_ID: m for m in sent}
        self.clients, listed = sorted(self._messages), set(present)
        # Equal arrays are decoded and sent once.
        decoded = {unchanged: weights}
        self._start: dict[int, Arrays] = {}
        for client, message in self._messages.items():
            records = list(message.content.array_records.values())
            if len(records) != 1 or client not in listed or len(sent) != len(self.clients):
                raise FedrecError(
                    "A strategy must send one message with one ArrayRecord to each node it chooses."
                )
            if (name := _signature(records[0])) not in decoded:
                decoded[name] = self._checked(from_record(records[0]))
            self._start[client] = decoded[name]
        self.sends_own_weights = all(start is weights for start in self._start.values())
        self._check_roster()

    @contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        state = random.getstate()
        # Flower's strategies sample from this. NumPy's stays unseeded: their noise comes from it.
        random.seed(f"{self._model.config.seed} {self._number} {method}")
        try:
            yield
        except FedrecError:
            raise
        except Exception as error:
            where = f"{type(self._strategy).__name__}.{method} failed in round {self._number}"
            raise FedrecError(f"{where}: {describe_failure(error)}.") from error
        finally:
            random.setstate(state)

    def _check_roster(self) -> None:
        masked = self._model.config.masked
        if len(self.clients) < (fewest := FEWEST_CLIENTS if masked else 1):
            raise FedrecError(
                f"The strategy chose {len(self.clients)} clients, and a round needs {fewest}."
                + " Choose more, or set secure-sum=false." * masked
            )
        if masked and len({id(start) for start in self._start.values()}) > 1:
            raise FedrecError("Different weights for each client need secure-sum=false.")

    def run(self, sums: FederatedSums, question: Question, fixed: Arrays, robust: bool) -> Outcome:
        """Train. Under secure sum the strategy gets one reply, which stands for all clients."""
        if not self.clients:
            raise ClientsLost("Every client that the strategy chose is lost.")
        calls, outcome = self._calls(question, fixed), Outcome()
        masked = self._model.config.masked
        if masked:
            uploads = iter([(self.clients[0], sums.total(Task.TRAIN, calls))])
        else:
            uploads = sums.each(Task.TRAIN, calls)
        reported: list[MetricRecord] = []
        for client, upload in uploads:
            outcome.uploads.append({k: v for k, v in upload.items() if "/" not in k})
            update, start = unprefixed("update", upload), self._start[client]
            metrics: dict[str, Any] = {"num-examples": len(self.clients) if masked else 1}
            if self._model.config.budget:
                change = self._private_change(update, fixed, start)
            else:
                held_back = round(upload["held-back"].item())
                outcome.held_back += held_back if masked else held_back > 0
                if (examples := round(upload["rows"].item())) <= 0:
                    continue
                scale = question.params["total-rows"] / examples if masked else 1.0
                change = {name: scale * array for name, array in update.items()}
                loss = scale * upload["loss"].item()
                metrics = {"num-examples": examples, "train_loss": loss}
                outcome.losses |= {} if masked else {client: loss}
            arrays = to_record({name: start[name] + change[name] for name in start})
            reported.append(MetricRecord(metrics))
            content = RecordDict({"arrays": arrays, "metrics": reported[-1]})
            outcome.clients += self.clients if masked else [client]
            outcome.replies.append(Message(content, reply_to=self._messages[client]))
        if not outcome.replies:
            raise ClientsLost("No client sent a usable update: training gave NaN or diverged.")
        if not self._model.config.budget:
            outcome.loss = _settle(reported, robust)
        return outcome

    def aggregate(self, outcome: Outcome) -> Arrays | None:
        """The strategy's new weights, if it gives any."""
        with self._calling("aggregate_train"):
            record, _ = self._strategy.aggregate_train(self._number, outcome.replies)
            return None if record is None else self._checked(from_record(record))

    def _calls(self, question: Question, fixed: Arrays) -> list[Call]:
        calls: dict[tuple[int, str], Call] = {}
        for client in self.clients:
            instructions = {
                key: value
                for record in self._messages[client].content.config_records.values()
                for key, value in record.items()
                if not isinstance(value, bytes)
            }
            start = self._start[client]
            if (name := (id(start), repr(instructions))) not in calls:
                arrays = prefixed("fixed", fixed) | prefixed("weights", start)
                params = question.params | {"instructions": instructions}
                calls[name] = replace(question, arrays=arrays, params=params), []
            calls[name][1].append(client)
        return list(calls.values())

    def _private_change(self, update: Arrays, fixed: Arrays, start: Arrays) -> Arrays:
        config, count = self._model.config, len(self.clients)
        assert config.clip is not None
        # Without secure sum, each client's upload is an estimate of the mean upload.
        total = update if config.masked else {name: count * a for name, a in update.items()}
        if self._model.bounds_users:
            return self._model.private_step(total, fixed, start, self._number)
        return {name: array * (2 * config.clip / count) for name, array in total.items()}

    def _checked(self, arrays: Arrays) -> Arrays:
        arrays = {name: array.astype(np.float32, copy=False) for name, array in arrays.items()}
        if arrays.keys() != self._weights.keys() or not all(
            arrays[name].shape == old.shape and np.isfinite(arrays[name]).all()
            for name, old in self._weights.items()
        ):
            raise FedrecError(
                f"In round {self._number} the strategy gave NaN, or other array names or shapes."
            )
        return {name: arrays[name] for name in self._weights}


def _settle(reported: list[Any], robust: bool) -> float:
    """The round's loss. For a robust strategy, no client's weight or loss may dominate."""
    weights, losses = ([m[key] for m in reported] for key in ("num-examples", "train_loss"))
    if not robust:
        return float(np.average(losses, weights=weights))
    for metrics, weight in zip(reported, capped(weights), strict=True):
        metrics["num-examples"] = weight
    return float(np.median(losses))


def _signature(record: Any) -> tuple[tuple[str, bytes], ...]:
    return tuple((name, array.data) for name, array in record.items())
