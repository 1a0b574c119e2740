"""Under a budget, a client combines the shared model with one fitted on its own rows alone.

A noised model can be worse than none. So it enters the client's own graph only as far as the noise
allows, and its scores count only where the client's validation rows show a gain. Nothing
computed here leaves the client.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.evaluation.totals import validation_means, validation_noise, validation_totals
from fedrec_flwr.models.alone import Alone, alone_config
from fedrec_flwr.models.base import Model, Scorer
from fedrec_flwr.models.private.directions import extra_users
from fedrec_flwr.models.private.gcn import PrivateGcn
from fedrec_flwr.models.private.recent import with_shared
from fedrec_flwr.models.registry import with_defaults
from fedrec_flwr.models.two_stage.gcn import Gcn
from fedrec_flwr.models.two_stage.scorer import GcnScorer
from fedrec_flwr.storage import Arrays, prefixed, unprefixed

_OWN_WEIGHTS = (1.0, 0.8, 0.6, 0.4, 0.2, 0.0)
_FEWEST_USERS = 10  # with fewer, validation cannot tell the two models apart
_OF_THE_TASK = ("seed", "device", "split", "split_date", "goal", "use_time", "repeats")


def fit_personal(
    model: Model, arrays: Arrays, shared: Scorer, data: ClientData, private: Arrays
) -> Arrays:
    """The client's own model and its weight, to be kept with its private state."""
    if np.count_nonzero(data.real.liked.sizes > 1) < _FEWEST_USERS or "items" not in arrays:
        return {}
    task = {name: getattr(model.config, name) for name in _OF_THE_TASK}
    gcn = Gcn(alone_config(with_defaults(RunConfig().changed(**task))), model.public)
    alone, items = Alone(gcn, data.real), arrays["items"]
    if isinstance(model, PrivateGcn):
        gcn.extra_users = extra_users(arrays, alone.data.fit.liked)
    own = gcn.scorer(fitted := alone.fitted()[0])
    if "current" in arrays:
        return prefixed("own", alone.finished(fitted) | {"shared-weight": arrays["current-weight"]})

    def scores(rows: Histories) -> Iterator[np.ndarray]:
        return _mixed(shared.scores(rows, private), own.scores(rows, {}), items, _OWN_WEIGHTS)

    totals = validation_totals(scores, len(_OWN_WEIGHTS), alone.data.validation)
    means = validation_means(totals)
    means[0] += validation_noise(means, totals[-1])  # the own model wins a tie
    weight = np.array([_OWN_WEIGHTS[means.argmax()]], np.float32)
    return prefixed("own", alone.finished(fitted) | {"weight": weight, "shared": items})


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

    def __init__(self, shared: Scorer, catalogue: Catalogue) -> None:
        self._shared, self._catalogue = shared, catalogue
        self._last: tuple[Arrays | None, Scorer] = None, shared  # one client's blocks come together

    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        scores = self._shared.scores(users, private)
        if not (fitted := unprefixed("own", private)):
            return scores
        built_for, own = self._last
        if built_for is not private:
            own = GcnScorer(fitted, self._catalogue)
            self._last = private, own
        if "shared-weight" in fitted:
            return with_shared(own.scores(users, {}), scores, users, fitted["shared-weight"].item())
        weights = (fitted["weight"].item(),)
        return next(_mixed(scores, own.scores(users, {}), fitted["shared"], weights))

    def ratings(self, users: Histories, private: Arrays, asked: Histories) -> np.ndarray:
        return self._shared.ratings(users, private, asked)
