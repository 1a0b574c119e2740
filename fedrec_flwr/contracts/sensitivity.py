"""Measuring how far one user moves what a model uploads under a budget.

The noise is scaled for a move of 1. Nothing but the model knows its users' parts, so nothing at
run time can check that bound. A measurement can refute it, though not prove it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Model, Question, Round
from fedrec_flwr.storage import Arrays


@dataclass(frozen=True)
class BoundedCall:
    """One client's call of `bounded_answer` or `bounded_update`, to be repeated on other rows."""

    name: str
    data: ClientData
    upload: Callable[[ClientData], Arrays]

    def sensitivity(self, norm: int) -> float:
        """The largest move when a user with very many or few rows leaves, alone or among others."""
        users = self.data.real
        by_size = np.argsort(users.sizes)
        moves = []
        for user in {*by_size[:1], *by_size[-2:]}:
            moves += [self._move(users, user, norm)]
            moves += [self._move(users.of_users(np.array([user])), 0, norm)]
        return float(np.max(moves))  # NaN if any is

    def _move(self, users: Histories, user: int, norm: int) -> float:
        features = users.features.copy()
        features[user] = 0
        emptied = replace(users.keep(users.user != user), features=features)
        there, gone = (self.upload(replace(self.data, real=rows)) for rows in (users, emptied))
        changes = [np.subtract(there[name], gone[name], dtype=float).ravel() for name in there]
        return float(np.linalg.norm(np.concatenate(changes), norm))


@contextmanager
def bounded_calls(kind: type[Model]) -> Iterator[list[BoundedCall]]:
    """A list that grows by the calls that clients in this process make."""
    calls: list[BoundedCall] = []
    answer, update = kind.bounded_answer, kind.bounded_update

    def recorded_answer(model: Any, question: Question, data: ClientData) -> Arrays:
        name = f"bounded_answer to {question.name!r}"
        calls.append(BoundedCall(name, data, partial(answer, model, question)))
        return answer(model, question, data)

    def recorded_update(model: Any, round_: Round) -> Arrays:
        name = f"bounded_update in round {round_.number}"
        calls.append(
            BoundedCall(name, round_.data, lambda d: update(model, replace(round_, data=d)))
        )
        return update(model, round_)

    with mock.patch.multiple(kind, bounded_answer=recorded_answer, bounded_update=recorded_update):
        yield calls
