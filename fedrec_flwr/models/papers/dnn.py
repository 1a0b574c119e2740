"""FedDNN-LDP of Ganesan and Vellaiyan (2025).

Its pseudo-interactions and its noise are settings of every model, so only their defaults are here.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from pydantic import Field, StrictBool
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.errors import Refusal
from fedrec_flwr.models.base import Scorer
from fedrec_flwr.models.baselines.pair_math import (
    enter_perceptron,
    initial_perceptron,
    perceptron,
    take,
)
from fedrec_flwr.models.baselines.pair_model import Encoder, Nodes, Step
from fedrec_flwr.models.baselines.pair_scorer import PairScorer
from fedrec_flwr.models.baselines.shapes import Hidden
from fedrec_flwr.models.papers.noise import NoisedModel, NoiseOptions
from fedrec_flwr.models.training import Parameters, like
from fedrec_flwr.storage import Arrays

_RATING, _LIKING = 0, 1  # the outputs
_RATING_WEIGHT = 4.0  # a squared error between 0 and 1 is small beside a cross-entropy
_OFFSET_ROWS = 5  # a stranger's mean error counts half with so many ratings


class PaperDnnScorer(PairScorer):
    """A stranger's ratings are a typical user's, moved by the stranger's mean error."""

    model: PaperDnn

    def ratings(self, users: Histories, private: Arrays, asked: Histories) -> np.ndarray:
        vectors, strangers = self.vectors(users, private)
        offsets = np.zeros(len(users), np.float32)
        if users.rating is not None:
            rated = users.keep(~np.isnan(users.rating)).of_users(strangers)
            errors = rated.rating - self._predicted(vectors[strangers], rated)
            offsets[strangers] = rated.per_user(errors) / (rated.sizes + _OFFSET_ROWS)
        return np.clip(
            self._predicted(vectors, asked) + offsets[asked.user], *self.model.rating_range
        )

    def _predicted(self, vectors: Tensor, rows: Histories) -> np.ndarray:
        outputs = perceptron(self.weights, take(vectors, rows.user), take(self.items, rows.item))
        return (
            self.model.rating_range[0]
            + self.model.rating_span * outputs[:, _RATING].sigmoid().numpy()
        )


class PaperDnn(NoisedModel):
    """A perceptron on two embeddings. Its outputs: the scaled rating, and whether it is liked."""

    predicts_ratings = True

    class Options(NoiseOptions):
        hidden: Hidden = (64, 32)
        pretraining: float = Field(0.25, ge=0, lt=1)  # of the rounds
        rank_by_rating: StrictBool = False

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        return super().defaults(config) | {
            "dimensions": 32,
            "learning_rate": 0.01,
            "rounds": 20,
            "local_epochs": 3,
            "patience": 0,
            "min_rating": "none",
            "pseudo_ratio": 1.0,
            "test_fraction": 0.25,
        }

    def examples(self, rows: Histories) -> Histories:
        """A low rating is a rating too."""
        if self.options.rank_by_rating and rows.rating is None:
            raise Refusal("rank-by-rating needs ratings, and the data has none")
        return rows

    def initial_layers(self, generator: np.random.Generator) -> Arrays:
        sizes = (*self.options.hidden, 2)
        return initial_perceptron(self.dimensions, self.dimensions, sizes, generator)

    def encoder(self, nodes: Nodes) -> Encoder:
        return lambda weights, _: enter_perceptron(weights, weights["user"], weights["item"])

    def match(self, weights: Parameters, users: Tensor, items: Tensor) -> Tensor:
        return perceptron(weights, users, items)[
            ..., _RATING if self.options.rank_by_rating else _LIKING
        ]

    def loss(self, weights: Parameters, users: Tensor, items: Tensor, step: Step) -> Tensor:
        config, batch = self.config, step.batch
        assert config.rounds is not None
        if step.turn.number <= self.options.pretraining * config.rounds:
            of_users = take(weights["user"], batch.user[:, None])
            products = (of_users * take(weights["item"], batch.items)).sum(-1)
            if self.options.rank_by_rating:
                return self._rating_loss(products, step)
            return self._liking_loss(products, step)
        outputs = perceptron(weights, users, items, config.dropout, step.generator)
        loss = _RATING_WEIGHT * self._rating_loss(outputs[..., _RATING], step)
        if self.options.rank_by_rating:
            return loss
        return loss + self._liking_loss(outputs[..., _LIKING], step)

    def _rating_loss(self, logits: Tensor, step: Step) -> Tensor:
        """The squared error of the min-max scaled rating, where there is one."""
        scaled = like((_ratings(step) - self.rating_range[0]) / self.rating_span, logits)
        errors = logits[:, 0].sigmoid() - scaled.nan_to_num()
        return (errors * ~scaled.isnan()).square().mean()

    def _liking_loss(self, logits: Tensor, step: Step) -> Tensor:
        labels = np.zeros(step.batch.items.shape, np.float32)
        labels[:, 0] = ~step.rows.disliked[step.batch.row]
        return binary_cross_entropy_with_logits(logits, like(labels, logits))

    def scorer(self, arrays: Arrays) -> Scorer:
        return PaperDnnScorer(self, arrays)


def _ratings(step: Step) -> np.ndarray:
    """One for each line of the batch; NaN where there is none."""
    if step.rows.rating is None:
        return np.full(len(step.batch.row), np.nan, np.float32)
    return step.rows.rating[step.batch.row]
