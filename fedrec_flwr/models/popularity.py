"""The same list for everyone: the items with the most users. Every result is set beside it."""

from __future__ import annotations

from typing import Any

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Census, Model, Question, Scorer, Sums
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.storage import Arrays


def ask_noisy_counts(sums: Sums, items: int, share: float) -> np.ndarray:
    """Item counts under a budget, with each user's row scaled to unit length."""
    return sums.ask(Question("counts", {"counts": Expected((items,))}, share=share))["counts"]


def bounded_counts(users: Histories, norm: int) -> Arrays:
    """The answer to `ask_noisy_counts`."""
    return {"counts": users.per_item(users.sizes[users.user] ** (-1 / norm))}


class PopularityScorer(Scorer):
    """Counts, plus a little that settles ties once rather than for each user."""

    def __init__(self, counts: np.ndarray, items: int) -> None:
        self._scores = np.random.default_rng(0).random(items, np.float32) / 4
        self._scores[: len(counts)] += counts

    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        return np.tile(self._scores, (len(users), 1))


class Popularity(Model):
    """Needs the item counts and nothing else."""

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        return {"rounds": 0, "propagation_rounds": 1}

    def prepare(self, sums: Sums, census: Census | None) -> Arrays:
        if census is None:
            return {"counts": ask_noisy_counts(sums, len(self.public.catalogue), 1.0)}
        return {"counts": census.whole_counts}

    def bounded_answer(self, question: Question, data: ClientData) -> Arrays:
        assert self.config.budget is not None
        return bounded_counts(data.whole.liked, self.config.budget.norm)

    def scorer(self, arrays: Arrays) -> Scorer:
        return PopularityScorer(arrays["counts"], len(self.public.catalogue))
