"""An MLP over the propagation's item embeddings. It ranks, and it predicts ratings."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Scorer
from fedrec_flwr.models.cold import for_every_item, with_intercept
from fedrec_flwr.models.graph import ratings
from fedrec_flwr.models.graph.gcn import Gcn, GcnScorer
from fedrec_flwr.storage import Arrays

if TYPE_CHECKING:
    from torch import Tensor

_FACTORS = 11
_SHRINKAGE = 1e-4


class DnnScorer(GcnScorer):
    """The last hidden layer is the prior of the user's vector for ratings."""

    def __init__(self, arrays: Arrays, model: Dnn) -> None:
        features = model.public.catalogue.features
        super().__init__(arrays, model.layers, features)
        self._range, self._prior = model.rating_range, arrays.get("rating-prior")
        if self._prior is not None:
            rows = np.column_stack([arrays["rating-factors"], arrays["rating-bias"]])
            self._rows = with_intercept(for_every_item(rows, arrays["items"], features))

    def ratings(self, users: Histories, private: Arrays, asked: Histories) -> np.ndarray:
        prior = self.head.state(users)[1] @ self._prior
        return ratings.predict_rows(self._rows, prior, users, asked, self._range)


class Dnn(Gcn):
    """Ratings are min-max scaled inside, and in the data's own scale outside."""

    hidden = (256, 128)
    predicts_ratings = True

    def __init__(self, config: RunConfig, public: Public) -> None:
        super().__init__(config, public)
        if not self.config.rounds:
            raise FedrecError("rounds=0 leaves model=dnn untrained; that is model=gcn, rounds=0.")

    def initial_weights(self, fixed: Arrays) -> Arrays:
        weights = super().initial_weights(fixed)
        factors = weights["embedding"][:, :_FACTORS].copy()
        return weights | {
            "rating-factors": factors,
            "rating-bias": np.zeros(len(factors), np.float32),
            "rating-prior": np.zeros((self.hidden[-1], factors.shape[1] + 1), np.float32),
        }

    def further_loss(self, weights: dict[str, Tensor], rows: HeldOut, hidden: Tensor) -> Any:
        """The squared error on the hidden ratings."""
        import torch

        from fedrec_flwr.models.descent import like, sparse_product

        known, asked = (
            ratings.scaled(part, self.rating_range) for part in (rows.known, rows.hidden)
        )
        if asked.rating is None or not len(asked.rating):
            return 0.0
        learned, bias = weights["rating-factors"], weights["rating-bias"]
        factors = torch.nn.functional.pad(learned, (1, 0), value=1.0)
        on = ratings.Backend(partial(like, tensor=hidden), sparse_product, torch.linalg.solve)
        predicted = ratings.predict(
            factors, bias, hidden @ weights["rating-prior"], known, asked, on
        )
        error = (predicted - like(asked.rating, hidden)).square().mean()
        return error + _SHRINKAGE * (learned.square().sum() + bias.square().sum())

    def scorer(self, arrays: Arrays) -> Scorer:
        return DnnScorer(arrays, self)
