"""Under a budget, a client combines the shared model with one fitted on its own rows alone.

A noised model can be worse than none. The client's own validation rows set the weight of each,
so joining does not hurt it. Nothing computed here leaves the client.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.evaluation.totals import validation_means, validation_totals
from fedrec_flwr.models.base import Model, Question, Round, Scorer
from fedrec_flwr.models.graph import propagation
from fedrec_flwr.models.graph.gcn import Gcn, GcnScorer
from fedrec_flwr.models.graph.layers import Layers
from fedrec_flwr.models.registry import with_defaults
from fedrec_flwr.storage import Arrays, prefixed, unprefixed

_OWN_WEIGHTS = (1.0, 0.8, 0.6, 0.4, 0.2, 0.0)
_FEWEST_USERS = 10  # with fewer, validation cannot tell the two models apart
_VALIDATION_USERS = 1500


@dataclass(frozen=True)
class _Alone:
    """A federation of one."""

    data: ClientData

    def ask(self, question: Question) -> Arrays:
        return propagation.ANSWERS[question.name](question, self.data)

    def deviation(self, share: float) -> float:
        return 0.0

    def graph(self, whole: bool, seed: int) -> Arrays:
        users = (self.data.whole if whole else self.data.fit).liked
        counts = users.per_item()
        items = np.flatnonzero(counts)
        width = min(propagation.default_dimensions(len(items)), 256, len(users))
        basis = propagation.random_basis(len(items), width, seed)
        features = users.features.shape[1]
        return propagation.propagate(
            self, items, counts, basis, 4, whole=whole, users=len(users), features=features
        )

    def layers(self, model: Model, graph: Arrays) -> Arrays:
        """`gcn`'s layers on the client's graph, at the round and blend that validate best."""
        given = model.config
        config = with_defaults(
            RunConfig().changed(clients=1, use_time=True, seed=given.seed, device=given.device)
        )
        assert config.rounds and config.patience
        gcn, counts = Gcn(config, model.public), self.data.fit.liked.per_item()
        fixed = graph | {"items": graph["graph/items"], "counts": counts[graph["graph/items"]]}
        weights, choices = gcn.initial_weights(fixed), gcn.choices(fixed)
        best, best_score, best_round = fixed, -1.0, 0
        for number in range(1, config.rounds + 1):
            weights = gcn.train(Round(number, fixed, weights, {}, self.data, {})).weights
            scores = partial(gcn.scorer(fixed | weights).alternatives, private={})
            means = validation_means(validation_totals(scores, len(choices), self.data.validation))
            if means.max() > best_score:
                best = fixed | weights | choices[means.argmax()]
                best_score, best_round = means.max(), number
            elif number - best_round >= config.patience:
                break
        return best


def _own_scorer(arrays: Arrays, item_features: np.ndarray) -> Scorer:
    return GcnScorer(arrays, Layers(True, Gcn.hidden), item_features)


def fit_personal(
    model: Model, arrays: Arrays, shared: Scorer, data: ClientData, private: Arrays
) -> Arrays:
    """The client's own model and its weight, to be kept with its private state."""
    config, users = model.config, np.count_nonzero(data.real.liked.sizes > 1)
    if users < _FEWEST_USERS or "items" not in arrays:
        return {}
    alone = _Alone(ClientData(data.real, config.seed, min(1.0, _VALIDATION_USERS / int(users))))
    items, graph = arrays["items"], alone.graph(False, config.seed)
    graph["filter"] = propagation.tune(alone, graph, bool(config.use_time))
    fitted = prefixed("graph", graph)
    if config.use_time:  # without times, the layers gain too little for their cost
        fitted = alone.layers(model, fitted)
    own = _own_scorer(fitted, model.public.catalogue.features)

    def scores(rows: Histories) -> Iterator[np.ndarray]:
        return _mixed(shared.scores(rows, private), own.scores(rows, {}), items, _OWN_WEIGHTS)

    totals = validation_totals(scores, len(_OWN_WEIGHTS), alone.data.validation)
    weight = np.array([_OWN_WEIGHTS[validation_means(totals).argmax()]], np.float32)
    fitted |= prefixed("graph", alone.graph(True, config.seed))
    return prefixed("own", fitted | {"weight": weight, "shared": items})


def _mixed(
    shared: np.ndarray, own: np.ndarray, items: np.ndarray, weights: tuple[float, ...]
) -> Iterator[np.ndarray]:
    """On the items that the shared model has learned, after putting it on the own one's scale."""
    theirs, ours = shared[:, items], own[:, items]
    theirs -= theirs.mean(axis=1, keepdims=True)
    theirs *= ours.std(axis=1, keepdims=True) / (theirs.std(axis=1, keepdims=True) + 1e-30)
    theirs += ours.mean(axis=1, keepdims=True)
    for weight in weights:
        scores = (own if weight else shared).copy()
        if weight:
            scores[:, items] = weight * ours + (1 - weight) * theirs
        yield scores


class PersonalScorer(Scorer):
    """The shared scorer, mixed with a client's own where it has one."""

    def __init__(self, shared: Scorer, item_features: np.ndarray) -> None:
        self._shared, self._features = shared, item_features

    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        scores = self._shared.scores(users, private)
        if not (fitted := unprefixed("own", private)):
            return scores
        own = _own_scorer(fitted, self._features).scores(users, {})
        return next(_mixed(scores, own, fitted["shared"], (fitted["weight"].item(),)))

    def ratings(self, users: Histories, private: Arrays, asked: Histories) -> np.ndarray:
        return self._shared.ratings(users, private, asked)
