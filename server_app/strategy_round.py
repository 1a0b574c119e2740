"""One round of any Flower strategy: its messages become an exchange, and the sum its replies."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import Strategy

from fedrec_flwr.errors import FedrecError, Resumable
from fedrec_flwr.extras import add_extras, extras_of
from fedrec_flwr.models.base import Model, Question
from fedrec_flwr.protocol import FIRST_NODE_ID, Task, from_record, to_record
from fedrec_flwr.protocol.params import TrainParams
from fedrec_flwr.round_budget import RECORD, SHARE_KEY, RoundBudget
from fedrec_flwr.storage import Arrays, prefixed
from fedrec_flwr.system.plugins import describe_failure
from server_app.client_grid import ClientGrid
from server_app.exchange.client_models import ClientModel
from server_app.exchange.federation import Call, ClientsLost, Federation
from server_app.exchange.robust import capped
from server_app.exchange.sums import FederatedSums
from server_app.strategy_settings import with_wrapped


@dataclass
class RoundResult:
    """What a round brought."""

    replies: list[Message] = field(default_factory=list)
    clients: list[int] = field(default_factory=list)  # whose updates the replies hold
    uploads: list[Arrays] = field(default_factory=list)  # without their updates
    losses: dict[int, float] = field(default_factory=dict)  # by client, where they can be seen
    loss: float | None = None
    held_back: int = 0


@dataclass(frozen=True, eq=False)
class _Payload:
    """What a message holds. Clients with equal ones are sent it together."""

    weights: Arrays
    extras: Arrays
    instructions: dict[str, Any]
    records: list[str]  # the titles of `extras`, and of records that are empty


class StrategyRound:
    """Asks the strategy whom to call with what, on construction."""

    def __init__(
        self,
        strategy: Strategy,
        model: Model,
        federation: Federation,
        number: int,
        weights: Arrays,
        share: float,
    ) -> None:
        self._strategy, self._model, self._number, self._weights = strategy, model, number, weights
        self._federation, self._policy, present = federation, federation.policy, federation.present
        budget, clip = self._policy.budget, model.config.clip
        self._budget = RoundBudget(budget, share, clip) if budget and clip else None
        config = ConfigRecord({SHARE_KEY: share} if budget else {})
        record = to_record(weights)
        # Equal arrays are decoded and sent once. The strategy may change the record in place.
        self._decoded = {_signature(record): weights}
        self._distinct: dict[Any, _Payload] = {}
        with self._calling("configure_train"):
            sent = list(strategy.configure_train(number, record, config, ClientGrid(present)))
            self._messages = {m.metadata.dst_node_id - FIRST_NODE_ID: m for m in sent}
        self.clients = sorted(self._messages)
        if len(sent) != len(self.clients) or not set(present).issuperset(self.clients):
            raise FedrecError("A strategy must send one message to each node that it chooses.")
        contents = {id(message.content): message.content for message in sent}
        payloads = {key: self._payload(content) for key, content in contents.items()}
        self._payloads = {client: payloads[id(m.content)] for client, m in self._messages.items()}
        self.sends_shared_weights = all(payload.weights is weights for payload in payloads.values())
        self._check_roster()
        self._check_budget()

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
            raise Resumable(f"{where}: {describe_failure(error)}.") from error
        finally:
            random.setstate(state)

    def _check_budget(self) -> None:
        """A budget that the plan could not see, in a wrapper's closure say, is not dropped."""
        stated = RoundBudget.of(self._messages[self.clients[0]].content)
        if stated and stated.budget != self._policy.budget:
            raise FedrecError(
                f"The strategy's messages ask for {stated.budget}, which is not the run's budget. "
                "Give epsilon in the run's settings."
            )

    def _check_roster(self) -> None:
        masked = self._policy.masked
        if len(self.clients) < (fewest := self._policy.fewest_clients):
            problem = f"The strategy chose {len(self.clients)} clients, and a round needs {fewest}."
            if masked:
                problem += " Choose more, or set secure-sum=false."
            raise FedrecError(problem)
        if masked and len({id(payload.weights) for payload in self._payloads.values()}) > 1:
            raise FedrecError("Different weights for each client need secure-sum=false.")
        differ = len({id(payload) for payload in self._payloads.values()}) > 1
        if masked and differ and not self._federation.simulated:
            raise FedrecError(
                "The sites' masks cancel only if all get the same message. A different config for "
                "each client needs secure-sum=false."
            )

    def run(
        self,
        sums: FederatedSums,
        question: Question,
        fixed: Arrays,
        robust: bool,
        dropped: Set[int],
    ) -> RoundResult:
        """Train. Under secure sum the strategy gets one reply, which stands for all survivors."""
        if not self.clients:
            raise ClientsLost("Every client that the strategy chose is lost.")
        result, masked = RoundResult(), self._policy.masked
        if masked:
            total, self.clients = sums.secure_sum(Task.TRAIN, self._calls(question, fixed), dropped)
            uploads = iter([(self.clients[0], total)])
        else:
            self.clients = [client for client in self.clients if client not in dropped]
            uploads = sums.each(Task.TRAIN, self._calls(question, fixed))
        reported: list[MetricRecord] = []
        total_rows = TrainParams.of(question).total_rows
        for client, upload in uploads:
            result.uploads.append({k: v for k, v in upload.items() if "/" not in k})
            start = self._payloads[client].weights
            update = self._policy.read_update(upload, len(self.clients), total_rows)
            result.held_back += update.held_back
            if update.examples <= 0:
                continue
            change, metrics = update.change, dict[str, Any]({"num-examples": update.examples})
            if self._policy.bounds_users:
                change = self._model.private_step(change, fixed, start, self._number)
            if update.loss is not None:
                metrics["train_loss"] = update.loss
                if not masked:
                    result.losses[client] = update.loss
            arrays = to_record({name: start[name] + change[name] for name in start})
            reported.append(MetricRecord(metrics))
            content = RecordDict({"arrays": arrays, "metrics": reported[-1]})
            add_extras(content, update.extras)
            if self._budget:  # each client's gate has paid for it and added the noise
                content[RECORD] = self._budget.to_record()
            result.clients += self.clients if masked else [client]
            result.replies.append(Message(content, reply_to=self._messages[client]))
        if not result.replies:
            # If all have diverged, they would again, in another attempt or a resumed run.
            kind = FedrecError if result.held_back >= len(self.clients) else ClientsLost
            raise kind(f"No client sent a usable update. {self._why_none(result)}")
        if "train_loss" in reported[0]:
            result.loss = _round_loss(reported, robust)
        if robust:
            _cap_weights(reported)
        return result

    def run_in_vain(
        self, sums: FederatedSums, question: Question, fixed: Arrays, dropped: Set[int]
    ) -> None:
        """Under secure sum, the other clients train although nothing will come of it."""
        if len(dropped) < len(self.clients):
            sums.in_vain(Task.TRAIN, self._calls(question, fixed), dropped)

    def aggregate(self, result: RoundResult) -> tuple[Arrays | None, dict[str, Any]]:
        """The strategy's new weights, if it gives any, and its metrics."""
        with self._calling("aggregate_train"):
            record, metrics = self._strategy.aggregate_train(self._number, result.replies)
            weights = None if record is None else self._checked(from_record(record))
            return weights, {name: _for_json(value) for name, value in (metrics or {}).items()}

    def client_models(self) -> list[ClientModel]:
        """After `aggregate`: the weights that the strategy now has for single clients."""
        if not hasattr(self._strategy, "client_arrays"):
            if any(hasattr(part, "client_arrays") for part in with_wrapped(self._strategy)):
                raise FedrecError("The wrapper lacks the client_arrays of the strategy inside it.")
            return []
        models: dict[int, ClientModel] = {}
        with self._calling("client_arrays"):
            for node, record in sorted(self._strategy.client_arrays().items()):
                if not 0 <= node - FIRST_NODE_ID < self._policy.clients:
                    raise FedrecError(f"The strategy has arrays for {node}, which is no node's id.")
                own = self._weights_of(record)
                model = models.setdefault(id(own), {"clients": [], "weights": own})
                model["clients"].append(int(node) - FIRST_NODE_ID)
        return list(models.values())

    def _weights_of(self, record: ArrayRecord) -> Arrays:
        if (name := _signature(record)) not in self._decoded:
            self._decoded[name] = self._checked(from_record(record))
        return self._decoded[name]

    def _payload(self, content: RecordDict) -> _Payload:
        records = dict(content.array_records)
        title = next(iter(records)) if len(records) == 1 else "arrays"
        if title not in records:
            raise FedrecError("A strategy's message needs the weights as its ArrayRecord 'arrays'.")
        weights = self._weights_of(records.pop(title))
        if records and not self._model.config.mods:
            raise FedrecError(
                f"The strategy sends the ArrayRecord {next(iter(records))!r}, which only a client "
                "mod could read. Name one in the strategy's attribute mods."
            )
        instructions = {
            key: value
            for title, record in content.config_records.items()
            for key, value in record.items()
            if title != RECORD and key != SHARE_KEY and not isinstance(value, bytes)
        }
        name = id(weights), repr(instructions), *((t, _signature(r)) for t, r in records.items())
        if name not in self._distinct:
            self._distinct[name] = _Payload(
                weights, extras_of(records), instructions, list(records)
            )
        return self._distinct[name]

    def _calls(self, question: Question, fixed: Arrays) -> list[Call]:
        calls: dict[_Payload, Call] = {}
        common = TrainParams.of(question)
        for client in self.clients:
            if (payload := self._payloads[client]) not in calls:
                arrays = prefixed("fixed", fixed) | prefixed("weights", payload.weights)
                arrays |= prefixed("extra", payload.extras)
                params = replace(common, instructions=payload.instructions, records=payload.records)
                calls[payload] = replace(question, arrays=arrays, params=params.as_dict()), []
            calls[payload][1].append(client)
        return list(calls.values())

    def _why_none(self, result: RoundResult) -> str:
        lost = sorted(set(self.clients) - set(self._federation.present))
        causes = [f"Lost {self._federation.explain(lost)}"] if lost else []
        if result.held_back:
            causes.append("Training gave NaN or diverged. Lower learning-rate.")
        return " ".join(causes) or "They have no rows to train on."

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


def _round_loss(reported: list[Any], robust: bool) -> float:
    """For a robust strategy, no client's loss may dominate."""
    weights, losses = ([m[key] for m in reported] for key in ("num-examples", "train_loss"))
    return float(np.median(losses) if robust else np.average(losses, weights=weights))


def _cap_weights(reported: list[Any]) -> None:
    weights = capped([metrics["num-examples"] for metrics in reported])
    for metrics, weight in zip(reported, weights, strict=True):
        metrics["num-examples"] = weight


def _for_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_for_json(item) for item in value]
    return float(value) if math.isfinite(value) else None


def _signature(record: Any) -> tuple[tuple[str, bytes], ...]:
    return tuple((name, array.data) for name, array in record.items())
