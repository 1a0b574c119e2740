"""How far an item's score would fall without each row of the user's history.

The parts say how far their signals would fall. The ranker passes that on by its slopes, and its
convolution is computed again without each of the rows that it has edges from. Its features and its
corrections are centred, so what all candidates would lose alike does not count.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedrec_flwr.models.parts.base import Block
from fedrec_flwr.models.parts.content import Content
from fedrec_flwr.models.parts.falls import best_items
from fedrec_flwr.models.two_stage.forward import NumpyRanker
from fedrec_flwr.models.two_stage.signals import Scored, Signals
from fedrec_flwr.models.two_stage.subgraphs import Candidates, SubgraphBuilder, Subgraphs

_SAMPLE = 16  # of the candidates, which stand for the mean of all


class Ranked(NamedTuple):
    """What the ranker was given for some users."""

    ranker: Callable[[Subgraphs], np.ndarray]
    builder: SubgraphBuilder
    candidates: Candidates
    subgraphs: Subgraphs


@dataclass(frozen=True)
class RowEffects:
    """Of users who have just been scored. `weights` are the blend's."""

    signals: Signals
    weights: dict[str, float]
    scored: Scored
    ranked: Ranked | None

    def __call__(self, targets: np.ndarray) -> np.ndarray:
        """From users x k items, k x liked rows."""
        users, graph, k = self.scored.users, self.signals.graph, targets.shape[1]
        effects = np.zeros((k, len(users.liked.item)), np.float32)
        if not len(users.liked.item):
            return effects
        ranker = _RankerFalls(self.ranked, users, graph.place[targets]) if self.ranked else None
        items = np.hstack([targets, graph.items[ranker.sample]]) if ranker else targets
        by_graph = (graph.place[items] >= 0) & (users.known.sizes > 0)[:, None]
        for name, falls in self._signal_falls(items, by_graph):
            effects += self.weights.get(name, 0) * falls[:k]
            if ranker:
                ranker.add_signal(name, falls, self.weights.get(name, 0))
        if ranker:
            effects += ranker.of_targets()
        self._add_content(effects, targets, ~by_graph[:, :k])
        return effects

    def _signal_falls(
        self, items: np.ndarray, by_graph: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Items x liked rows, for each signal that depends on the user."""
        users, in_graph = self.scored.users, by_graph.T[:, self.scored.users.liked.user]
        for name, signal in self.scored.signals.items():
            part = self.signals.part_of[name]
            if signal.ndim == 1 or not (part.of_site or by_graph.any()):
                continue
            if (falls := part.falls(name, users, items, signal)) is not None:
                yield name, falls if part.of_site else falls * in_graph

    def _add_content(self, effects: np.ndarray, targets: np.ndarray, alone: np.ndarray) -> None:
        """`alone` marks where the graph is silent, so that content is all that there is."""
        graph, liked = self.signals.graph, self.scored.users.liked
        wanted = alone.any(axis=1) & (liked.sizes > 0)
        if not wanted.any() or not (content := graph.part(Content)).likeness:
            return
        scores, some = self.scored.signals.get("content"), np.flatnonzero(wanted)
        best = targets[:, :1] if scores is None else graph.items[best_items(scores)]
        falls = content.falls_among(rows := liked.of_users(some), targets[some], best[some])
        effects[:, wanted[liked.user]] += alone[some].T[:, rows.user] * falls


class _RankerFalls:
    """How far corrections would fall. It follows the targets, and then a sample of candidates."""

    def __init__(self, ranked: Ranked, users: Block, places: np.ndarray) -> None:
        ranker, builder, candidates, whole = ranked
        assert isinstance(ranker, NumpyRanker)
        self._k, self._owner = places.shape[1], users.liked.user
        matches = (places[:, :, None] == candidates.items[:, None]) & candidates.allowed[:, None]
        self._applied = self._by_row(matches.any(axis=2) * np.float32(builder.inputs.weight))
        by_score = np.argsort(np.where(candidates.allowed, -candidates.scores, np.inf), axis=1)
        step = max(by_score.shape[1] // _SAMPLE, 1)
        sampled = by_score[:, step // 2 :: step]
        self.sample = np.take_along_axis(candidates.items, sampled, 1)
        allowed = np.take_along_axis(candidates.allowed, sampled, 1)
        shares = allowed / allowed.sum(axis=1, keepdims=True).clip(min=1)
        self._shares = self._by_row(shares.astype(np.float32))

        columns = np.hstack([matches.argmax(axis=2), sampled])
        subgraphs = whole._replace(
            candidates=np.take_along_axis(whole.candidates, columns[:, :, None], 1),
            edges=np.take_along_axis(whole.edges, columns[:, None, None], 3),
        )
        *slopes, self._slope_of_blend = np.moveaxis(ranker.slopes(subgraphs), 2, 0)
        self._slopes = dict(zip(builder.inputs.signals, slopes, strict=True))
        known, corrections = users.known, ranker(subgraphs)
        falls = np.zeros((columns.shape[1], len(known.item)), np.float32)
        for age in range(min(subgraphs.present.shape[1], known.sizes.max())):
            by_edges = corrections - ranker(builder.without_row(subgraphs, age))
            falls[:, known.age == age] = by_edges[known.sizes > age].T
        self._falls = users.on_liked(falls, users.is_known)

    def add_signal(self, name: str, falls: np.ndarray, weight: float) -> None:
        """It reaches the ranker as a feature, and by its `weight` in the blend's score."""
        slope = self._slopes.get(name, 0) + weight * self._slope_of_blend
        self._falls += self._by_row(slope) * self._centred(falls)

    def of_targets(self) -> np.ndarray:
        """K x liked rows."""
        return self._applied * self._centred(self._falls)[: self._k]

    def _centred(self, falls: np.ndarray) -> np.ndarray:
        return falls - (self._shares * falls[self._k :]).sum(axis=0)

    def _by_row(self, of_users: np.ndarray) -> np.ndarray:
        """From users x columns, columns x liked rows."""
        return of_users.T.take(self._owner, axis=1)
