"""A model trained on one client's own rows, where they lie: a federation of one, with no server."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.calendar import Days
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.splits import Validation, split_validation
from fedrec_flwr.models import census, census_tables
from fedrec_flwr.models.base import Census, Model, Question, Round, shared_part
from fedrec_flwr.models.batches import FirstBatches, LoggedSums, asked_of, table_name
from fedrec_flwr.models.registry import build_model, model_class, with_defaults
from fedrec_flwr.models.rounds import Rounds, RoundState
from fedrec_flwr.models.validation import validation_totals
from fedrec_flwr.privacy.floor.entries import Opened, floored
from fedrec_flwr.privacy.log.offer import Form, Moves
from fedrec_flwr.privacy.log.store import Log
from fedrec_flwr.storage import Arrays

_OF_A_FEDERATION = (
    "strategy", "strategy_options", "partition", "client_fraction", "min_clients", "secure_sum",
    "epsilon", "delta", "trust", "mechanism", "coordinate_epsilon", "dropout_rate", "mods",
    "train_alone",
)  # fmt: skip
_OF_TRAINING = (
    "rounds", "dimensions", "learning_rate", "local_epochs", "batch_size", "dropout",
    "weight_decay", "patience",
)  # fmt: skip


def centralised(config: RunConfig) -> RunConfig:
    """One client. Nothing is uploaded, so nothing is noised or disguised."""
    usual = {name: RunConfig.model_fields[name].default for name in _OF_A_FEDERATION}
    return noiseless(config.changed(**usual, clients=1, pseudo_ratio=0))


def noiseless(config: RunConfig) -> RunConfig:
    """Without the noise that a model such as paper-dnn adds unless its `noise` option is off."""
    if "noise" not in model_class(config).Options.model_fields:
        return config
    return config.changed(model_options=config.model_options | {"noise": False})


def alone_config(config: RunConfig, robust: bool = False) -> RunConfig:
    """What a client would train with by itself, given a run's settings with their defaults.

    A default that was made for the federation gives way to the model's default for one client.
    The floor keeps what is rare out of an upload, and there is none.
    """
    kind, unset = model_class(config), dict.fromkeys(_OF_TRAINING)
    own: dict[str, Any] = {"min_shared_users": 1, "min_item_users": 1}
    own |= dict.fromkeys(["server_momentum", "clip", "out"])
    if robust:
        own["propagation_rounds"] = None
    if kind.runs_without_budget:
        usual = with_defaults(config.changed(**unset))
        own |= {name: None for name in unset if getattr(config, name) == getattr(usual, name)}
    else:  # its settings describe a small form, which only the noise calls for
        plain = "dnn" if kind.predicts_ratings else "gcn"
        own |= unset | {"model": plain, "model_options": {}, "propagation_rounds": None}
    return with_defaults(centralised(config.changed(**own)))


def model_for(config: RunConfig, public: Public, rows: Histories) -> Model:
    """A client with too few liked rows to both learn and validate lists its most popular items."""
    if not len(split_validation(rows, Validation(1.0), config.seed).known.liked.item):
        config = config.changed(
            model="popularity", model_options={}, propagation_rounds=1, rounds=0
        )
    return build_model(config, public)


class Alone:
    """It answers its model's questions from its own rows. `TimeoutError` comes at `deadline`."""

    def __init__(self, model: Model, rows: Histories, deadline: float = math.inf) -> None:
        config, self.model, self._deadline = model.config, model, deadline
        dated = "calendar" in (config.split, config.goal) and rows.time is not None
        days = Days.of(rows) if dated else None
        hiding = census.plan_validation(model, len(rows), len(rows.item), days)
        self.data = ClientData(rows, config.seed, hiding if model.validates else Validation())

        catalogue = model.public.catalogue
        self.logged = LoggedSums(Log(), lambda question: self._batches(question, model.forms))
        count = partial(self._batches, forms=partial(census_tables.forms, catalogue=catalogue))
        counting = census.Counting(
            replace(self.logged, ask=count), catalogue, 1, len(rows), len(rows.item)
        )
        counted, hiding = counting.first(config, self.data.hiding, days)
        if hiding != self.data.hiding:
            self.data = ClientData(rows, config.seed, hiding)
        self.census: Census = replace(counted, events=rows.owned is not None)

    def ask(self, question: Question) -> Arrays:
        return self.model.answer(question, self.data)

    def open(self, question: Question) -> dict[str, Opened]:
        entries = self.model.entries(question, self.data)
        return {name: floored(part, 1) for name, part in entries.items()}

    def _batches(
        self, question: Question, forms: Callable[[Question], dict[str, Form]]
    ) -> dict[str, Opened]:
        """Exact: nothing leaves."""
        data, catalogue = self.data, self.model.public.catalogue
        rows, opened = FirstBatches([lambda: data.fit, lambda: data.whole], catalogue), {}
        for batch in question.batches:
            offer = rows.offer(batch)
            for name, form in asked_of(batch, question, forms(question)).items():
                entries = form.entries(offer, Moves([], form.space))
                opened[table_name(batch, name)] = floored(entries, 1)
        return opened

    def deviation(self, share: float) -> float:
        return 0.0

    def fitted(self) -> tuple[Arrays, Arrays]:
        """The arrays and the private state that validate best, without the validation rows."""
        model, config = self.model, self.model.config
        prepared = model.prepare(self, self.census)
        if not config.rounds or not model.trains(fixed := shared_part(prepared)):
            return prepared, {}
        rounds = _OwnRounds(model, fixed, self.data, self._deadline)
        return prepared | rounds.run(), rounds.state.best_private

    def finished(self, arrays: Arrays) -> Arrays:
        """The final model, with the validation rows folded in."""
        return shared_part(self.model.finish(self, self.census, arrays))


@dataclass
class _OwnState(RoundState):
    private: Arrays = field(default_factory=dict)
    best_private: Arrays = field(default_factory=dict)

    def keep_as_best(self) -> None:
        super().keep_as_best()
        self.best_private = self.private


class _OwnRounds(Rounds[_OwnState]):
    """There is nothing to average. Server momentum applies as it would in a federation."""

    def __init__(self, model: Model, fixed: Arrays, data: ClientData, deadline: float) -> None:
        super().__init__(model, fixed, _OwnState(model.initial_weights(fixed)))
        self._data, self._deadline, self._diverged = data, deadline, False
        self._velocity = dict.fromkeys(self.state.weights, np.zeros((), np.float32))

    def should_stop(self) -> bool:
        return self._diverged or super().should_stop()

    def next_round(self) -> None:
        state = self.state
        self.validate()
        if self.should_stop():
            return
        if time.time() > self._deadline:
            raise TimeoutError
        round_ = Round(state.number + 1, self.fixed, state.weights, state.private, self._data, {})
        trained = self.model.train(round_)
        self._diverged = not all(np.isfinite(array).all() for array in trained.weights.values())
        if self._diverged:
            return
        momentum = np.float32(self.model.config.server_momentum or 0)
        moved = {name: trained.weights[name] + momentum * v for name, v in self._velocity.items()}
        self._velocity = {name: moved[name] - state.weights[name] for name in moved}
        state.weights, state.private = moved, trained.private
        state.number, state.judged = round_.number, False

    def validate(self) -> None:
        model, arrays = self.model, self.fixed | self.state.weights
        scorer = model.scorer(arrays)
        self.record_validation(
            validation_totals(model, scorer, arrays, self._data, self.state.private)
        )
