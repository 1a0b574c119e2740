"""The layers of the embedding network. The forward pass runs on numpy and torch arrays alike, so
that scoring needs no torch."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.models.cold import for_every_item
from fedrec_flwr.storage import Arrays

_RECENCY = ((1.5, 2.0), (10.0, 1.5))  # a row weighs (1 + age / scale)^-power
_RECENT_ROWS = 64  # older ones would weigh next to nothing


@dataclass(frozen=True)
class Layers:
    """A user node pools its items' embeddings, joins its attributes and passes ReLU layers."""

    ordered: bool
    hidden: tuple[int, ...]

    @classmethod
    def of(cls, weights: Arrays) -> Layers:
        """Those that have these weights."""
        depths = range(sum(name.startswith("hidden-") for name in weights))
        hidden = tuple(weights[f"hidden-{depth}"].shape[1] for depth in depths)
        return cls(len(weights["skip"]) > weights["embedding"].shape[1], hidden)

    @property
    def pools(self) -> int:
        """One over all rows and, where their order is known, two over the recent ones."""
        return 1 + len(_RECENCY) * self.ordered

    def initial(
        self,
        embedding: np.ndarray,
        counts: np.ndarray,
        user_features: int,
        item_features: int,
        generator: np.random.Generator,
    ) -> Arrays:
        """At first the output is popularity, plus similarity to the user's items."""
        width = embedding.shape[1]
        sizes = (self.pools * width, *self.hidden)
        weights = {
            "embedding": embedding,
            "bias": 0.7 * np.log(counts / counts.mean()),
            "item-attributes": np.zeros((item_features, width)),
            "user-attributes": generator.normal(0, 0.05, (user_features + 2, sizes[1])),
            "skip": np.tile(np.eye(width), (self.pools, 1)) / self.pools,
            "output": generator.normal(0, 0.3 / sizes[-1] ** 0.5, (sizes[-1], width)),
        }
        for depth, shape in enumerate(pairwise(sizes)):
            weights[f"hidden-{depth}"] = generator.normal(0, 1 / shape[0] ** 0.5, shape)
        return {name: array.astype(np.float32) for name, array in weights.items()}

    def pooling(self, users: Histories) -> sparse.csr_array:
        """(pools x users) x items, a pool after the other."""
        sizes = np.maximum(users.sizes, 1).astype(np.float32)
        # Nearer to a mean where it is the only pool; either way 30 rows have unit length.
        power = 0.5 if self.ordered else 0.75
        parts = [(users, (sizes**-power * 30 ** (power - 0.5))[users.user])]
        recent = users.keep(users.age < _RECENT_ROWS) if self.ordered else users
        for scale, power in _RECENCY * self.ordered:
            weights = (1 + recent.age / scale) ** -power
            parts.append((recent, weights / np.sqrt(recent.per_user(weights**2))[recent.user]))
        values = np.concatenate([weights for _, weights in parts], dtype=np.float32)
        items = np.concatenate([rows.item for rows, _ in parts])
        starts = starts_of(np.concatenate([rows.sizes for rows, _ in parts]))
        return sparse.csr_array((values, items, starts), (self.pools * len(users), users.items))

    def context(self, users: Histories) -> np.ndarray:
        """A constant, the length of the history, and the attributes."""
        length = np.log1p(users.sizes) / 2 - 2
        return np.column_stack([np.ones(len(users)), length, users.features]).astype(np.float32)

    def state(self, weights: Any, pooled: Any, context: Any) -> tuple[Any, Any]:
        """The pools side by side, and the last hidden layer. `pooled` is pooling @ embedding."""
        pooled = pooled.reshape(self.pools, len(context), -1).swapaxes(0, 1)
        pooled = pooled.reshape(len(context), -1)
        hidden = (pooled @ weights["hidden-0"] + context @ weights["user-attributes"]).clip(min=0)
        for depth in range(1, len(self.hidden)):
            hidden = (hidden @ weights[f"hidden-{depth}"]).clip(min=0)
        return pooled, hidden

    def users(self, weights: Any, pooled: Any, hidden: Any) -> Any:
        """One vector a user."""
        return hidden @ weights["output"] + pooled @ weights["skip"]


def item_outputs(weights: Any, embedding: Any, features: Any) -> Any:
    """An item node joins its attributes."""
    return embedding + features @ weights["item-attributes"]


class Head:
    """Trained layers in numpy."""

    def __init__(
        self, weights: Arrays, features: np.ndarray, hints: np.ndarray, places: np.ndarray
    ) -> None:
        """It scores an item for each row of `hints`, which predict those without a learned row.

        The learned items of the catalogue have these `places` among them.
        """
        self.layers, self.weights, self.items = Layers.of(weights), weights, weights["items"]
        outputs = item_outputs(weights, weights["embedding"], features[self.items])
        self._outputs = for_every_item(np.column_stack([outputs, weights["bias"]]), places, hints)

    def state(self, users: Histories) -> tuple[np.ndarray, np.ndarray]:
        """See `Layers.state`."""
        liked = users.liked.on(self.items)
        pooled = self.layers.pooling(liked) @ self.weights["embedding"]
        return self.layers.state(self.weights, pooled, self.layers.context(liked))

    def logits(self, users: Histories) -> np.ndarray:
        """Users x the scored items."""
        vectors = self.layers.users(self.weights, *self.state(users))
        return np.column_stack([vectors, np.ones(len(users), np.float32)]) @ self._outputs.T

    def slopes(self, users: Histories, items: np.ndarray) -> np.ndarray:
        """Users x k x the pools side by side: the gradient of each user's k centred logits."""
        weights, liked = self.weights, users.liked.on(self.items)
        hidden = self.state(users)[0] @ weights["hidden-0"]
        active = [hidden + self.layers.context(liked) @ weights["user-attributes"]]
        for depth in range(1, len(self.layers.hidden)):
            active.append(active[-1].clip(min=0) @ weights[f"hidden-{depth}"])
        outputs = (self._outputs[items.ravel()] - self._mean_output)[:, :-1]
        back = outputs @ weights["output"].T
        for depth in reversed(range(len(active))):
            back *= np.repeat(active[depth] > 0, items.shape[1], axis=0)
            back = back @ weights[f"hidden-{depth}"].T
        return (back + outputs @ weights["skip"].T).reshape(*items.shape, -1)

    @cached_property
    def _mean_output(self) -> np.ndarray:
        return self._outputs.mean(axis=0)
