"""Models whose papers give each user a device, which trains a copy of the shared weights by SGD.

A client with several users plays each one's device in turn. A round has as many trainings as there
are users, each too small for torch's overhead, so the gradients are written out in numpy.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy.special import expit

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Census, Model, Options, Round, Scorer, Sums, Trained
from fedrec_flwr.models.cold import for_every_item
from fedrec_flwr.models.networks.shapes import Negatives
from fedrec_flwr.models.networks.user_rows import find, find_fair
from fedrec_flwr.privacy.coarse import coarse
from fedrec_flwr.privacy.policy import LARGEST_CHANGE
from fedrec_flwr.storage import Arrays, prefixed, unprefixed

Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_STRANGER_STEPS = 24


@dataclass
class Copy:
    """What one user trains on a batch, or the gradient of the loss by it."""

    user: np.ndarray
    rows: np.ndarray  # of the batch's items
    layers: Arrays = field(default_factory=dict)


class DeviceOptions(Options):
    """`learning-rate` is that of the user's own weights."""

    negatives: Negatives = 4
    item_rate: Rate
    layer_rate: Rate = 0.0
    server_step: Rate = 1.0  # times the mean change of an item's row


class DeviceModel(Model):
    """`item` is the shared table, `layers/` the other shared weights, and `user` is private."""

    trains_with_torch = False
    # Steps of the user's own weights before each of the shared ones; with 0 they step together.
    user_steps: ClassVar[int] = 0
    ranks_by_own_rows: ClassVar[bool] = False
    initial_spread: ClassVar[float] = 0.03

    @abstractmethod
    def logits(self, copy: Copy) -> np.ndarray:
        """One for each row."""

    @abstractmethod
    def gradient(self, copy: Copy, labels: np.ndarray) -> tuple[float, Copy]:
        """The sum of the examples' losses, and its gradient."""

    def user_gradient(self, copy: Copy, labels: np.ndarray) -> np.ndarray:
        """Override this where it costs less than the whole gradient."""
        return self.gradient(copy, labels)[1].user

    @property
    def widths(self) -> tuple[int, int]:
        """Of a user's own weights, and of an item's row."""
        assert self.config.dimensions is not None
        return self.config.dimensions, self.config.dimensions

    def initial_layers(self, generator: np.random.Generator) -> Arrays:
        """The shared weights other than `item`."""
        return {}

    def width(self, items: int) -> int:
        return self.widths[1]

    def prepare(self, sums: Sums, census: Census | None) -> Arrays:
        fixed = super().prepare(sums, census)
        if census is None:
            return fixed
        counts = coarse(census.counts[fixed["items"]])
        drawn = min(self.options.negatives * counts.sum() / census.users / len(counts), 1)
        updaters = counts + (census.users - counts).clip(min=0) * drawn
        return fixed | {"counts": counts, "rows-per-updater": census.rows / updaters}

    def initial_weights(self, fixed: Arrays) -> Arrays:
        generator = np.random.default_rng(self.config.seed)
        table = generator.normal(0, self.initial_spread, (len(fixed["items"]), self.widths[1]))
        weights = {"item": table} | prefixed("layers", self.initial_layers(generator))
        return {name: array.astype(np.float32) for name, array in weights.items()}

    def train(self, round_: Round) -> Trained:
        """A row moves by its mean change over the users who update it, once FedAvg has averaged."""
        users, table = round_.data.fit.liked.on(round_.fixed["items"]), round_.weights["item"]
        layers, mu = unprefixed("layers", round_.weights), round_.instructions.get("proximal-mu", 0)
        places, found = find(users.keys, round_.private)
        own = np.zeros((len(users), self.widths[0]), np.float32)
        if len(places):
            own[found] = round_.private["user"][places]
        # FedAvg weighs this client by its share of all rows. Under a budget, all clients are equal.
        scale, count = round_.fixed.get("rows-per-updater"), len(round_.data.fit.item)
        moved, loss = {name: array.copy() for name, array in round_.weights.items()}, 0.0
        with np.errstate(all="ignore"):  # an update that has diverged is held back
            for user in np.flatnonzero(users.sizes).tolist():
                items, labels = self.examples(users, user, round_.number)
                rows = table.take(items, 0)
                copy = Copy(own[user], rows.copy(), {n: a.copy() for n, a in layers.items()})
                share = int(users.sizes[user]) / count
                loss += share * self.fit(copy, labels, Copy(own[user], rows, layers), float(mu))
                factor = 1 / len(users) if scale is None else scale.take(items)[:, None] / count
                factor *= self.options.server_step
                # A user with few rows has little weight, and must make up for it.
                change = ((copy.rows - rows) * factor).clip(-LARGEST_CHANGE / 2, LARGEST_CHANGE / 2)
                moved["item"][items] += change
                for name, array in copy.layers.items():
                    moved[f"layers/{name}"] += share * (array - layers[name])
        return Trained(moved, loss, {"keys": users.keys, "user": own})

    def examples(self, users: Histories, user: int, number: int) -> tuple[np.ndarray, np.ndarray]:
        """A user's items and distinct negatives, shuffled, with their labels."""
        generator = np.random.default_rng([self.config.seed, int(users.keys[user]), number])
        had = users.item[users.starts[user] : users.starts[user + 1]]
        count = min(len(had) * (1 + self.options.negatives), users.items)
        drawn = generator.choice(users.items, count, replace=False, shuffle=True)
        lacks = np.ones(users.items, bool)
        lacks[had] = False
        items = np.append(had, drawn[lacks[drawn]][: count - len(had)])
        order = generator.permutation(count)
        return items[order], (order < len(had)).astype(np.float32)

    def fit(self, copy: Copy, labels: np.ndarray, start: Copy, mu: float = 0.0) -> float:
        """One user's epochs, in place; gives the mean loss. `mu` is FedProx's, toward `start`."""
        config, options = self.config, self.options
        assert config.local_epochs is not None
        # Of equal sizes: the mean over a few examples that are left over would be a wild step.
        batches, total = -(-len(labels) // (config.batch_size or len(labels))), 0.0
        for number in [*range(batches)] * config.local_epochs:
            at = slice(number * len(labels) // batches, (number + 1) * len(labels) // batches)
            batch, wanted = Copy(copy.user, copy.rows[at], copy.layers), labels[at]
            self.fit_user(batch, wanted, self.user_steps)
            loss, gradient = self.gradient(batch, wanted)
            if not self.user_steps:
                self._step(batch.user, gradient.user / len(wanted), config.learning_rate)
            self._step(batch.rows, gradient.rows, options.item_rate, mu, start.rows[at])
            for name, array in gradient.layers.items():
                mean = array / len(wanted)
                self._step(copy.layers[name], mean, options.layer_rate, mu, start.layers[name])
            total += loss
        return total / (len(labels) * config.local_epochs)

    def fit_user(self, copy: Copy, labels: np.ndarray, steps: int) -> None:
        """Move the user's own weights alone."""
        for _ in range(steps):
            mean = self.user_gradient(copy, labels) / len(labels)
            self._step(copy.user, mean, self.config.learning_rate)

    def _step(
        self,
        values: np.ndarray,
        gradient: np.ndarray,
        rate: float | None,
        mu: float = 0.0,
        start: np.ndarray | float = 0.0,
    ) -> None:
        if self.config.weight_decay:
            gradient += self.config.weight_decay * values
        if mu:
            gradient += mu * (values - start)
        gradient *= rate
        values -= gradient

    def settle(self, arrays: Arrays, private: Arrays, users: Histories) -> Arrays:
        places, found = find(users.keys, private)
        if not len(places):
            return {}
        own = private["user"][places]
        moved = own.any(axis=1)
        kept = np.flatnonzero(found)[moved]
        return {"keys": users.keys[kept], "sizes": users.sizes[kept], "user": own[moved]}

    def scorer(self, arrays: Arrays) -> Scorer:
        return DeviceScorer(self, arrays)


class DeviceScorer(Scorer):
    """A stranger's own weights are trained on their rows. Without rows, they get popularity."""

    def __init__(self, model: DeviceModel, arrays: Arrays) -> None:
        self._model, self._learned, self._learned_rows = model, arrays["items"], arrays["item"]
        self._layers, features = unprefixed("layers", arrays), model.public.catalogue.features
        self._table = for_every_item(arrays["item"], self._learned, features)
        self._popularity = np.zeros(len(features), np.float32)
        self._popularity[self._learned] = np.log1p(arrays.get("counts", 0))

    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        model, (places, known) = self._model, find_fair(users, private)
        own = np.zeros((len(users), model.widths[0]), np.float32)
        if len(places):
            own[known] = private["user"][places]
        scores = np.empty((len(users), len(self._table)), np.float32)
        trained = np.ones(len(users), bool) if model.ranks_by_own_rows else ~known
        rows = users.liked.on(self._learned) if trained.any() else users
        with np.errstate(all="ignore"):
            for user, line in enumerate(scores):
                if trained[user] and rows.sizes[user]:
                    line[:] = self._after_training(own[user], rows, user, known[user])
                else:
                    line[:] = model.logits(Copy(own[user], self._table, self._layers))
                    line += 0 if known[user] else self._popularity
        return scores

    def _after_training(
        self, own: np.ndarray, rows: Histories, user: int, known: bool
    ) -> np.ndarray:
        model = self._model
        items, labels = model.examples(rows, user, 0)
        start = Copy(own, self._learned_rows[items], self._layers)
        model.fit_user(start, labels, 0 if known else _STRANGER_STEPS)
        if not (known and model.ranks_by_own_rows):
            return model.logits(Copy(own, self._table, self._layers))
        copy = Copy(own, start.rows.copy(), {n: a.copy() for n, a in self._layers.items()})
        model.fit(copy, labels, start)
        scores = model.logits(Copy(own, self._table, copy.layers))
        scores[self._learned[items]] = model.logits(copy)
        return scores


def cross_entropy(logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The sum of the binary cross-entropies, and its gradient by the logits."""
    return float(np.logaddexp(0, logits).sum() - logits @ labels), expit(logits) - labels
