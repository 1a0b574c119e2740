"""`dnn` under a budget: the private `gcn` with a small MLP on the user's vector, and ratings."""

from __future__ import annotations

import numpy as np

from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Census, Question, Scorer, Sums
from fedrec_flwr.models.cold import with_intercept
from fedrec_flwr.models.graph import ratings
from fedrec_flwr.models.private import sketch
from fedrec_flwr.models.private.gcn import Gradients, PrivateGcn, PrivateScorer
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.storage import Arrays

_HIDDEN = 16
_BIAS_SPREAD = 0.5  # of items' mean ratings, in units of a user's spread
_FACTORS = 12


class PrivateDnnScorer(PrivateScorer):
    """A rating is the item's bias, plus a regression on the user's own ratings."""

    def __init__(self, arrays: Arrays, model: PrivateDnn) -> None:
        super().__init__(arrays, model)
        self._range = model.rating_range
        factors = self.relative[:, :_FACTORS]
        typical = np.sqrt(np.square(factors[arrays["items"]]).sum(axis=1).mean())
        bias = np.zeros(len(factors), np.float32)
        bias[: len(arrays["rating-bias"])] = arrays["rating-bias"]
        factors = factors * (0.7 / (typical + 1e-12))
        self._rows = with_intercept(np.column_stack([factors, bias]))

    def ratings(self, users: Histories, private: Arrays, asked: Histories) -> np.ndarray:
        prior = np.zeros((len(users), self._rows.shape[1] - 1), np.float32)
        return ratings.predict_rows(self._rows, prior, users, asked, self._range)


class PrivateDnn(PrivateGcn):
    """The MLP adds to the vector and starts at zero, so without rounds it changes nothing."""

    reads = PrivateGcn.reads
    predicts_ratings = True
    reserved = 0.15

    def prepare(self, sums: Sums, census: Census | None) -> Arrays:
        fixed = super().prepare(sums, census)
        counts = fixed["counts"]
        question = Question("ratings", {"offsets": Expected(counts.shape)}, share=self.reserved)
        # An item's sum is its count times its bias, plus noise: this is the posterior mean.
        doubt = (sums.deviation(self.reserved) / _BIAS_SPREAD) ** 2
        return fixed | {"rating-bias": sums.ask(question)["offsets"] * counts / (counts**2 + doubt)}

    def bounded_answer(self, question: Question, data: ClientData) -> Arrays:
        if question.name != "ratings":
            return super().bounded_answer(question, data)
        users = ratings.scaled(data.whole, self.rating_range)
        assert users.rating is not None
        means = users.per_user(users.rating) / np.maximum(users.sizes, 1)
        offsets = users.rating - means[users.user]
        lengths = users.per_user(np.abs(offsets) ** self.norm) ** (1 / self.norm)
        return {"offsets": users.per_item(offsets * sketch.inverse(lengths)[users.user, 0])}

    def initial_weights(self, fixed: Arrays) -> Arrays:
        weights = super().initial_weights(fixed)
        width, generator = weights["embedding"].shape[1], np.random.default_rng(self.config.seed)
        hidden = generator.normal(0, 0.5 / width**0.5, (width, _HIDDEN)).astype(np.float32)
        return weights | {"hidden": hidden, "output": np.zeros((_HIDDEN, width), np.float32)}

    def encode(self, weights: Arrays, rows: np.ndarray) -> np.ndarray:
        pooled = super().encode(weights, rows)
        if "hidden" not in weights:
            return pooled
        return pooled + (pooled @ weights["hidden"]).clip(min=0) @ weights["output"]

    def gradients(self, weights: Arrays, rows: np.ndarray) -> Gradients:
        gradients = super().gradients(weights, rows)
        pooled = super().encode(weights, rows)
        hidden = (pooled @ weights["hidden"]).clip(min=0)
        back = gradients["embedding"][0] @ weights["embedding"]
        further = (back @ weights["output"].T) * (hidden > 0)
        return gradients | {"hidden": (pooled, further), "output": (hidden, back)}

    def scorer(self, arrays: Arrays) -> Scorer:
        return PrivateDnnScorer(arrays, self)
