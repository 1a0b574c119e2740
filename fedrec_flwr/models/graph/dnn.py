"""`gcn` with a deeper MLP. It ranks, and it predicts ratings."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Question, Scorer
from fedrec_flwr.models.cold import for_every_item, with_intercept
from fedrec_flwr.models.graph import ratings
from fedrec_flwr.models.graph.gcn import Gcn
from fedrec_flwr.models.graph.opening import Opening
from fedrec_flwr.models.graph.scorer import GcnScorer
from fedrec_flwr.privacy.floor.entries import Entries, Opened, Table
from fedrec_flwr.privacy.log.keys import KeySpace
from fedrec_flwr.privacy.log.offer import Form, Offer
from fedrec_flwr.storage import Arrays

if TYPE_CHECKING:
    from torch import Tensor

_FACTORS = 11
_SHRINKAGE = 1e-4
_LEVELS = 16  # steps from the lowest rating to the highest, in a floored sum
_DOUBT = 6  # an item's mean rating starts from so many average ones


class DnnScorer(GcnScorer):
    """The last hidden layer is the prior of the user's vector for ratings."""

    def __init__(self, arrays: Arrays, model: Dnn) -> None:
        super().__init__(arrays, model.layers, model.public.catalogue)
        self._range = model.rating_range

    @cached_property
    def _rows(self) -> np.ndarray:
        """Each item's factors, and then its bias."""
        arrays, hints = self._arrays, self.hints(np.arange(len(self._catalogue)))
        known = arrays.get("rating-offsets", np.zeros(0, np.float32))
        offsets = np.pad(known, (0, len(hints) - len(known)))
        if "rating-bias" not in arrays:  # no item has enough users for a learned row
            return with_intercept(offsets[:, None])
        items = arrays["items"]
        rows = np.column_stack([arrays["rating-factors"], arrays["rating-bias"] - offsets[items]])
        rows = for_every_item(rows, items, hints)
        rows[:, -1] += offsets
        return with_intercept(rows)

    def ratings(self, users: Histories, private: Arrays, asked: Histories) -> np.ndarray:
        prior = np.zeros((len(users), 1), np.float32)
        if "rating-prior" in self._arrays:
            prior = self.head.state(users)[1] @ self._arrays["rating-prior"]
        return ratings.predict_rows(self._rows, prior, users, asked, self._range)


class Dnn(Gcn):
    """Ratings are min-max scaled inside, and in the data's own scale outside."""

    hidden = (256, 128)
    predicts_ratings = True

    def __init__(self, config: RunConfig, public: Public) -> None:
        super().__init__(config, public)
        if not self.config.rounds:
            raise FedrecError("rounds=0 leaves model=dnn untrained; that is model=gcn, rounds=0.")

    def graph_tables(self, plan: Opening, question: Question, pairs: int) -> dict[str, Table]:
        census = plan.census
        table = Table(len(self.public.catalogue), (census.users * _LEVELS,) * 2, census.rows)
        return super().graph_tables(plan, question, pairs) | {"ratings": table}

    def forms(self, question: Question) -> dict[str, Form]:
        space = KeySpace.grid(self.public.catalogue.names)
        form = Form.by_arrival(self._rating_entries, space, (_LEVELS, _LEVELS))
        return super().forms(question) | {"ratings": form}

    def _rating_entries(self, offer: Offer, number: int) -> Entries:
        """How far each item's ratings lie above the lowest, and below the highest."""
        rows = offer.rows if offer.marks is None else offer.rows.keep(offer.marks.seen == number)
        rated = ratings.scaled(rows, self.rating_range)
        levels = np.rint(_LEVELS * ratings.unscaled(np.asarray(rated.rating), (0, 1)))
        users, above = (np.bincount(rated.item, part, rated.items) for part in (None, levels))
        return Entries.of_counts(users, above, _LEVELS * users - above)

    def fixed_arrays(self, plan: Opening, opened: dict[str, Opened], counts: np.ndarray) -> Arrays:
        """Each item's mean rating is its bias, until FedAvg finds a better one."""
        sums, below = opened["ratings"].spread(len(counts))
        users = (sums + below) / _LEVELS
        mean = sums.sum() / max(users.sum(), 1)
        offsets = np.rint(2 * (sums - users * mean) / (users + _DOUBT)) / (2 * _LEVELS)
        arrays = {"rating-offsets": (ratings.GAIN * offsets).astype(np.float32)}
        return super().fixed_arrays(plan, opened, counts) | arrays

    def initial_weights(self, fixed: Arrays) -> Arrays:
        weights = super().initial_weights(fixed)
        factors = weights["embedding"][:, :_FACTORS].copy()
        offsets = fixed.get("rating-offsets", np.zeros(len(self.public.catalogue), np.float32))
        return weights | {
            "rating-factors": factors,
            "rating-bias": offsets[fixed["items"]],
            "rating-prior": np.zeros((self.hidden[-1], factors.shape[1] + 1), np.float32),
        }

    def further_loss(self, weights: dict[str, Tensor], rows: HeldOut, hidden: Tensor) -> Any:
        """The squared error on the hidden ratings."""
        import torch

        from fedrec_flwr.models.training import like, solve, sparse_product

        known, asked = (
            ratings.scaled(part, self.rating_range) for part in (rows.known, rows.hidden)
        )
        if asked.rating is None or not len(asked.rating):
            return 0.0
        learned, bias = weights["rating-factors"], weights["rating-bias"]
        factors = torch.nn.functional.pad(learned, (1, 0), value=1.0)
        on = ratings.Backend(partial(like, tensor=hidden), sparse_product, solve)
        predicted = ratings.predict(
            factors, bias, hidden @ weights["rating-prior"], known, asked, on
        )
        error = (predicted - like(asked.rating, hidden)).square().mean()
        return error + _SHRINKAGE * (learned.square().sum() + bias.square().sum())

    def scorer(self, arrays: Arrays) -> Scorer:
        return DnnScorer(arrays, self)
