"""How far an item's score would fall without each row of the user's history.

The parts say how far their signals would fall. The ranker passes that on by its slopes, and its
convolution is computed again without each of the rows that it has edges from.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedrec_flwr.models.parts.content import Content
from fedrec_flwr.models.parts.falls import best_items
from fedrec_flwr.models.two_stage.forward import NumpyRanker
from fedrec_flwr.models.two_stage.signals import Scored, Signals
from fedrec_flwr.models.two_stage.subgraphs import Candidates, SubgraphBuilder, Subgraphs
from fedrec_flwr.storage import Arrays

_MINOR = 0.33  # of the largest weight; a lighter signal hardly changes which row counts most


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
        users, places = self.scored.users, self.signals.graph.place[targets]
        effects = np.zeros((targets.shape[1], len(users.liked.item)), np.float32)
        weights = {n: np.full(targets.shape, w, np.float32) for n, w in self.weights.items()}
        if self.ranked:
            effects += self._through_ranker(places, weights)
        by_graph = (places >= 0) & (users.known.sizes > 0)[:, None]
        for name in self._major(weights) if len(users.liked.item) else ():
            part = self.signals.part_of[name]
            if part.of_site or by_graph.any():
                falls = part.falls(name, users, targets, self.scored.signals[name])
                weight = weights[name] if part.of_site else weights[name] * by_graph
                effects += 0 if falls is None else weight.T[:, users.liked.user] * falls
        self._add_content(effects, targets, ~by_graph)
        return effects

    def _major(self, names: Iterable[str]) -> list[str]:
        """The signals to follow. The model alone decides, so that no request changes a reason."""
        signals, of_site = self.scored.signals, self.scored.of_site
        personal = [name for name in names if name in signals and signals[name].ndim == 2]
        if self.ranked:  # its slopes can make any signal the heaviest for some item
            return personal
        sizes = {name: abs(self.weights[name]) for name in personal if name not in of_site}
        least = _MINOR * max(sizes.values(), default=0)
        return [name for name in personal if name in of_site or sizes[name] > least]

    def _through_ranker(self, places: np.ndarray, weights: Arrays) -> np.ndarray:
        """The edges' effects. `weights` take up the ranker's slopes, in place."""
        assert self.ranked is not None
        (ranker, builder, candidates, whole), users = self.ranked, self.scored.users
        assert isinstance(ranker, NumpyRanker)
        matches = (places[:, :, None] == candidates.items[:, None]) & candidates.allowed[:, None]
        applied, column = (
            matches.any(axis=2) * np.float32(builder.inputs.weight),
            matches.argmax(axis=2),
        )
        subgraphs = whole._replace(
            candidates=np.take_along_axis(whole.candidates, column[:, :, None], 1),
            edges=np.take_along_axis(whole.edges, column[:, None, None], 3),
        )
        *slopes, of_blend = np.moveaxis(ranker.slopes(subgraphs) * applied[:, :, None], 2, 0)
        for name, slope in zip(builder.inputs.signals, slopes, strict=True):
            weights[name] = self.weights.get(name, 0) * (1 + of_blend) + slope
        known, corrections = users.known, ranker(subgraphs)
        effects = np.zeros((places.shape[1], len(known.item)), np.float32)
        for age in range(min(subgraphs.present.shape[1], known.sizes.max())):
            falls = (corrections - ranker(builder.without_row(subgraphs, age))) * applied
            effects[:, known.age == age] = falls[known.sizes > age].T
        return users.on_liked(effects, users.is_known)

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
