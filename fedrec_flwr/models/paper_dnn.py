"""FedDNN-LDP of Ganesan and Vellaiyan (2025).

Its pseudo-interactions and its noise are settings of every model, so only their defaults are here.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import Field, StrictBool
from torch import Tensor

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Public
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Scorer
from fedrec_flwr.models.descent import Parameters, like
from fedrec_flwr.models.pair_math import enter_perceptron, initial_perceptron, perceptron, take
from fedrec_flwr.models.pair_model import Encoder, Hidden, Nodes, PairModel, PairOptions, Step
from fedrec_flwr.models.pair_scorer import PairScorer
from fedrec_flwr.storage import Arrays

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
        return self.model.rating_range[0] + self.model.rating_span * outputs[:, 0].sigmoid().numpy()


class PaperDnn(PairModel):
    """A perceptron on two embeddings. Its outputs: the scaled rating, and that there is a row."""

    predicts_ratings = True

    class Options(PairOptions):
        hidden: Hidden = (64, 32)
        pretraining: float = Field(0.25, ge=0, lt=1)  # of the rounds
        noise: StrictBool = True
        rank_by_rating: StrictBool = False

    def __init__(self, config: RunConfig, public: Public) -> None:
        super().__init__(config, public)
        if config.coordinate_epsilon and not self.options.noise:
            raise FedrecError(
                "coordinate-epsilon asks for noise, and model-options has noise=false."
            )

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        shared = {
            "dimensions": 32,
            "learning_rate": 0.005,
            "rounds": 20,
            "local_epochs": 5,
            "patience": 0,
            "pseudo_ratio": 1.0,
            "test_fraction": 0.25,
        }
        if config.budget or config.model_options.get("noise") is False:
            return shared
        return shared | {"clip": 0.03, "coordinate_epsilon": 3.0}

    def examples(self, rows: Histories) -> Histories:
        """A low rating is a rating too."""
        return rows

    def initial_layers(self, generator: np.random.Generator) -> Arrays:
        sizes = (*self.options.hidden, 2)
        return initial_perceptron(self.dimensions, self.dimensions, sizes, generator)

    def encoder(self, nodes: Nodes) -> Encoder:
        return lambda weights, _: enter_perceptron(weights, weights["user"], weights["item"])

    def match(self, weights: Parameters, users: Tensor, items: Tensor) -> Tensor:
        return perceptron(weights, users, items)[..., 0 if self.options.rank_by_rating else 1]

    def loss(self, step: Step) -> Tensor:
        weights, batch, config = step.weights, step.batch, self.config
        assert config.rounds is not None
        rating = np.full(len(batch.row), np.nan, np.float32)
        if step.rows.rating is not None:
            rating = step.rows.rating[batch.row]
        rated = like(~np.isnan(rating), step.users)
        scaled = like(np.nan_to_num((rating - self.rating_range[0]) / self.rating_span), step.users)
        labels = np.zeros(batch.items.shape, np.float32)
        labels[:, 0] = 1 if config.min_rating is None else ~(rating < np.float32(config.min_rating))
        if step.turn.number <= self.options.pretraining * config.rounds:
            users, items = (
                take(weights["user"], batch.user[:, None]),
                take(weights["item"], batch.items),
            )
            products = (users * items).sum(-1)
            if self.options.rank_by_rating:
                return (rated * (products[:, 0].sigmoid() - scaled)).square().mean()
            return torch.nn.functional.binary_cross_entropy_with_logits(
                products, like(labels, products)
            )
        outputs = perceptron(weights, step.users, step.items, config.dropout, step.generator)
        loss = (rated * (outputs[:, 0, 0].sigmoid() - scaled)).square().mean()
        if self.options.rank_by_rating:
            return loss
        import os

        return float(
            os.environ.get("RW", 4)
        ) * loss + torch.nn.functional.binary_cross_entropy_with_logits(
            outputs[..., 1], like(labels, outputs)
        )

    def scorer(self, arrays: Arrays) -> Scorer:
        return PaperDnnScorer(self, arrays)
