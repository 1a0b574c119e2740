"""The scores of `gcn` and `dnn`: the blend picks candidates, and the ranker orders them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.models.base import Explain, Scorer
from fedrec_flwr.models.graph.description import Description
from fedrec_flwr.models.parts.base import Graph, add_to, cache_sized
from fedrec_flwr.models.parts.embedding import Embedding
from fedrec_flwr.models.parts.own_pairs import own_rows
from fedrec_flwr.models.parts.together import TOGETHER
from fedrec_flwr.models.two_stage.baskets import BasketScorer, basket_weights, hint_weights
from fedrec_flwr.models.two_stage.examples import Examples
from fedrec_flwr.models.two_stage.forward import NumpyRanker
from fedrec_flwr.models.two_stage.outside import Outside
from fedrec_flwr.models.two_stage.reasons import Ranked, RowEffects
from fedrec_flwr.models.two_stage.signals import Scored, Signals
from fedrec_flwr.models.two_stage.similar import GraphLikeness
from fedrec_flwr.models.two_stage.subgraphs import SubgraphBuilder, Subgraphs, centred
from fedrec_flwr.storage import Arrays, prefixed, unprefixed

USES_RANKER = "uses-ranker"  # 1 or 0, as validation has found


class _Choice(NamedTuple):
    """Some items of the catalogue."""

    columns: np.ndarray | None  # among the graph's and then the others; `None` if just the graph's
    outside: Outside | None  # those others

    def of(self, scores: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Their scores, from those of the graph's items and of the others."""
        if self.columns is None:
            return scores
        chosen = np.empty((len(scores), len(self.columns)), np.float32)
        for some in cache_sized(chosen):
            both = np.hstack([scores[some], others[some]], dtype=np.float32)
            both.take(self.columns, axis=1, out=chosen[some], mode="wrap")  # which skips a check
        return chosen


