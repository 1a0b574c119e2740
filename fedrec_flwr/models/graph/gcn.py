"""The default model: exact propagation over the whole graph, and layers that FedAvg trains."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.attributes.encoding import feature_names
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.models.base import Census, Model, Question, Round, Scorer, Sums, Trained
from fedrec_flwr.models.graph import propagation
from fedrec_flwr.models.graph.hiding import CUTS_AN_EPOCH, hide, user_batches
from fedrec_flwr.models.graph.layers import Head, Layers
from fedrec_flwr.models.graph.low_rank import GraphScorer
from fedrec_flwr.storage import Arrays, prefixed, unprefixed

if TYPE_CHECKING:
    from torch import Tensor

_BLENDS = (0.0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92)
_LOG_FLOOR = 0.01  # of a user's best graph score
_SMALL_SHARE = 1 / 8  # of all rows


class GcnScorer(Scorer):
    """The graph's scores and the layers' logits, blended in log space."""

    def __init__(self, arrays: Arrays, layers: Layers, features: np.ndarray) -> None:
        graph = unprefixed("graph", arrays)
        self._graph = GraphScorer(graph, features) if graph else None
        self._blend = arrays["blend"].item() if "blend" in arrays else 0.0
        if "embedding" in arrays:
            self.head = Head(layers, arrays, arrays["items"], features)

    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        return next(self._blended(users, (self._blend,)))

    def alternatives(self, users: Histories, private: Arrays) -> Iterator[np.ndarray]:
        return self._blended(users, _BLENDS)

    def _blended(self, users: Histories, blends: tuple[float, ...]) -> Iterator[np.ndarray]:
        if self._graph is None:
            yield self.head.logits(users)
            return
        graph = self._graph.scores(users, {})
        if blends == (0.0,):
            yield graph
            return
        floor = _LOG_FLOOR * np.maximum(graph.max(axis=1, keepdims=True), 1e-20)
        np.maximum(graph, 0, out=graph)
        graph += floor
        np.log(graph, out=graph)
        logits = self.head.logits(users)
        # Validation has no user without rows; for those, the attributes' regression is the safer.
        known = (users.liked.sizes > 0).astype(np.float32)[:, None]
        for blend in blends:
            scores = logits * (known * np.float32(blend / (1 - blend)))
            scores += graph
            yield scores


class Gcn(Model):
    """No array holds a user's row, or a row of an item with fewer than `min-item-users` users."""

    hidden: tuple[int, ...] = (256,)

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        shared = {"propagation_rounds": 6, "local_epochs": 2, "server_momentum": 0.5}
        if config.propagation_rounds == 0:
            return shared | {"rounds": 60, "learning_rate": 0.016, "patience": 8}
        shared["server_momentum"] = 0.0 if config.clients == 1 else 0.3
        return shared | {"rounds": 16, "learning_rate": 0.008, "patience": 3}

    @property
    def layers(self) -> Layers:
        """The form of what FedAvg trains."""
        return Layers(bool(self.config.use_time), self.hidden)

    @property
    def validates(self) -> bool:
        return True

    def width(self, items: int) -> int:
        return self.config.dimensions or propagation.default_dimensions(items)

    @property
    def _user_features(self) -> int:
        return len(feature_names(self.public.schema.user_attributes))

    @property
    def _steps(self) -> tuple[int, int]:
        """Exchanges of propagation without the validation rows, and then with them."""
        steps = self.config.propagation_rounds or 0
        return steps - min(2, steps // 2), min(2, steps // 2)

    def prepare(self, sums: Sums, census: Census | None) -> Arrays:
        assert census is not None
        items = self.common_items(census.counts)
        fixed = {"items": items, "counts": census.counts[items]}
        if self._steps[0]:
            basis = propagation.random_basis(len(items), self.width(len(items)), self.config.seed)
            graph = self._propagate(sums, census, items, basis, whole=False)
            graph["filter"] = propagation.tune(sums, graph, bool(self.config.use_time))
            fixed |= prefixed("graph", graph)
        return fixed

    def _propagate(
        self, sums: Sums, census: Census, items: np.ndarray, basis: np.ndarray, whole: bool
    ) -> Arrays:
        return propagation.propagate(
            sums,
            items,
            census.whole_counts if whole else census.counts,
            basis,
            self._steps[whole],
            whole=whole,
            users=census.users,
            features=self._user_features,
        )

    def initial_weights(self, fixed: Arrays) -> Arrays:
        generator = np.random.default_rng(self.config.seed)
        width = max(self.config.dimensions // 2, 1) if self.config.dimensions else 64
        if "graph/basis" in fixed:
            embedding = fixed["graph/basis"][:, :width].astype(np.float64)
            # A rounding error can flip an eigenvector, which would start another run altogether.
            embedding *= np.copysign(1, (embedding**3).sum(axis=0))
            embedding /= (np.linalg.norm(embedding, axis=1, keepdims=True) + 1e-9) ** 0.7
            embedding *= 0.1 / np.sqrt(np.mean(embedding**2))
        else:
            embedding = generator.normal(0, 0.03, (len(fixed["items"]), width))
        item_features = self.public.catalogue.features.shape[1]
        return self.layers.initial(
            embedding, fixed["counts"], self._user_features, item_features, generator
        )

    def choices(self, fixed: Arrays) -> list[Arrays]:
        if "graph/basis" not in fixed:
            return [{}]
        return [{"blend": np.array([blend], np.float32)} for blend in _BLENDS]

    def finish(self, sums: Sums, census: Census | None, arrays: Arrays) -> Arrays:
        """Fold the validation rows into the graph, now that nothing is left to choose."""
        assert census is not None
        if not self._steps[1]:
            return arrays
        old, items = unprefixed("graph", arrays), self.common_items(census.whole_counts)
        basis = np.zeros((len(items), old["basis"].shape[1]), np.float32)
        stays = np.isin(old["items"], items)
        basis[np.searchsorted(items, old["items"][stays])] = old["basis"][stays]
        return arrays | prefixed("graph", self._propagate(sums, census, items, basis, whole=True))

    def before_fedavg(self, arrays: Arrays) -> Arrays | None:
        if "graph/basis" not in arrays:
            return None
        blended = "blend" in arrays and arrays["blend"].item()
        return prefixed("graph", unprefixed("graph", arrays)) if blended else arrays

    def answer(self, question: Question, data: ClientData) -> Arrays:
        return propagation.ANSWERS[question.name](question, data)

    def train(self, turn: Round) -> Trained:
        from fedrec_flwr.models.descent import descend

        of_items, of_layers = 1.0, 0.25
        if "graph/basis" in turn.fixed:
            # Averaging damps a small client's steps. Little damps those of one with most rows.
            share = len(turn.data.fit.liked.item) / turn.fixed["counts"].sum()
            of_items = float(np.clip(share / _SMALL_SHARE, 1, 1 / _SMALL_SHARE) ** -0.5)
            of_layers = 0.6 * of_items
        per_item = ("embedding", "bias", "factors")
        pace = {name: of_items if name.endswith(per_item) else of_layers for name in turn.weights}
        return descend(self.config, turn, partial(self._losses, turn), pace=pace)

    def _losses(self, turn: Round, weights: dict[str, Tensor]) -> Iterator[Tensor]:
        from fedrec_flwr.models.graph.layers_training import ranking_loss, training_state

        config, items, layers = self.config, turn.fixed["items"], self.layers
        assert config.local_epochs is not None
        features = self.public.catalogue.features[items]
        generator = turn.data.generator(turn.number)
        # A step moves every embedding, so a large catalogue gets fewer and larger ones; a small
        # client still takes a few.
        size = min(int(np.clip(len(items) // 64, 128, 1024)), max(len(turn.data.fit), 48))
        size = config.batch_size or size
        passes = config.local_epochs * (CUTS_AN_EPOCH if layers.ordered else 1)
        for users in user_batches(turn.data.fit.on(items), passes, size, generator):
            rows = hide(users, layers.ordered, generator)
            liked = HeldOut(rows.known.liked, rows.hidden.liked)
            pooled, hidden = training_state(layers, weights, liked.known, config.dropout, generator)
            vectors = layers.users(weights, pooled, hidden)
            loss = ranking_loss(vectors, weights, liked, features, generator)
            yield loss + self.further_loss(weights, rows, hidden)

    def further_loss(self, weights: dict[str, Tensor], rows: HeldOut, hidden: Tensor) -> Any:
        """What a subclass trains besides the ranking."""
        return 0.0

    def scorer(self, arrays: Arrays) -> Scorer:
        return GcnScorer(arrays, self.layers, self.public.catalogue.features)
