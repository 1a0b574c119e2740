"""A list for a basket: what goes with its items, with the user's earlier rows as a hint.

The blend and the ranker have learned what a user has weeks later. Fitting these weights on orders
would take another sum over them, so they are fixed: chosen inside Online Retail's training rows.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Explain, Scorer
from fedrec_flwr.models.parts.repeats import HAD_BONUS
from fedrec_flwr.models.parts.together import TOGETHER
from fedrec_flwr.models.parts.trend import STOPPED
from fedrec_flwr.models.two_stage.signals import Signals
from fedrec_flwr.storage import Arrays

_OF_ITEMS = {TOGETHER: 3.0, "content": 1.2, "forward": 0.5, "backward": 0.4}
_WITH_TREND = {"popularity": -0.2, "week": 0.3, "month": 0.3, "stopped": STOPPED}
_WITHOUT_TREND = {"popularity": 0.4}
_HINT_BY_CONTENT, _HINT_BY_TASTE = {"content": 1.6}, {"middle": 1.0}


def basket_weights(used: Collection[str]) -> dict[str, float]:
    """For the basket's items alone, among the signals that a model's blend uses."""
    weights = _OF_ITEMS | (_WITH_TREND if "month" in used else _WITHOUT_TREND)
    return {name: weight for name, weight in weights.items() if name in used or name == TOGETHER}


def hint_weights(used: Collection[str]) -> dict[str, float]:
    """The same for the user's earlier rows."""
    weights = (_HINT_BY_CONTENT if "content" in used else _HINT_BY_TASTE) | HAD_BONUS
    return {name: weight for name, weight in weights.items() if name in used}


@dataclass(frozen=True)
class BasketScorer(Scorer):
    """For users whose latest rows are their baskets, which have these `sizes`."""

    model: Scorer  # with the basket's weights
    signals: Signals
    hint: dict[str, float]
    sizes: np.ndarray

    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        return self.explained(users, private)[0]

    def explained(self, users: Histories, private: Arrays) -> tuple[np.ndarray, Explain]:
        """The reasons are items of the basket."""
        in_basket = users.age < self.sizes[users.user]
        scores, explain = self.model.explained(users.keep(in_basket), {})
        if not in_basket.all():
            hinted = self.signals.of(users.keep(~in_basket), {}, self.hint)
            hint = hinted.blended(self.hint) * (hinted.users.liked.sizes > 0)[:, None]
            scores[:, self.signals.graph.items] += hint

        def reasons(targets: np.ndarray) -> np.ndarray:
            assert explain is not None
            effects = np.zeros((targets.shape[1], len(users.liked.item)), np.float32)
            effects[:, in_basket[~users.disliked]] = explain(targets)
            return effects

        return scores, reasons
