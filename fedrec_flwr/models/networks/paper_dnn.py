"""FedDNN-LDP of Ganesan and Vellaiyan (2025).

Its pseudo-interactions and its noise are settings of every model, so only their defaults are here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field, StrictBool
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.errors import Refusal
from fedrec_flwr.models.base import Scorer
from fedrec_flwr.models.networks.noise import NoisedModel, NoiseOptions
from fedrec_flwr.models.networks.pair_math import (
    take,
)
from fedrec_flwr.models.networks.pair_model import Step
from fedrec_flwr.models.networks.pair_network import (
    Nodes,
    PairNetwork,
    Perceptron,
    Vectors,
)
from fedrec_flwr.models.networks.pair_scorer import PairScorer
from fedrec_flwr.models.networks.shapes import Hidden
from fedrec_flwr.models.tensors import like
from fedrec_flwr.models.unused import OF_EMBEDDINGS
from fedrec_flwr.storage import Arrays

_RATING, _LIKING = 0, 1  # the outputs
_RATING_WEIGHT = 4.0  # a squared error between 0 and 1 is small beside a cross-entropy
_OFFSET_ROWS = 5  # a stranger's mean error counts half with so many ratings


class PaperDnnNetwork(PairNetwork):
    """A perceptron on two embeddings. Its outputs: the scaled rating, and whether it is liked."""

    def __init__(self, width: int, hidden: Sequence[int], ranked_by: int, rng: Generator) -> None:
        super().__init__()
        self.layer, self.ranked_by = Perceptron(width, width, (*hidden, 2), rng), ranked_by

    def forward(self, user: Tensor, item: Tensor, nodes: Nodes, rng: Generator | None) -> Vectors:
        return self.layer.enter(user, item)

    def match(self, users: Tensor, items: Tensor) -> Tensor:
        return self.layer(users, items)[..., self.ranked_by]


class PaperDnnScorer(PairScorer):
    """A stranger's ratings are a typical user's, moved by the stranger's mean error."""

    network: PaperDnnNetwork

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
        outputs = self.network.layer(take(vectors, rows.user), take(self.items, rows.item))
        scaled = outputs[:, _RATING].sigmoid().numpy()
        return self.model.rating_range[0] + self.model.rating_span * scaled


class PaperDnn(NoisedModel):
    """The first rounds train the embeddings alone, by their dot products."""

    reads = OF_EMBEDDINGS | {"dropout"}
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

    def network(self, rng: Generator) -> PairNetwork:
        ranked_by = _RATING if self.options.rank_by_rating else _LIKING
        return PaperDnnNetwork(self.dimensions, self.options.hidden, ranked_by, rng)

    def loss(self, network: PaperDnnNetwork, users: Tensor, items: Tensor, step: Step) -> Tensor:
        config = self.config
        assert config.rounds is not None
        if step.round_.number <= self.options.pretraining * config.rounds:
            products = torch.mul(*step.pairs(network.user, network.item)).sum(-1)
            if self.options.rank_by_rating:
                return self._rating_loss(products, step)
            return self._liking_loss(products, step)
        outputs = network.layer(*step.pairs(users, items), config.dropout, step.generator)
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
        return PaperDnnScorer(self, self.loaded(arrays), self.table_width, arrays)


def _ratings(step: Step) -> np.ndarray:
    """One for each line of the batch; NaN where there is none."""
    if step.rows.rating is None:
        return np.full(len(step.batch.row), np.nan, np.float32)
    return step.rows.rating[step.batch.row]
