"""`gcn` under a budget: one linear item -> user -> item layer over the popular items.

Noised FedAvg trains its embedding on the sum of the users' gradients, each scaled to length 1.
Propagation finds it from one noisy item x item sum instead, in far fewer exchanges. The first
measures best under Gaussian noise, the second under Laplace noise.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from pydantic import Field

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Census, Model, Options, Question, Round, Scorer, Sums
from fedrec_flwr.models.baselines.popularity import ask_noisy_counts, bounded_counts
from fedrec_flwr.models.cold import for_every_item
from fedrec_flwr.models.private import recent, sketch
from fedrec_flwr.models.unused import MODEL_SETTINGS
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.storage import Arrays

Gradients = dict[str, tuple[np.ndarray, np.ndarray]]  # each a user's outer product
_MOST_ITEMS, _MOST_PAIRED_ITEMS = 16_000, 3_000  # the item x item sum grows with the square
_FEWEST_ITEMS = 30
# By norm. In the L1 norm a user's allowance is spread far thinner, so fewer items are affordable.
_COUNTS_SHARE = {2: 0.1, 1: 0.25}
_ITEMS_FACTOR = {2: 2.3, 1: 0.1}
_CLEAR_SIGNAL = 5.0
_DECAY = 0.4  # of older rows, where their order is known; choosing it would cost budget
_TASTE_AT_A_DATE = 0.4  # beside the square of what sells now; fitted on validation rows


class PrivateScorer(Scorer):
    """Popularity, moved by taste. Items outside the popular ones take theirs from attributes."""

    def __init__(self, arrays: Arrays, model: PrivateGcn) -> None:
        self._arrays, self._model = arrays, model
        features, items = model.public.catalogue.features, arrays["items"]
        self._counts = self._popularity = _padded(arrays["counts"], len(features))
        relative = arrays["embedding"] / self._counts[items, None]
        self.relative = for_every_item(relative, items, features)
        self._outputs = self.relative * self._counts[:, None]
        if "current" in arrays:
            current = _padded(arrays["current"], len(features))
            self._popularity = self._counts.max() * (current / current.max()) ** 2
            self._outputs = _TASTE_AT_A_DATE * self.relative * self._popularity[:, None]

    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        decay = _DECAY if self._model.config.use_time else 0.0
        rows, along = sketch.taste(users, self._arrays, decay)
        scores = self._model.encode(self._arrays, rows) @ self._outputs.T
        # As if everyone liked one popular item more, so that a user without rows gets that list.
        weight = along + 1 / self._counts[self._arrays["items"]].sum()
        scores += weight[:, None] * self._popularity
        return scores

    def likeness(self, items: np.ndarray) -> np.ndarray | None:
        """At a date, scores would find every item to be like those that sell now."""
        return self._directions[items] @ self._directions.T if "current" in self._arrays else None

    @cached_property
    def _directions(self) -> np.ndarray:
        """A short vector is mostly noise, and stays short."""
        vectors = self.relative * self._counts[:, None]
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / (np.maximum(lengths, np.median(lengths[self._arrays["items"]])) + 1e-12)


def _padded(counts: np.ndarray, items: int) -> np.ndarray:
    """Items that the catalogue has gained since come last."""
    return np.pad(counts, (0, items - len(counts)), constant_values=counts.min())


class PrivateOptions(Options):
    """The server's step on the noisy sum of gradients: its first length, and its weight decay."""

    server_step: float = Field(2.2, gt=0, allow_inf_nan=False)
    server_decay: float = Field(0.08, ge=0, allow_inf_nan=False)


