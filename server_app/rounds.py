"""The FedAvg rounds of a run, with validation, early stopping and a checkpoint after each."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

from flwr.serverapp.strategy import Strategy

from fedrec_flwr.errors import FedrecError
from fedrec_flwr.evaluation.totals import rating_metrics, validation_layout, validation_means
from fedrec_flwr.models.base import Census, Model, Question
from fedrec_flwr.privacy.budget import SLACK
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.privacy.masks import FEWEST_CLIENTS
from fedrec_flwr.progress import Progress
from fedrec_flwr.protocol import Task
from fedrec_flwr.storage import Arrays, prefixed
from fedrec_flwr.updates import update_layout
from server_app import strategy_state
from server_app.checkpoints import Checkpoints
from server_app.federation import ClientsLost, Federation
from server_app.strategy_round import StrategyRound
from server_app.sums import FederatedSums, typical_sum

_REAL_GAIN = 1e-3  # relative; less than this is kept, but does not renew the patience
_MOST_DISCARDED = 5


@dataclass
class Standing:
    """Where training stands after round `number`."""

    weights: Arrays
    number: int = 0
    judged: bool = False  # whether `weights` have been validated
    best_round: int = 0
    best_weights: Arrays = field(default_factory=dict)
    best_choice: int = 0
    best_score: float | None = None
    stale: int = 0  # validations since the last real gain
    history: list[dict[str, Any]] = field(default_factory=list)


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
    _discarded: int = 0  # rounds in a row

    def run(self) -> Standing:
        """Train until the last round, the end of the budget or no more gain."""
        config = self.model.config
        assert config.rounds is not None
        if saved := self.checkpoints.load("round"):
            self._at = at = Standing(**saved["standing"])
            strategy_state.restore(self.strategy, saved["strategy"])
        else:
            self._at = at = Standing(self.model.initial_weights(self.fixed), history=[{"round": 0}])
        if not at.weights:
            raise FedrecError(f"rounds: model={config.model!r} has nothing for FedAvg to train.")
        while at.number < config.rounds and not self._exhausted():
            self._gather()
            self._round()
            state = {"standing": vars(at), "strategy": strategy_state.capture(self.strategy)}
            self.checkpoints.save("round", state)
            self.progress.round(at.history, config.rounds)
        while self.census and not at.judged:
            self._gather()
            try:
                self._validate_apart()
            except ClientsLost as error:
                self._discard(error)
        if not any("discarded" not in entry for entry in at.history[1:]) and at.number:
            raise ClientsLost(f"Every round was discarded. {at.history[-1]['discarded']}")
        if at.best_score is None or not config.patience:
            at.best_round, at.best_weights = at.number, at.weights
        return at

    def _exhausted(self) -> bool:
        config = self.model.config
        if config.budget:
            return self.sums.left <= SLACK
        return bool(config.patience) and self._at.stale >= (config.patience or 0)

    def _gather(self) -> None:
        config = self.model.config
        self.federation.readmit()
        self.federation.require(fewest_clients(config.clients, config.min_clients, config.masked))

    def _round(self) -> None:
        at, present, started = self._at, self.federation.present, time.perf_counter()
        entry: dict[str, Any] = {"round": at.number + 1}
        turn = StrategyRound(self.strategy, self.model, at.number + 1, at.weights, present)
        due = self.census is not None and not at.judged
        along = due and turn.sends_own_weights and turn.clients == present
        try:
            if due and not along:
                self._validate_apart()
            outcome = turn.run(self.sums, self._train_question(along), self.fixed)
        except ClientsLost as error:
            entry["discarded"] = self._discard(error)
        else:
            self._discarded = 0
            if along:
                uploads = outcome.uploads
                self._judge(
                    typical_sum(uploads, len(uploads))
                    if self.robust
                    else {name: sum(u[name] for u in uploads) for name in uploads[0]}
                )
            if lost := sorted(set(turn.clients) - set(self.federation.present)):
                self.progress.say(f"Going on without {self.federation.explain(lost)}")
            if outcome.held_back:
                self.progress.say(f"{outcome.held_back} clients held back a diverged update.")
            if self.census and self._exhausted():
                return
            at.weights, at.judged = turn.aggregate(outcome), False
            losses = {self.federation.names[c]: loss for c, loss in outcome.losses.items()}
            entry |= {"clients": len(turn.clients) - len(lost), "loss": outcome.loss}
            entry |= {"client-losses": losses} if losses else {}
        at.number += 1
        at.history.append(entry | {"seconds": round(time.perf_counter() - started, 3)})

    def _discard(self, error: ClientsLost) -> str:
        self._discarded += 1
        if self._discarded >= _MOST_DISCARDED:
            raise ClientsLost(f"{_MOST_DISCARDED} rounds in a row failed. {error}")
        self.progress.say(f"Round {self._at.number + 1} is discarded. {error}")
        return str(error)

    def _train_question(self, validating: bool) -> Question:
        at, config = self._at, self.model.config
        assert config.rounds is not None
        params = {
            "after-round": at.number,
            "best-round": at.best_round,
            "total-rows": self.census.rows if self.census and config.masked else None,
        }
        expects = update_layout(at.weights, config) | (self._validation() if validating else {})
        share = self.sums.left / (config.rounds - at.number) if config.budget else 0.0
        return Question("training", expects, params=params, share=share)

    def _validation(self) -> dict[str, Expected]:
        assert self.census is not None
        layout = {"ranking": validation_layout(len(self.model.choices(self.fixed)))}
        rating = {"rating": Expected((3,), self.census.rows)}
        return layout | rating if self.model.predicts_ratings else layout

    def _validate_apart(self) -> None:
        arrays = prefixed("fixed", self.fixed) | prefixed("weights", self._at.weights)
        question = Question(
            "validation", self._validation(), arrays, {"after-round": self._at.number}
        )
        self._judge(self.sums.total(Task.VALIDATE, [(question, self.federation.present)]))

    def _judge(self, totals: Arrays) -> None:
        at, span = self._at, self.model.rating_span
        at.judged = True
        if not totals["ranking"][-1]:  # so little data that nobody hid a row
            return
        means = validation_means(totals["ranking"])
        choice = int(means.argmax())
        errors = rating_metrics(totals["rating"], span) if "rating" in totals else {}
        at.history[-1]["validation"] = {"ndcg@20": float(means[choice])} | errors
        # Both terms lie between 0 and 1.
        score = float(means[choice]) + (1 - errors["rmse"] / span if errors else 0.0)
        gain = score - at.best_score if at.best_score is not None else float("inf")
        at.stale = 0 if gain > _REAL_GAIN * means[choice] else at.stale + 1
        if gain > 0 or not self.model.config.patience:
            at.best_round, at.best_weights = at.number, at.weights
            at.best_choice, at.best_score = choice, score


def fewest_clients(clients: int, wanted: int | None, masked: bool) -> int:
    """How many clients a round needs."""
    return max(wanted or clients // 2 + 1, FEWEST_CLIENTS if masked else 1)
