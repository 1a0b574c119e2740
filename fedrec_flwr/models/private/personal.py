"""Under a budget, a client combines the shared model with one fitted on its own rows alone.

A noised model can be worse than none. So it enters the client's own graph only as far as the noise
allows, and its scores count only where the client's validation rows show a gain. Nothing
computed here leaves the client.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.calendar import Days
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.early_stopping import REAL_GAIN, EarlyStopping
from fedrec_flwr.evaluation.totals import validation_means, validation_noise, validation_totals
from fedrec_flwr.models import census
from fedrec_flwr.models.base import Census, Model, Question, Round, Scorer, shared_part
from fedrec_flwr.models.graph.gcn import Gcn
from fedrec_flwr.models.graph.layers import Layers
from fedrec_flwr.models.graph.scorer import GcnScorer
from fedrec_flwr.models.private.directions import extra_users
from fedrec_flwr.models.private.gcn import PrivateGcn
from fedrec_flwr.models.registry import with_defaults
from fedrec_flwr.privacy.floor.entries import Entries, Opened, floored
from fedrec_flwr.storage import Arrays, prefixed, unprefixed

_OWN_WEIGHTS = (1.0, 0.8, 0.6, 0.4, 0.2, 0.0)
_FEWEST_USERS = 10  # with fewer, validation cannot tell the two models apart
_OF_THE_TASK = ("seed", "device", "split", "split_date", "goal", "use_time", "repeats")


class _Alone:
    """`gcn` in a federation of one, which needs no floor."""

    def __init__(self, model: Model, rows: Histories) -> None:
        task = {name: getattr(model.config, name) for name in _OF_THE_TASK}
        config = with_defaults(RunConfig().changed(clients=1, min_shared_users=1, **task))
        self.model = Gcn(config, model.public)
        days = Days.of(rows) if config.goal == "calendar" and rows.time is not None else None
        self.data = ClientData(rows, config.seed, census.plan_validation(config, len(rows), days))

        def count(question: Question) -> dict[str, Opened]:
            return _all_of(census.entries(question, self.data))

        limits = len(rows), len(rows.item), rows.items
        counted = census.ask_counts(count, config, self.data.hiding, days, limits)[0]
        self.census: Census = replace(counted, events=rows.owned is not None)

    def ask(self, question: Question) -> Arrays:
        return self.model.answer(question, self.data)

    def open(self, question: Question) -> dict[str, Opened]:
        return _all_of(self.model.entries(question, self.data))

    def deviation(self, share: float) -> float:
        return 0.0

    def fitted(self) -> Arrays:
        """At the round and the blend that validate best, without the validation rows."""
        model, config = self.model, self.model.config
        best = fixed = model.prepare(self, self.census)
        if not config.rounds or not model.trains(fixed):
            return fixed
        weights, choices = model.initial_weights(fixed), model.choices(fixed)
        stopping = EarlyStopping(config.patience or 0)
        for number in range(config.rounds + 1):
            if number:
                weights = model.train(Round(number, fixed, weights, {}, self.data, {})).weights
            totals = model.scorer(fixed | weights).validation(self.data, {}, len(choices))
            choice = model.choose(fixed, totals)
            score = float(validation_means(totals)[choice])
            if stopping.keeps(score, REAL_GAIN * score):
                best = fixed | weights | choices[choice]
            if stopping.should_stop:
                break
        return best


def _all_of(entries: dict[str, Entries]) -> dict[str, Opened]:
    return {name: floored(part, 1) for name, part in entries.items()}


def fit_personal(
    model: Model, arrays: Arrays, shared: Scorer, data: ClientData, private: Arrays
) -> Arrays:
    """The client's own model and its weight, to be kept with its private state."""
    if np.count_nonzero(data.real.liked.sizes > 1) < _FEWEST_USERS or "items" not in arrays:
        return {}
    alone, items = _Alone(model, data.real), arrays["items"]
    if isinstance(model, PrivateGcn):
        alone.model.extra_users = extra_users(arrays, alone.data.fit.liked)
    own = alone.model.scorer(fitted := alone.fitted())

    def scores(rows: Histories) -> Iterator[np.ndarray]:
        return _mixed(shared.scores(rows, private), own.scores(rows, {}), items, _OWN_WEIGHTS)

    totals = validation_totals(scores, len(_OWN_WEIGHTS), alone.data.validation)
    means = validation_means(totals)
    means[0] += validation_noise(means, totals[-1])  # the own model wins a tie
    weight = np.array([_OWN_WEIGHTS[means.argmax()]], np.float32)
    fitted = shared_part(alone.model.finish(alone, alone.census, fitted))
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

    def __init__(self, shared: Scorer, catalogue: Catalogue) -> None:
        self._shared, self._catalogue = shared, catalogue
        self._last: tuple[Arrays | None, Scorer] = None, shared  # one client's blocks come together

    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        scores = self._shared.scores(users, private)
        if not (fitted := unprefixed("own", private)):
            return scores
        built_for, own = self._last
        if built_for is not private:
            ordered = "skip" not in fitted or len(fitted["skip"]) > fitted["embedding"].shape[1]
            own = GcnScorer(fitted, Layers(ordered, Gcn.hidden), self._catalogue)
            self._last = private, own
        weights = (fitted["weight"].item(),)
        return next(_mixed(scores, own.scores(users, {}), fitted["shared"], weights))

    def ratings(self, users: Histories, private: Arrays, asked: Histories) -> np.ndarray:
        return self._shared.ratings(users, private, asked)