class PrivateGcn(Model):
    """Everything that it asks for is a sum of one vector of length at most 1 for each user."""

    Options = PrivateOptions
    reads = MODEL_SETTINGS
    runs_without_budget = False
    bounds_users = True
    trains_with_torch = False
    reserved = 0.0  # of the budget, for a subclass's own questions

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        rounds = config.rounds
        if rounds is None:
            gradients = config.mechanism == "gaussian" and not config.propagation_rounds
            rounds = 20 if gradients or config.propagation_rounds == 0 else 0
        return {"rounds": rounds, "propagation_rounds": 0 if rounds else 1}

    @classmethod
    def unused_settings(cls, config: RunConfig) -> dict[str, str]:
        if not config.rounds:
            return {}
        one_gradient = "under epsilon a client sends one gradient a round, and does not train"
        return dict.fromkeys(("local_epochs", "batch_size", "dropout"), one_gradient) | {
            "learning_rate": "under epsilon the server steps; set server-step in model-options",
            "weight_decay": "under epsilon the server steps; set server-decay in model-options",
            "clip": "under epsilon each user's gradient is scaled to length 1, and is not clipped",
        }

    @property
    def norm(self) -> int:
        """In which a user's contribution is bounded."""
        assert self.config.budget is not None
        return self.config.budget.norm

    def width(self, items: int) -> int:
        return self.config.dimensions or (
            int(np.clip(items // 28, 16, 40)) if self.config.rounds else 64
        )

    def prepare(self, sums: Sums, census: Census | None) -> Arrays:
        config = self.config
        counts, users, noise, spent = self._counts(sums)
        # Positive, in the same order.
        positive = np.logaddexp(0, counts / (noise / 4)).clip(min=1e-3) * np.float32(noise / 4)
        fixed = {"counts": positive}
        if config.goal == "calendar":
            current, cost = recent.ask_current_sales(sums, positive, users)
            fixed, spent = fixed | current, spent + cost
        rest = 1 - spent - self.reserved
        share = rest * (0.5 if config.rounds else 1.0) if config.propagation_rounds else 0.0
        # More items hold more taste and let in more noise. This balance is fitted, not derived.
        clear = _ITEMS_FACTOR[self.norm] * (max(users, 1) / sums.deviation(rest)) ** 0.65
        most = _MOST_PAIRED_ITEMS if share else _MOST_ITEMS
        size = min(int(np.clip(clear, _FEWEST_ITEMS, most)), len(counts))
        fixed["items"] = np.sort(np.argsort(-counts)[:size])
        if share:
            expects = {"above": Expected((size * (size - 1) // 2,))}
            above = sums.ask(Question("propagation", expects, fixed, share=share))["above"]
            deviation, width = sums.deviation(share), self.width(size)
            fixed["embedding"] = sketch.denoised_embedding(above, size, deviation, width)
        return fixed

    def _counts(self, sums: Sums) -> tuple[np.ndarray, float, float, float]:
        """Item counts, users, their noise and their cost. All else rests on the counts, so they
        are asked for again if even the largest barely stand out."""
        items, first = len(self.public.catalogue), _COUNTS_SHARE[self.norm]
        counts, users = ask_noisy_counts(sums, items, first, self.norm)
        noise = sums.deviation(first)
        # The highest of many draws of pure noise lie about two deviations up.
        signal = max(float(np.sort(counts)[-20:].mean()) / noise - 2, 0.1)
        later = self.reserved + (recent.MOST_SHARE if self.config.goal == "calendar" else 0.0)
        second = min(first * ((_CLEAR_SIGNAL / signal) ** self.norm - 1), 0.9 - later - first)
        if second < first:
            return counts, users, noise, first
        again, users_again = ask_noisy_counts(sums, items, second, self.norm)
        weight = noise**2 / (noise**2 + sums.deviation(second) ** 2)
        counts, users = counts + weight * (again - counts), users + weight * (users_again - users)
        return counts, users, noise * (1 - weight) ** 0.5, first + second

    def bounded_answer(self, question: Question, data: ClientData) -> Arrays:
        if question.name == "counts":
            return bounded_counts(data.whole.liked, self.norm)
        if question.name in recent.QUESTIONS:
            return recent.answer(question, data.whole.liked, self.norm)
        return {"above": sketch.co_occurrence(data.whole, question.arrays, self.norm)}

    def initial_weights(self, fixed: Arrays) -> Arrays:
        if "embedding" in fixed:
            return {"embedding": fixed["embedding"]}
        size, generator = len(fixed["items"]), np.random.default_rng(self.config.seed)
        embedding = generator.normal(0, 0.1 / size**0.5, (size, self.width(size)))
        return {"embedding": embedding.astype(np.float32)}

    def encode(self, weights: Arrays, rows: np.ndarray) -> np.ndarray:
        """One vector a user."""
        return rows @ weights["embedding"]

    def gradients(self, weights: Arrays, rows: np.ndarray) -> Gradients:
        """Downhill, for the error of rebuilding each row from its vector (Oja's rule)."""
        vectors = self.encode(weights, rows)
        return {"embedding": (rows - vectors @ weights["embedding"].T, vectors)}

    def bounded_update(self, round_: Round) -> Arrays:
        total = {name: np.zeros_like(array) for name, array in round_.weights.items()}
        for block in sketch.blocks(round_.data.whole):
            rows = sketch.taste(block, round_.fixed)[0]
            rows *= sketch.inverse(sketch.lengths(rows, 2))
            part = sketch.bounded_outer_sums(self.gradients(round_.weights, rows), self.norm)
            total = {name: array + part[name] for name, array in total.items()}
        return total

    def private_step(self, total: Arrays, fixed: Arrays, weights: Arrays, number: int) -> Arrays:
        """Steps of a set length that falls, so that the noise of late rounds averages out."""
        step, decay = self.options.server_step, self.options.server_decay
        length = float(np.sqrt(sum(np.square(array).sum() for array in total.values()))) + 1e-12
        rate = step / (0.8 + number / 5) * (0.4 if "embedding" in fixed else 1.0)
        return {n: rate * (total[n] / length - decay * weights[n]) for n in total}

    def fedavg_adds(self, arrays: Arrays) -> bool | None:
        return None if self.config.rounds else False

    def scorer(self, arrays: Arrays) -> Scorer:
        return PrivateScorer(arrays, self)
