"""The same list for everyone: the items with the most users. Every result is set beside it."""

from __future__ import annotations

from collections.abc import Set
from typing import Any

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Census, Model, Question, Scorer, Sums
from fedrec_flwr.models.baselines.lists import ListScorer, shared_list
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.storage import Arrays

_PRESENCE = 0.05  # of a user's allowance goes to counting the users
_MARGIN = 0.999  # just under unit length, which covers rounding


def ask_noisy_counts(sums: Sums, items: int, share: float, norm: int) -> tuple[np.ndarray, float]:
    """Under a budget: item counts with each user's row scaled to unit length, and the users."""
    expects = {"counts": Expected((items,)), "users": Expected((1,))}
    total = sums.ask(Question("counts", expects, share=share))
    return total["counts"], total["users"].item() / (_MARGIN * _PRESENCE ** (1 / norm))


def bounded_counts(users: Histories, norm: int) -> Arrays:
    """The answer to `ask_noisy_counts`."""
    weights = ((1 - _PRESENCE) / users.sizes[users.user]) ** (1 / norm)
    return {
        # In double precision: a large count's rounding in float32 would exceed the margin.
        "counts": _MARGIN * np.bincount(users.item, weights, users.items),
        "users": _MARGIN * np.array([np.count_nonzero(users.sizes) * _PRESENCE ** (1 / norm)]),
    }


class Popularity(Model):
    """Needs the item counts and nothing else."""

    reads: Set[str] = frozenset()

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        return {"rounds": 0, "propagation_rounds": 1}

    @property
    def floor_gap(self) -> str | None:
        return None

    @property
    def continues(self) -> bool:
        return self.config.budget is None

    def carried(self, arrays: Arrays) -> Arrays:
        return {}

    def extend(self, sums: Sums, census: Census, carried: Arrays) -> Arrays:
        return self.prepare(sums, census)

    def prepare(self, sums: Sums, census: Census | None) -> Arrays:
        if census:
            return {"counts": shared_list(census.whole_counts)}
        assert self.config.budget is not None
        items, norm = len(self.public.catalogue), self.config.budget.norm
        return {"counts": ask_noisy_counts(sums, items, 1.0, norm)[0]}

    def bounded_answer(self, question: Question, data: ClientData) -> Arrays:
        assert self.config.budget is not None
        return bounded_counts(data.whole.liked, self.config.budget.norm)

    def scorer(self, arrays: Arrays) -> Scorer:
        return ListScorer(arrays["counts"], len(self.public.catalogue))
