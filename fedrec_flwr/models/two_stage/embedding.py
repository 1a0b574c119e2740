"""The embedding network as a model trains it: for `dnn`, or alone with `propagation-rounds=0`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.attributes.encoding import feature_names
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Catalogue, Public
from fedrec_flwr.models.base import Round, Scorer, Trained
from fedrec_flwr.models.graph.layers import Head, Layers
from fedrec_flwr.models.two_stage.hiding import CUTS_AN_EPOCH, hide, user_batches
from fedrec_flwr.storage import Arrays

if TYPE_CHECKING:
    from torch import Tensor

_BY_ITEM = ("embedding", "bias", "factors")  # how the names of arrays with a row an item end


@dataclass(frozen=True)
class EmbeddingTraining:
    """`rating_range` is given if the network also learns ratings."""

    config: RunConfig
    public: Public
    layers: Layers
    rating_range: tuple[float, float] | None

    def initial_weights(self, fixed: Arrays) -> Arrays:
        """From the eigenvectors, where there is a graph."""
        generator = np.random.default_rng(self.config.seed)
        width = max(self.config.dimensions // 2, 1) if self.config.dimensions else 64
        if "graph/basis" in fixed:
            rows = np.isin(fixed["graph/items"], fixed["items"])
            embedding = fixed["graph/basis"][rows, :width].astype(np.float64)
            # A rounding error can flip an eigenvector, which would start another run altogether.
            embedding *= np.copysign(1, (embedding**3).sum(axis=0))
            embedding /= (np.linalg.norm(embedding, axis=1, keepdims=True) + 1e-9) ** 0.7
            embedding *= 0.1 / np.sqrt(np.mean(embedding**2) + 1e-30)
        else:
            embedding = generator.normal(0, 0.03, (len(fixed["items"]), width))
        of_users = len(feature_names(self.public.schema.user_attributes))
        of_items = self.public.catalogue.features.shape[1]
        weights = self.layers.initial(embedding, fixed["counts"], of_users, of_items, generator)
        weights["user-attributes"][2:] *= fixed.get("user-values", np.ones(1, bool))[:, None]
        return weights

    def train(self, round_: Round, epoch_examples: int, rate: float) -> Trained:
        """All clients together draw at most `epoch_examples` an epoch."""
        from fedrec_flwr.models.networks.embedding import EmbeddingNetwork
        from fedrec_flwr.models.training import train_module

        of_layers = rate * (0.6 if "graph/basis" in round_.fixed else 0.25)
        rates = {name: rate if name.endswith(_BY_ITEM) else of_layers for name in round_.weights}
        features = self.public.catalogue.features[round_.fixed["items"]]
        network = EmbeddingNetwork(self.layers, round_.weights, features, self.rating_range)
        generator, next_only = (
            round_.data.generator(round_.number),
            self.config.goal == "leave-one-out",
        )

        def losses() -> Iterator[Tensor]:
            for users in self._batches(round_, epoch_examples, generator):
                rows = hide(users, self.layers.ordered, generator, next_only)
                yield network(rows, self.config.dropout, generator)

        return train_module(self.config, round_, network, losses(), rates)

    def _batches(
        self, round_: Round, epoch_examples: int, generator: np.random.Generator
    ) -> Iterator[Histories]:
        config, items = self.config, round_.fixed["items"]
        assert config.local_epochs is not None
        # A step moves every embedding, so a large catalogue gets fewer and larger ones; a small
        # client still takes a few.
        size = min(int(np.clip(len(items) // 64, 128, 1024)), max(len(round_.data.fit), 48))
        everyone = round_.data.fit.on(items)
        own_share = len(everyone.liked.item) / round_.fixed["counts"].sum()
        most = own_share * epoch_examples / max(len(everyone), 1)
        passes = config.local_epochs * min(CUTS_AN_EPOCH if self.layers.ordered else 1, most)
        everyone = replace(
            everyone, features=everyone.features * round_.fixed.get("user-values", 1)
        )
        return user_batches(everyone, passes, config.batch_size or size, generator)


class EmbeddingScorer(Scorer):
    """Without a graph. An item without a learned row gets one from its attributes."""

    def __init__(self, arrays: Arrays, catalogue: Catalogue) -> None:
        self._arrays, self._features = arrays, catalogue.features

    @cached_property
    def head(self) -> Head:
        """The trained layers."""
        return Head(self._arrays, self._features, self._features, self._arrays["items"])

    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        return self.head.logits(users)
