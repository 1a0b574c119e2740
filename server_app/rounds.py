"""The FedAvg rounds of a run, with validation, early stopping and a checkpoint after each."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

from flwr.serverapp.strategy import Strategy

from fedrec_flwr.budget import SLACK
from fedrec_flwr.data.text import listed
from fedrec_flwr.early_stopping import EarlyStopping
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Census, Model, Question
from fedrec_flwr.models.validation import judged, validation_expects
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.progress import Progress
from fedrec_flwr.protocol import Task, validation_topic
from fedrec_flwr.storage import Arrays, prefixed
from server_app import dropouts, strategy_state
from server_app.checkpoints import Checkpoints
from server_app.exchange.client_models import CHECKPOINT, ClientModel, calls_by_model
from server_app.exchange.federation import ClientsLost, Federation
from server_app.exchange.retries import Retries
from server_app.exchange.robust import typical_sum
from server_app.exchange.sums import FederatedSums, plain_sum
from server_app.strategy_round import RoundResult, StrategyRound


@dataclass
class TrainingState:
    """Where training stands after round `number`. The names are those of its checkpoint."""

    weights: Arrays
    number: int = 0
    judged: bool = False  # whether `weights` have been validated
    best_round: int = 0
    best_weights: Arrays = field(default_factory=dict)
    best_choice: int = 0
    moved: bool = False  # whether the strategy has ever given new weights
    history: list[dict[str, Any]] = field(default_factory=list)
    client_models: list[ClientModel] = field(default_factory=list)
    best_client_models: list[ClientModel] = field(default_factory=list)
    # By client, where there are mods: the last round in which the strategy got its reply.
    counted_rounds: dict[str, int] = field(default_factory=dict)

    @property
    def trained(self) -> bool:
        """Whether any round was completed."""
        return any("discarded" not in entry for entry in self.history[1:])

    @property
    def summary(self) -> dict[str, int]:
        """The entries of the run's summary."""
        return {
            "lost-rounds": sum("discarded" in entry for entry in self.history),
            "dropouts": sum(entry.get("dropouts", 0) for entry in self.history),
            "client-models": len(self.best_client_models),
        }

    def keep_as_best(self) -> None:
        """This is the round that the run ends with, unless a later one is better."""
        self.best_round, self.best_weights = self.number, self.weights
        self.best_client_models = self.client_models


@dataclass
class SentRound:
    """The last round that was sent out, whatever came of it."""

    number: int = 0
    clients: list[int] = field(default_factory=list)  # those present
    count: int = 0  # of all rounds sent out in the run


