"""What the ranker sees of a user: the candidates, the latest rows, and the edges between them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fedrec_flwr.data.calendar import DAY
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.evaluation.ranking import rule_out, shortlist
from fedrec_flwr.models.graph.description import RankerInputs
from fedrec_flwr.models.parts.base import Block, row_strengths
from fedrec_flwr.models.trends import HOUR
from fedrec_flwr.models.two_stage.signals import Scored, Signals
from fedrec_flwr.storage import Arrays

USER_FEATURES = ["length", "popularity", "idle", "visits"]
SOURCE_FEATURES = ["age", "is-latest", "popularity", "rating", "strength", "idle"]


class Subgraphs(NamedTuple):
    """The arguments of a ranker, as arrays or as tensors. The latest row comes first."""

    candidates: Any  # users x candidates x features, less each feature's mean for that user
    user: Any  # users x features
    edges: Any  # users x features x rows x candidates
    sources: Any  # users x rows x features
    present: Any  # users x rows; false past the end of a short history


class Candidates(NamedTuple):
    """Users x candidates."""

    items: np.ndarray  # places in the graph
    scores: np.ndarray  # by the blend
    allowed: np.ndarray  # false where a user has fewer


@dataclass(frozen=True)
class SubgraphBuilder:
    """For one model."""

    signals: Signals
    inputs: RankerInputs

    def listable(self, rows: Histories) -> Histories:
        """The rows on the graph, barred as in the ranker's training."""
        inside = rows.on(self.signals.graph.items)
        return replace(inside, repeats=False) if inside.repeats > self.inputs.repeats else inside

    def candidates(self, rows: Histories, blended: np.ndarray) -> Candidates:
        """The best by the blend that may be listed, whatever a request filters out later."""
        graph = self.signals.graph
        counted = graph.counts[graph.items] > 0
        scores = rule_out(blended.copy(), self.listable(rows), None if counted.all() else counted)
        items = shortlist(scores, self.inputs.candidates)
        allowed = np.take_along_axis(scores, items, 1) > -np.inf
        return Candidates(items, np.take_along_axis(blended, items, 1), allowed)

    def features(self, scored: Scored, candidates: Candidates) -> np.ndarray:
        """`Subgraphs.candidates`."""
        signals = scored.at(self.inputs.signals, candidates.items)
        features = np.concatenate([signals, candidates.scores[:, :, None]], axis=2)
        return centred(features, candidates.allowed)

    def subgraphs(self, users: Block, items: np.ndarray, features: np.ndarray) -> Subgraphs:
        """Given each user's candidates, and their `features`."""
        inputs, (count, width) = self.inputs, items.shape
        history = inputs.history if inputs.edges else 0
        latest = users.known.keep(users.known.age < history)
        cells, shape = (latest.user, latest.age.astype(int)), (count, history)
        edges = np.zeros((count, len(inputs.edges), history, width), np.float32)
        for part in self.signals.parts(inputs.signals):
            if len(latest.item) and set(part.edge_features) & set(inputs.edges):
                for name, values in part.edges(latest, items).items():
                    edges[cells[0], inputs.edges.index(name), cells[1]] = values
        sources, present = np.zeros((*shape, len(inputs.sources)), "f"), np.zeros(shape, bool)
        sources[cells], present[cells] = _columns(self._of_rows(latest), inputs.sources), True
        user = _columns(self._of_users(users), inputs.user)
        return Subgraphs(features, user, edges, sources, present)

    def without_row(self, subgraphs: Subgraphs, age: int) -> Subgraphs:
        """As if the row at this place were not in the history."""
        sources = np.delete(subgraphs.sources, age, 1)
        for name, values in _of_ages(np.arange(sources.shape[1])).items():
            sources[:, :, self.inputs.sources.index(name)] = values
        edges, present = np.delete(subgraphs.edges, age, 2), np.delete(subgraphs.present, age, 1)
        return subgraphs._replace(edges=edges, sources=sources, present=present)

    # Each feature is scaled to lie around 0, at about 1 from it.

    def _of_rows(self, rows: Histories) -> Arrays:
        rating = np.zeros(len(rows.item))
        if rows.rating is not None:
            above = np.nan_to_num(np.log(rows.rating.clip(min=1e-3)))
            rating = 4 * (above - (rows.per_user(above) / rows.sizes.clip(min=1))[rows.user])
        return _of_ages(rows.age) | {
            "popularity": self._popularity(rows) / 2,
            "rating": rating.clip(-3, 3),
            "strength": np.log(row_strengths(rows)),
            "idle": self._idle(rows),
        }

    def _of_users(self, users: Block) -> Arrays:
        known, liked = users.known, users.liked
        visits = np.ones(len(liked))
        if liked.time is not None and "end" in self.signals.graph.arrays:
            new_day = np.diff(liked.time // DAY, prepend=-1) != 0
            visits = liked.per_user(new_day | (np.diff(liked.user, prepend=-1) != 0))
        return {
            "length": np.log1p(liked.sizes) - 3,
            "popularity": known.per_user(self._popularity(known)) / known.sizes.clip(min=1),
            "idle": liked.per_user(self._idle(liked) * (liked.age == 0)),
            "visits": np.log1p(visits) - 1.5,
        }

    def _popularity(self, rows: Histories) -> np.ndarray:
        graph = self.signals.graph
        logs = np.log1p(graph.counts[graph.items])
        return logs[rows.item] - logs.mean()

    def _idle(self, rows: Histories) -> np.ndarray:
        """Since each row, in a model with a trend. A row without a date is of this moment."""
        arrays = self.signals.graph.arrays
        if "end" not in arrays:
            return np.zeros(len(rows.item))
        unit = DAY if arrays["pace"].item() >= DAY else HOUR
        seconds = np.zeros(len(rows.item)) if rows.time is None else arrays["end"] - rows.time
        return np.log1p(np.nan_to_num(seconds).clip(min=0) / unit) / 2 - 2


def centred(features: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Users x candidates x features, less the mean over each user's allowed candidates."""
    shares = (allowed / allowed.sum(axis=1, keepdims=True).clip(min=1)).astype(np.float32)
    return (features - shares[:, None] @ features) * allowed[:, :, None]


def _of_ages(age: np.ndarray) -> Arrays:
    return {"age": np.log1p(age) - 1.5, "is-latest": age == 0}


def _columns(features: Arrays, names: list[str]) -> np.ndarray:
    return np.column_stack([features[name] for name in names]).astype(np.float32)
