"""The scores of `gcn` and `dnn`: a weighted sum of the parts."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.models.base import Explain, Scorer
from fedrec_flwr.models.graph import blend, neighbours
from fedrec_flwr.models.graph.examples import Examples
from fedrec_flwr.models.graph.layers import Head, Layers
from fedrec_flwr.models.graph.parts import OF_A_REPEAT, PARTS, Part, Parts, add_to
from fedrec_flwr.models.graph.reasons import RowEffects
from fedrec_flwr.models.graph.similar import GraphLikeness
from fedrec_flwr.storage import Arrays, prefixed, unprefixed

_HINTS = 48  # eigenvectors, from which an item without a learned row gets one
_UNPROVEN = 2.0  # how far an item outside the graph starts below the least of those in it


class GcnScorer(Scorer):
    """`blend` has a weight for each part: in one row for users without rows, in another with."""

    def __init__(self, arrays: Arrays, layers: Layers, catalogue: Catalogue) -> None:
        self._arrays, self._layers, self._catalogue = arrays, layers, catalogue
        self._graph = unprefixed("graph", arrays)
        self.parts = Parts(self._graph, catalogue) if self._graph else None

    @cached_property
    def item_features(self) -> np.ndarray:
        """What the rows of the other items are predicted from: attributes, and the graph."""
        features = self._catalogue.features
        if self.parts is None or not self._graph["uses-content"]:
            return features
        basis, hints = (
            self._graph["basis"][:, :_HINTS],
            np.zeros((len(features), _HINTS), np.float32),
        )
        lengths = np.linalg.norm(basis, axis=1, keepdims=True) + 1e-12
        hints[self.parts.items, : basis.shape[1]] = 4 * basis / lengths
        return np.column_stack([features, hints, 4 * self.parts.of_items["popularity"]])

    @cached_property
    def head(self) -> Head:
        """The trained layers."""
        arrays, features = self._arrays, self._catalogue.features
        return Head(self._layers, arrays, arrays["items"], features, self.item_features)

    def own_arrays(self, users: Histories) -> Arrays:
        if self.parts is None or not self._weights[1, PARTS.index("own-pairs")]:
            return {}
        return prefixed("site", neighbours.own_rows(users, self.parts.counts))

    def joint_arrays(self, users: Histories, client: np.ndarray) -> Arrays | None:
        own = self.own_arrays(users)
        return own and own | {"site/clients": client}

    def explained(self, users: Histories, private: Arrays) -> tuple[np.ndarray, Explain | None]:
        if self.parts is None or not self._graph["uses-content"]:
            return super().explained(users, private)
        effects = RowEffects(self.parts, lambda: self.head, self._weight_of, users)
        return self.scores(users, private, effects.watch), effects

    def likeness(self, items: np.ndarray) -> np.ndarray | None:
        return self._likeness(items) if self._likeness else None

    @cached_property
    def _likeness(self) -> GraphLikeness | None:
        return GraphLikeness(self.parts, self._weight_of) if self.parts else None

    @cached_property
    def _weight_of(self) -> dict[str, float]:
        return dict(zip(PARTS, self._weights[1].tolist(), strict=True))

    def scores(
        self, users: Histories, private: Arrays, watch: Callable[[str, Part], None] | None = None
    ) -> np.ndarray:
        if self.parts is None:
            return self.head.logits(users)
        known = (
            users.liked.on(self.parts.items).sizes
            if self._graph["uses-content"]
            else users.liked.sizes
        )
        weights = dict(zip(PARTS, self._weights[(known > 0).astype(int)].T, strict=True))
        used = {name for name, column in weights.items() if column.any()}
        of_items = [name for name in self.parts.of_items if name in used]
        scores = np.zeros((len(users), len(self._catalogue)), np.float32)
        if of_items:
            rows = np.array([self.parts.of_items[name] for name in of_items])
            np.matmul(np.array([weights[name] for name in of_items]).T, rows, out=scores)
        outside = self._outside_start(scores) if len(self._outside) else None
        wanted = used - set(of_items) | ({"content"} if outside is not None else set())
        for name, part in self.parts.each(users, unprefixed("site", private), wanted):
            if watch:
                watch(name, part)
            add_to(scores, part, weights[name])
            if outside is not None and name == "content":
                outside += self._by_content(users, part[:, self._outside])
            elif outside is not None and name in ("own-pairs", *OF_A_REPEAT):
                add_to(outside, part[:, self._outside], weights[name])
        if "layers" in used:
            add_to(scores, self.logits(users), weights["layers"])
        if outside is not None:
            scores[:, self._outside] = outside
        return scores

    def logits(self, users: Histories) -> np.ndarray:
        """The layers' part. Like the others it should lie above 0 for what matters."""
        logits = self.head.logits(users)
        if self._graph["uses-content"]:
            logits -= logits.mean(axis=1, keepdims=True)
        return logits

    def validation(self, data: ClientData, private: Arrays, choices: int) -> np.ndarray:
        if self.parts is None:
            return super().validation(data, private, choices)
        examples = self.examples(data)
        logits = examples.gathered(self.head.logits) if "embedding" in self._arrays else None
        return examples.totals(self._arrays["choices"], logits)

    def examples(self, data: ClientData) -> Examples:
        """They do not change during a run, so a client that stays alive computes them once."""
        assert self.parts is not None
        if "examples" not in data.cache:
            prior = self._arrays["prior"]
            data.cache["examples"] = Examples.of(data, self.parts, prior, blend.baselines_of(prior))
        return data.cache["examples"]

    @property
    def _weights(self) -> np.ndarray:
        return self._arrays["blend"]

    @cached_property
    def _outside(self) -> np.ndarray:
        """The items that the graph lacks. The fitted weights say nothing about them."""
        assert self.parts is not None
        outside = np.full(len(self._catalogue), bool(self._graph["uses-content"]))
        outside[self.parts.items] = False
        return np.flatnonzero(outside)

    @cached_property
    def _outside_rows(self) -> np.ndarray:
        assert self.parts is not None and self.parts.content is not None
        return self.parts.content.predicted(self.parts.low_rank.rows, self._outside)

    def _outside_start(self, of_items: np.ndarray) -> np.ndarray:
        """Below the graph's items, until their content or the user's own rows speak for them."""
        parts = self.parts
        assert parts is not None
        lowest = of_items.take(parts.items, axis=1).min(axis=1, keepdims=True) - _UNPROVEN
        return (
            lowest + parts.of_items.get("trending", parts.of_items["popularity"])[self._outside] / 2
        )

    def _by_content(self, users: Histories, rough: np.ndarray) -> np.ndarray:
        """Like the user's items in content, and like what such users take, in equal parts.

        The best of them gets as much as the content part, `rough`, gives any.
        """
        parts = self.parts
        assert parts is not None and parts.content is not None
        liked, known = users.liked, users.liked.on(parts.items)
        likeness = parts.content.exact_likeness(
            liked.matrix(parts.weights_of(liked)), self._outside
        )
        tastes = parts.low_rank.vectors(known, parts.weights_of(known))[1] @ self._outside_rows.T
        both = sum(
            s / np.abs(s).max(axis=1, keepdims=True).clip(min=1e-20) for s in (likeness, tastes)
        )
        return rough.max(axis=1, keepdims=True).clip(min=1) * both / 2
