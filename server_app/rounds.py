"""The FedAvg rounds of a run, with validation, early stopping and a checkpoint after each."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

from fedrec_flwr.budget import SLACK
from fedrec_flwr.data.text import listed
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Census, Model, Question
from fedrec_flwr.models.rounds import Rounds, RoundState
from fedrec_flwr.models.validation import Judgement, validation_expects
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.protocol import Task, validation_topic
from fedrec_flwr.protocol.params import RoundParams, TrainParams
from fedrec_flwr.storage import Arrays, prefixed
from fedrec_flwr.summary import Summary
from fedrec_flwr.system.progress import Progress
from server_app import dropouts, strategy_state
from server_app.checkpoints import Checkpoints
from server_app.exchange.client_models import CHECKPOINT, ClientModel, calls_by_model
from server_app.exchange.federation import ClientsLost, Federation
from server_app.exchange.retries import Retries
from server_app.exchange.robust import typical_sum
from server_app.exchange.sums import FederatedSums, plain_sum
from server_app.plan import Plan
from server_app.strategy_round import RoundResult, StrategyRound


@dataclass
class TrainingState(RoundState):
    """The names are those of its checkpoint."""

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
    def summary(self) -> Summary:
        """The entries of the run's summary."""
        return {
            "rounds": self.number,
            "best-round": self.best_round,
            "lost-rounds": sum("discarded" in entry for entry in self.history),
            "dropouts": sum(entry.get("dropouts", 0) for entry in self.history),
            "client-models": len(self.best_client_models),
        }

    def keep_as_best(self) -> None:
        super().keep_as_best()
        self.best_client_models = self.client_models


@dataclass
class SentRound:
    """The last round that was sent out, whatever came of it."""

    number: int = 0
    clients: list[int] = field(default_factory=list)  # those present
    count: int = 0  # of all rounds sent out in the run