@dataclass
class Rounds:
    """Round r's exchange also validates the weights of round r - 1, which saves an exchange."""

    model: Model
    strategy: Strategy
    federation: Federation
    sums: FederatedSums
    checkpoints: Checkpoints
    progress: Progress
    census: Census | None
    fixed: Arrays
    robust: bool
    sent: SentRound = field(default_factory=SentRound)

    def run(self) -> TrainingState:
        """Train until the last round, the end of the budget or no more gain."""
        config = self.model.config
        assert config.rounds is not None
        self._retries = Retries(self.federation, self.progress, self.federation.quorum)
        self._stopping = EarlyStopping(config.patience or 0)
        self._at = at = self._restored()
        if not at.weights:
            raise FedrecError(f"rounds: model={config.model!r} has nothing for FedAvg to train.")
        self._recorded = self._settled
        if warning := dropouts.forecast(config):
            self.progress.say(warning)
        # Simulated dropouts could go on for ever; real losses end the run when they repeat.
        insists = not config.dropout_rate
        while (at.number < config.rounds or (insists and not at.trained)) and not self._exhausted():
            before = at.number
            if self._retries.attempt(f"Round {at.number + 1}", self._next_round):
                self._save()
            if at.number > before:
                self._record(self._settled)
                self.progress.round(at.history, max(config.rounds, at.number))
        if not at.trained and config.dropout_rate and not config.propagation_rounds:
            raise dropouts.all_lost(config)
        if not at.trained and insists:
            raise ClientsLost(
                "The privacy budget is spent, and no round was completed: an exchange that was "
                "cut off counts too. Start a new run."
            )
        if at.trained and not at.moved:
            raise FedrecError("The strategy's aggregate_train gave no weights in any round.")
        while self.census and not at.judged:
            self._retries.attempt("A validation", self._validate_apart)
        if self._stopping.best_score is None or not config.patience:
            at.keep_as_best()
        self._record(len(at.history))
        if at.best_client_models:
            self.checkpoints.save(CHECKPOINT, at.best_client_models)
        return at

    @property
    def _settled(self) -> int:
        """How many entries of the history will not change: the last awaits its validation."""
        return len(self._at.history) - (self.census is not None)

    def _record(self, entries: int) -> None:
        for entry in self._at.history[self._recorded : entries]:
            self.progress.record(entry)
        self._recorded = entries

    def _restored(self) -> TrainingState:
        self.sent = SentRound(**self.checkpoints.load("attempt") or {})
        if not (saved := self.checkpoints.load("round")):
            return TrainingState(self.model.initial_weights(self.fixed), history=[{"round": 0}])
        if lost := strategy_state.restore(self.strategy, saved["strategy"]):
            self.progress.say(
                f"No checkpoint can hold the strategy's {listed(lost)}, which starts anew."
            )
        state = saved["standing"]
        self._stopping.best_score, self._stopping.stale = (
            state.pop("best_score"),
            state.pop("stale"),
        )
        self.progress.say(f"Going on after round {state['number']}.")
        return TrainingState(**state)

    def _save(self) -> None:
        stopping = {"best_score": self._stopping.best_score, "stale": self._stopping.stale}
        strategy = strategy_state.capture(self.strategy)
        self.checkpoints.save(
            "round", {"standing": vars(self._at) | stopping, "strategy": strategy}
        )

    def _exhausted(self) -> bool:
        if self.federation.policy.budget:
            return self.sums.left <= SLACK
        return self._stopping.should_stop

    def _next_round(self) -> TrainingState:
        """A round is repeated only with the same clients, which leaves the model as it would be.

        With others, the difference of the two sums could be one client's update.
        """
        at, present, last = self._at, self.federation.present, self.sent
        if last.number == at.number + 1 and last.clients != present:
            cause = ["The run resumed with other clients.", *self._retries.failures][-1]
            self._discard(cause)
        else:
            self._round()
            self._retries.failures.clear()
        return at

    def _discard(self, cause: str, **more: Any) -> None:
        self._at.number += 1
        entry = {"round": self._at.number, "discarded": cause, "seconds": 0.0}
        self._at.history.append(entry | more)

    def _may_ask(self, topic: str, clients: list[int]) -> bool:
        return self.sums.rosters.of(topic) in (None, clients)

    def _may_validate(self) -> bool:
        """Weights that were sent for validation to other clients stay unjudged."""
        return self._may_ask(validation_topic(self._at.weights), self.federation.present)

    def _round(self) -> None:
        at, federation, started = self._at, self.federation, time.perf_counter()
        present = federation.present
        turn = StrategyRound(
            self.strategy, self.model, federation, at.number + 1, at.weights, self._share()
        )
        due = self.census is not None and not at.judged and self._may_validate()
        # Scores over the users of changing clients could not be compared between rounds.
        whole = turn.clients == present and not self.model.config.dropout_rate
        along = due and whole and turn.sends_shared_weights and not at.client_models
        if due and not along:
            self._validate_apart()
            if self._exhausted():
                return
            turn.clients = [client for client in turn.clients if client in federation.present]
        if not self._may_ask(f"round-{at.number}", turn.clients):
            return self._discard("It was sent to other clients before.")
        self.sent = SentRound(at.number + 1, present, self.sent.count + 1)
        self.checkpoints.save("attempt", vars(self.sent))
        question = self._train_question(along)
        dropped = dropouts.dropped(self.model.config, at.number, turn.clients)
        counted = {"dropouts": len(dropped)} if dropped else {}
        if dropped and dropouts.lose_round(self.model.config, turn.clients, dropped):
            turn.run_in_vain(self.sums, question, self.fixed, dropped)
            cause = f"{len(dropped)} of {len(turn.clients)} clients dropped out."
            return self._discard(cause, **counted, seconds=_since(started))
        result = turn.run(self.sums, question, self.fixed, self.robust, dropped)
        federation.require(federation.quorum)
        federation.forgive(result.clients)
        if along:
            uploads = result.uploads
            self._record_validation(
                typical_sum(uploads, len(uploads)) if self.robust else plain_sum(uploads)
            )
        if lost := sorted(set(present) - set(federation.present)):
            self.progress.say(f"Going on without {federation.explain(lost)}")
        if result.held_back:
            self.progress.say(f"{result.held_back} clients held back a diverged update.")
        if self.census and self._exhausted():
            return
        entry = self._aggregate(turn, result)
        at.history.append(entry | counted | {"seconds": _since(started)})

    def _aggregate(self, turn: StrategyRound, result: RoundResult) -> dict[str, Any]:
        """Take the strategy's new weights, and give the round's entry of the history."""
        at, federation = self._at, self.federation
        weights, metrics = turn.aggregate(result)
        at.client_models = turn.client_models()
        if weights is not None or at.client_models:
            at.weights, at.judged, at.moved = weights or at.weights, False, True
        at.number += 1
        if self.model.config.mods:
            at.counted_rounds |= dict.fromkeys(map(str, result.clients), at.number)
        entry = {"round": at.number, "clients": len(result.clients), "loss": result.loss}
        losses = {federation.names[client]: loss for client, loss in result.losses.items()}
        extra = {"client-losses": losses} if losses else {}
        return entry | extra | ({"strategy-metrics": metrics} if metrics else {})

    def _share(self) -> float:
        """The next round's part of the budget: what is left, spread over the rounds that are."""
        rounds_left = max((self.model.config.rounds or 0) - self._at.number, 1)
        return self.sums.left / rounds_left if self.federation.policy.budget else 0.0

    def _train_question(self, validating: bool) -> Question:
        at, policy = self._at, self.federation.policy
        params = {
            "after-round": at.number,
            "best-round": at.best_round,
            "counted-rounds": at.counted_rounds,
            "total-rows": self.census.rows if self.census else None,
        }
        expects = policy.update_expects(at.weights) | (self._validation() if validating else {})
        return Question("training", expects, params=params, share=self._share())

    def _validation(self) -> dict[str, Expected]:
        assert self.census is not None
        return validation_expects(self.model, self.fixed, self.census.rows)

    def _validate_apart(self) -> None:
        if not self._may_validate():
            self._at.judged = True
            return
        arrays = prefixed("fixed", self.fixed) | prefixed("weights", self._at.weights)
        question = Question(
            "validation", self._validation(), arrays, {"after-round": self._at.number}
        )
        calls = calls_by_model(question, self.federation.present, self._at.client_models)
        self._record_validation(self.sums.total(Task.VALIDATE, calls))

    def _record_validation(self, totals: Arrays) -> None:
        at = self._at
        at.judged = True
        if (found := judged(self.model, self.fixed, totals)) is None:
            return
        at.history[-1]["validation"] = found.metrics
        if self._stopping.keeps(found.score, found.least_gain):
            at.keep_as_best()
            at.best_choice = found.choice


def _since(started: float) -> float:
    return round(time.perf_counter() - started, 3)