class GcnScorer(Scorer):
    """`blend` has a weight for each signal: in one row for users without rows, in another with."""

    def __init__(
        self,
        arrays: Arrays,
        catalogue: Catalogue,
        ranker: Callable[[Subgraphs], np.ndarray] | None = None,
    ) -> None:
        self._arrays, self._ranker = arrays, ranker or NumpyRanker(arrays)
        self.description, self.graph = Description.of(arrays), Graph(arrays, catalogue)
        self.signals = Signals(self.graph)
        self.weights = dict(zip(self.description.signals, arrays["blend"][1].tolist(), strict=True))
        inputs = self.description.ranker
        self._builder = SubgraphBuilder(self.signals, inputs) if inputs else None
        self._ranks = bool(arrays.get(USES_RANKER, 0))
        columns = zip(self.description.signals, arrays["blend"].T, strict=True)
        self._wanted = {name for name, column in columns if column.any()}
        self._wanted |= set(inputs.signals if inputs and self._ranks else ())

    def own_arrays(self, users: Histories) -> Arrays:
        if "own-pairs" not in self._wanted:
            return {}
        return prefixed("site", own_rows(users, self.graph.counts))

    def joint_arrays(self, users: Histories, client: np.ndarray) -> Arrays | None:
        own = self.own_arrays(users)
        return own and own | {"site/clients": client}

    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        return self._scores(users, private, self._whole)[0]

    def explained(self, users: Histories, private: Arrays) -> tuple[np.ndarray, Explain | None]:
        scores, scored, ranked = self._scores(users, private, self._whole)
        if ranked and not isinstance(ranked.ranker, NumpyRanker):
            return scores, None
        return scores, RowEffects(self.signals, self.weights, scored, ranked)

    def for_baskets(self, sizes: np.ndarray) -> Scorer:
        if TOGETHER not in self.signals.part_of or "neighbours" not in self.weights:
            return self
        return BasketScorer(self._of_baskets, self.signals, hint_weights(self.weights), sizes)

    @cached_property
    def _of_baskets(self) -> GcnScorer:
        """The same parts under a basket's weights, without the ranker."""
        other, weights = copy.copy(self), basket_weights(self.weights)
        other.weights, other._wanted, other._ranks = weights, set(weights), False
        other._arrays = {"blend": np.array([[*weights.values()]] * 2, np.float32)}
        other._whole = self._whole
        return other

    @property
    def leading_items(self) -> np.ndarray:
        return self.graph.items

    def among(self, items: np.ndarray) -> Callable[[Histories, Arrays], np.ndarray]:
        choice = self._choice_of(items)
        return lambda users, private: self._scores(users, private, choice)[0]

    def stages(self, items: np.ndarray | None) -> Callable[..., Iterator[np.ndarray]]:
        choice = self._whole if items is None else self._choice_of(items)

        def both(users: Histories, private: Arrays) -> Iterator[np.ndarray]:
            scored, scores, others = self._blend(users, private, choice.outside)
            yield scores.copy() if choice.columns is None else choice.of(scores, others)
            self._rank(scored, scores, others)
            yield choice.of(scores, others)

        return both

    def likeness(self, items: np.ndarray) -> np.ndarray:
        return self._likeness(items)

    @cached_property
    def _likeness(self) -> GraphLikeness:
        return GraphLikeness(self.graph, self.weights)

    def _scores(
        self, users: Histories, private: Arrays, choice: _Choice
    ) -> tuple[np.ndarray, Scored, Ranked | None]:
        scored, scores, others = self._blend(users, private, choice.outside)
        ranked = self._rank(scored, scores, others)
        return choice.of(scores, others), scored, ranked

    def _blend(
        self, users: Histories, private: Arrays, outside: Outside | None
    ) -> tuple[Scored, np.ndarray, np.ndarray]:
        """The signals, and their weighted sums over the graph's items and over those outside."""
        scored = self.signals.of(users, unprefixed("site", private), self._wanted)
        has_rows = scored.users.known.sizes > 0
        blend = self._arrays["blend"][has_rows.astype(int)].T
        weights = dict(zip(self.weights, blend, strict=True))
        scores = scored.blended(weights)
        others = scores[:, :0]
        if outside:
            shared = {n: w for n, w in weights.items() if n in self.signals.for_everyone}
            others = outside.scores(scored.users, scored.blended(shared).min(axis=1))
            for name, signal in scored.of_site.items():
                add_to(others, signal[:, outside.items], weights[name])
        return scored, scores, others

    def _rank(self, scored: Scored, scores: np.ndarray, others: np.ndarray) -> Ranked | None:
        """In place. All else falls with the lowest candidate, and so keeps its order below them."""
        builder, users = self._builder, scored.users
        has_rows = users.known.sizes > 0
        if not (self._ranks and has_rows.any()):
            return None
        assert builder is not None
        candidates = builder.candidates(users.rows, scores)
        candidates.allowed[~has_rows] = False
        subgraphs = builder.subgraphs(users, candidates.items, builder.features(scored, candidates))
        corrections = builder.inputs.weight * self._ranker(subgraphs)
        corrections = centred(corrections[..., None], candidates.allowed)[..., 0]
        lowest, had = corrections.min(axis=1, keepdims=True), builder.listable(users.rows).barred
        own = scores[had.user, had.item]  # a request may allow them, on the candidates' scale
        scores += lowest
        others += lowest
        corrections = np.where(candidates.allowed, corrections, lowest)
        np.put_along_axis(scores, candidates.items, candidates.scores + corrections, 1)
        scores[had.user, had.item] = own
        return Ranked(self._ranker, builder, candidates, subgraphs)

    def examples(self, data: ClientData, judges: bool) -> Examples | None:
        """A client that stays alive builds them once in a run."""
        assert self._builder is not None
        if (key := ("examples", judges)) not in data.cache:
            data.cache.pop("shortlists", None)
            data.cache[key] = Examples.of(data, judges, self._builder, self.weights)
        examples, names = data.cache[key], self._builder.inputs.signals
        if examples is None or "embedding" not in names:
            return examples
        head = self.graph.part(Embedding).head
        return examples.with_signal(names.index("embedding"), head.logits)

    def validation_totals(self, data: ClientData, private: Arrays, choices: int) -> Arrays:
        if (examples := self.examples(data, judges=True)) is None:
            return {"ranking": np.zeros(3), "likelihood": np.zeros(3)}
        assert self._builder is not None
        return examples.totals(self._builder.inputs.weight * self._ranker(examples.subgraphs))

    @cached_property
    def _whole(self) -> _Choice:
        return self._choice_of(np.arange(len(self.graph.catalogue)))

    def _choice_of(self, items: np.ndarray) -> _Choice:
        graph = self.graph
        columns = graph.place[items]
        if not len(outside := np.flatnonzero(columns < 0)):
            return _Choice(None if np.array_equal(items, graph.items) else columns, None)
        columns[outside] = len(graph.items) + np.arange(len(outside))
        return _Choice(columns, Outside(graph, items[outside]))