class FederatedRounds(Rounds[TrainingState]):
    """Round r's exchange also validates the weights of round r - 1, which saves an exchange."""

    def __init__(
        self,
        model: Model,
        fixed: Arrays,
        census: Census | None,
        plan: Plan,
        federation: Federation,
        sums: FederatedSums,
        checkpoints: Checkpoints,
        progress: Progress,
    ) -> None:
        super().__init__(model, fixed, TrainingState({}), validates=census is not None)
        self.census, self.strategy, self.robust = census, plan.strategy, plan.robust
        self.sums, self.federation = sums, federation
        self.checkpoints, self.progress = checkpoints, progress
        self._retries = Retries(self.federation, progress, self.federation.quorum)
        self.sent = SentRound(**checkpoints.load("attempt") or {})
        self.state = self._restored()
        self._recorded = self._settled

    def run(self) -> Arrays:
        state, config = self.state, self.model.config
        if not state.weights:
            raise FedrecError(f"rounds: model={config.model!r} has nothing for FedAvg to train.")
        if warning := dropouts.forecast(config):
            self.progress.say(warning)
        best = super().run()
        self._check_trained()
        self._record(len(state.history))
        if state.best_client_models:
            self.checkpoints.save(CHECKPOINT, state.best_client_models)
        return best

    def _check_trained(self) -> None:
        state, config = self.state, self.model.config
        if state.trained and not state.moved:
            raise FedrecError("The strategy's aggregate_train gave no weights in any round.")
        if not state.trained and not config.dropout_rate:
            raise ClientsLost(
                "The privacy budget is spent, and no round was completed: an exchange that was "
                "cut off counts too. Start a new run."
            )
        if not state.trained and not config.propagation_rounds:
            raise dropouts.all_lost(config)

    def has_rounds_left(self) -> bool:
        """Lost rounds are made up for until one completes. Simulated dropouts might never end."""
        makes_up = not self.state.trained and not self.model.config.dropout_rate
        return makes_up or super().has_rounds_left()

    def should_stop(self) -> bool:
        if self.federation.policy.budget:
            return self.sums.left <= SLACK
        return super().should_stop()

    def next_round(self) -> None:
        state, before = self.state, self.state.number
        if self._retries.attempt(f"Round {before + 1}", self._attempt_round):
            self._save()
        if state.number > before:
            self._record(self._settled)
            self.progress.round(state.history, max(self.model.config.rounds or 0, state.number))

    def validate(self) -> None:
        self._retries.attempt("A validation", self._validate_apart)

    @property
    def _settled(self) -> int:
        """How many entries of the history will not change: the last awaits its validation."""
        entries = len(self.state.history)
        return entries if self.census is None else entries - 1

    def _record(self, entries: int) -> None:
        for entry in self.state.history[self._recorded : entries]:
            self.progress.record(entry)
        self._recorded = entries

    def _restored(self) -> TrainingState:
        if not (saved := self.checkpoints.load("round")):
            return TrainingState(self.model.initial_weights(self.fixed), history=[{"round": 0}])
        if lost := strategy_state.restore(self.strategy, saved["strategy"]):
            self.progress.say(
                f"No checkpoint can hold the strategy's {listed(lost)}, which starts anew."
            )
        state = saved["standing"]
        self.stopping.best_score = state.pop("best_score")
        self.stopping.stale = state.pop("stale")
        self.progress.say(f"Going on after round {state['number']}.")
        return TrainingState(**state)

    def _save(self) -> None:
        stopping = {"best_score": self.stopping.best_score, "stale": self.stopping.stale}
        strategy = strategy_state.capture(self.strategy)
        self.checkpoints.save(
            "round", {"standing": vars(self.state) | stopping, "strategy": strategy}
        )

    def _attempt_round(self) -> TrainingState:
        """A round is repeated only with the same clients, which leaves the model as it would be.

        With others, the difference of the two sums could be one client's update.
        """
        state, present, last = self.state, self.federation.present, self.sent
        if last.number == state.number + 1 and last.clients != present:
            cause = ["The run resumed with other clients.", *self._retries.failures][-1]
            self._discard(cause)
        else:
            self._round()
            self._retries.failures.clear()
        return state

    def _discard(self, cause: str, **more: Any) -> None:
        self.state.number += 1
        entry = {"round": self.state.number, "discarded": cause, "seconds": 0.0}
        self.state.history.append(entry | more)

    def _may_ask(self, topic: str, clients: list[int]) -> bool:
        return self.sums.rosters.of(topic) in (None, clients)

    def _may_validate(self) -> bool:
        """Weights that were sent for validation to other clients stay unjudged."""
        return self._may_ask(validation_topic(self.state.weights), self.federation.present)

    def _round(self) -> None:
        state, federation, started = self.state, self.federation, time.perf_counter()
        present = federation.present
        round_ = StrategyRound(
            self.strategy, self.model, federation, state.number + 1, state.weights, self._share()
        )
        due = self.census is not None and not state.judged and self._may_validate()
        # Scores over the users of changing clients could not be compared between rounds.
        whole = round_.clients == present and not self.model.config.dropout_rate
        along = due and whole and round_.sends_shared_weights and not state.client_models
        if due and not along:
            self._validate_apart()
            if self.should_stop():
                return
            round_.clients = [client for client in round_.clients if client in federation.present]
        if not self._may_ask(f"round-{state.number}", round_.clients):
            return self._discard("It was sent to other clients before.")
        self.sent = SentRound(state.number + 1, present, self.sent.count + 1)
        self.checkpoints.save("attempt", vars(self.sent))
        question = self._train_question(along)
        dropped = dropouts.dropped(self.model.config, state.number, round_.clients)
        counted = {"dropouts": len(dropped)} if dropped else {}
        if dropped and dropouts.lose_round(self.model.config, round_.clients, dropped):
            round_.run_in_vain(self.sums, question, self.fixed, dropped)
            cause = f"{len(dropped)} of {len(round_.clients)} clients dropped out."
            return self._discard(cause, **counted, seconds=_since(started))
        result = round_.run(self.sums, question, self.fixed, self.robust, dropped)
        federation.require(federation.quorum)
        federation.forgive(result.clients)
        if along:
            uploads = result.uploads
            self.record_validation(
                typical_sum(uploads, len(uploads)) if self.robust else plain_sum(uploads)
            )
        if lost := sorted(set(present) - set(federation.present)):
            self.progress.say(f"Going on without {federation.explain(lost)}")
        if result.held_back:
            self.progress.say(f"{result.held_back} clients held back a diverged update.")
        if self.census and self.should_stop():
            return
        entry = self._aggregate(round_, result)
        state.history.append(entry | counted | {"seconds": _since(started)})

    def _aggregate(self, round_: StrategyRound, result: RoundResult) -> dict[str, Any]:
        """Take the strategy's new weights, and give the round's entry of the history."""
        state, federation = self.state, self.federation
        weights, metrics = round_.aggregate(result)
        state.client_models = round_.client_models()
        if weights is not None or state.client_models:
            state.weights, state.judged, state.moved = weights or state.weights, False, True
        state.number += 1
        if self.model.config.mods:
            state.counted_rounds |= dict.fromkeys(map(str, result.clients), state.number)
        entry: dict[str, Any] = {
            "round": state.number,
            "clients": len(result.clients),
            "loss": result.loss,
        }
        if result.losses:
            entry["client-losses"] = {
                federation.names[c]: loss for c, loss in result.losses.items()
            }
        if metrics:
            entry["strategy-metrics"] = metrics
        return entry

    def _share(self) -> float:
        """The next round's part of the budget: what is left, spread over the rounds that are."""
        rounds_left = max((self.model.config.rounds or 0) - self.state.number, 1)
        return self.sums.left / rounds_left if self.federation.policy.budget else 0.0

    def _train_question(self, validating: bool) -> Question:
        state, policy = self.state, self.federation.policy
        params = TrainParams(
            after_round=state.number,
            best_round=state.best_round,
            counted_rounds=state.counted_rounds,
            total_rows=self.census.rows if self.census else None,
        )
        expects = policy.update_expects(state.weights) | (self._validation() if validating else {})
        return Question("training", expects, params=params.as_dict(), share=self._share())

    def _validation(self) -> dict[str, Expected]:
        assert self.census is not None
        return validation_expects(self.model, self.fixed, self.census.rows)

    def _validate_apart(self) -> None:
        if not self._may_validate():
            self.state.judged = True
            return
        arrays = prefixed("fixed", self.fixed) | prefixed("weights", self.state.weights)
        params = RoundParams(self.state.number)
        question = Question("validation", self._validation(), arrays, params.as_dict())
        calls = calls_by_model(question, self.federation.present, self.state.client_models)
        self.record_validation(self.sums.total(Task.VALIDATE, calls))

    def record_validation(self, totals: Arrays) -> Judgement | None:
        if (found := super().record_validation(totals)) is not None:
            self.state.history[-1]["validation"] = found.metrics
        return found


def _since(started: float) -> float:
    return round(time.perf_counter() - started, 3)
