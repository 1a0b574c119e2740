"""The parameters of the framework's own questions. A model's own are a plain dictionary."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from fedrec_flwr.models.base import Question
from fedrec_flwr.privacy.floor.masked import Step
from fedrec_flwr.storage import prefixed, unprefixed
from fedrec_flwr.summary import SummaryWithHistory

# The names of the questions that may follow the test.
SERVE = "serve"
ALONE = "alone"


@dataclass(frozen=True)
class _Params:
    """In `Question.params`, a field's name has dashes for its underscores."""

    def as_dict(self) -> dict[str, Any]:
        """For a question."""
        return {name.replace("_", "-"): value for name, value in vars(self).items()}

    @classmethod
    def of(cls, question: Question) -> Self:
        """Undo `as_dict`. The question may have more parameters than this class."""
        names = (one.name for one in fields(cls))
        return cls(**{name: question.params[name.replace("_", "-")] for name in names})


@dataclass(frozen=True)
class CensusParams(_Params):
    """Of a census that also agrees on the group key."""

    nonce: str


@dataclass(frozen=True)
class RoundParams(_Params):
    """Of a validation. Training and the last questions have them too."""

    after_round: int  # the round that the weights come from, and with them the private state


@dataclass(frozen=True)
class TrainParams(RoundParams):
    """Of a FedAvg round. The strategy's message to a client fills in the last two."""

    best_round: int  # so far; its private state must be kept
    counted_rounds: dict[str, int]  # by client, for mods: the last round whose reply was used
    total_rows: int | None  # of all clients; unknown under a budget
    instructions: dict[str, Any] = field(default_factory=dict)
    records: list[str] = field(default_factory=list)  # the titles of the arrays for mods


@dataclass(frozen=True)
class FinalTestParams(RoundParams):
    """Of the test."""

    summary: SummaryWithHistory  # from which a site writes its own
    alone: bool  # whether training alone will follow
    test_sample: float | None  # the share of users to test; without it, each site decides
    final: bool  # false if the model gains the test rows afterwards, and `SERVE` follows


@dataclass(frozen=True)
class ServeParams(RoundParams):
    """Of the question that hands over the model, once it has gained the test rows."""

    summary: SummaryWithHistory


@dataclass(frozen=True)
class AloneParams(RoundParams):
    """Of the question that has each client train by itself."""

    robust: bool  # whether the run's strategy is
    test_sample: float | None  # as in the test


def with_step(question: Question, step: Step, release: str) -> Question:
    """A floored question, as it is asked in one of its exchanges under masks."""
    params = question.params | {"step": [step.name, step.sizes, release]}
    return replace(question, arrays=question.arrays | prefixed("step", step.arrays), params=params)


def has_step(question: Question) -> bool:
    """Whether it comes from `with_step`."""
    return "step" in question.params


def step_of(question: Question) -> tuple[Step, str]:
    """Undo `with_step`."""
    name, sizes, release = question.params["step"]
    return Step(name, sizes, unprefixed("step", question.arrays)), release
