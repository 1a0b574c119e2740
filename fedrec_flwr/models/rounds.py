"""The loop of rounds, for a federation and for a client alone: train, validate, keep the best."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from fedrec_flwr.models.base import Model
from fedrec_flwr.models.early_stopping import EarlyStopping
from fedrec_flwr.models.validation import Judgement, judged
from fedrec_flwr.storage import Arrays


@dataclass
class RoundState:
    """Where training stands after round `number`."""

    weights: Arrays
    number: int = 0
    judged: bool = False  # whether `weights` have been validated
    best_round: int = 0
    best_weights: Arrays = field(default_factory=dict)
    best_choice: int = 0  # among the model's `choices`

    def keep_as_best(self) -> None:
        """This is the round that training ends with, unless a later one is better."""
        self.best_round, self.best_weights = self.number, self.weights


State = TypeVar("State", bound=RoundState)


class Rounds(ABC, Generic[State]):
    """A subclass says how one round is trained, and how its weights are validated."""

    def __init__(self, model: Model, fixed: Arrays, state: State, validates: bool = True) -> None:
        self.model, self.fixed, self.state, self.validates = model, fixed, state, validates
        self.stopping = EarlyStopping(model.config.patience or 0)

    def run(self) -> Arrays:
        """Train until the last round or no more gain. Gives the best weights, with their choice."""
        state = self.state
        while self.has_rounds_left() and not self.should_stop():
            self.next_round()
        while self.validates and not state.judged:
            self.validate()
        if self.stopping.best_score is None or not self.stopping.patience:
            state.keep_as_best()
        return state.best_weights | self.model.choices(self.fixed)[state.best_choice]

    def has_rounds_left(self) -> bool:
        """By the setting `rounds`."""
        return self.state.number < (self.model.config.rounds or 0)

    def should_stop(self) -> bool:
        """Whether training ends early."""
        return self.stopping.should_stop

    @abstractmethod
    def next_round(self) -> None:
        """Validate the present weights, and unless that ends the training, train new ones."""

    @abstractmethod
    def validate(self) -> None:
        """Give the present weights' totals to `record_validation`."""

    def record_validation(self, totals: Arrays) -> Judgement | None:
        """Keep the present weights if they are the best so far."""
        self.state.judged = True
        found = judged(self.model, self.fixed, totals)
        if found is not None and self.stopping.keeps(found.score, found.least_gain):
            self.state.keep_as_best()
            self.state.best_choice = found.choice
        return found
