"""The upload policies: how an upload is bounded, noised, encoded and decoded.

`upload_policy` chooses one for a run. The clients and the server hold the same one.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import numpy as np

from fedrec_flwr.budget import Budget
from fedrec_flwr.data.limits import LIMITS
from fedrec_flwr.errors import Refusal
from fedrec_flwr.privacy.fixed_point import (
    Expected,
    FixedPoint,
    RawWords,
    UploadFormat,
    holds_words,
    on_grid,
    within,
)
from fedrec_flwr.privacy.masks import FEWEST_CLIENTS
from fedrec_flwr.privacy.noise import draw_noise
from fedrec_flwr.storage import Arrays, prefixed, unprefixed
from fedrec_flwr.summary import CoordinateNoise, Privacy, Summary

LARGEST_CHANGE = 64.0  # of one weight in one round; more means that training has diverged
LARGEST_LOSS = 4096.0
_LARGEST_EXTRA = 2.0**30  # nothing is known of its size, so it gets words of 64 bits


@dataclass(frozen=True)
class Update:
    """What training brought on one client or, under masks, on all of them."""

    change: Arrays  # of the weights
    examples: int  # its weight in the mean
    loss: float | None = None
    held_back: int = 0  # clients whose training diverged, and who sent zeros
    extras: Arrays = field(default_factory=dict)  # what mods added; averaged like the change


@dataclass(frozen=True)
class UploadPolicy:
    """The plain policy: exact values, which masks may hide in their sum."""

    clients: int
    masked: bool
    # Whether the model bounds each user's part in an update, and steps from their noisy sum.
    bounds_users: ClassVar[bool] = False
    noises: ClassVar[bool] = False  # if so, an update has no extras: the noise would miss them

    @property
    def budget(self) -> Budget | None:
        """With one, every upload is bounded by 1 and must be paid for with a share of it."""
        return None

    @property
    def fewest_clients(self) -> int:
        """In one exchange."""
        return FEWEST_CLIENTS if self.masked else 1

    # Any upload

    def format(self, expects: Mapping[str, Expected], share: float, clients: int) -> UploadFormat:
        """Of the answers to one question."""
        return RawWords(expects) if holds_words(expects) else FixedPoint(expects)

    def with_extras(self, form: UploadFormat, shapes: Mapping[str, Sequence[int]]) -> UploadFormat:
        """Of a round's upload to which mods have added arrays of these shapes."""
        if not shapes:
            return form
        if self.noises:
            raise Refusal("the noise covers the weights, and no arrays that a mod adds")
        extras = {name: Expected(tuple(shapes[name]), _LARGEST_EXTRA) for name in sorted(shapes)}
        return FixedPoint({**form.arrays, **prefixed("extra", extras)}, 64)

    def noised(self, vector: np.ndarray, share: float, summed_with: int) -> np.ndarray:
        """With the noise of one of `summed_with` clients, whose uploads are seen only as a sum."""
        return vector

    def deviation(self, share: float) -> float:
        """The standard deviation of that noise in a sum over all clients."""
        return 0.0

    def encode(self, vector: np.ndarray, form: UploadFormat) -> np.ndarray:
        """What a client sends, but for its masks."""
        return form.to_words(vector) if self.masked else vector.astype(form.dtype, copy=False)

    def decode(self, sent: np.ndarray, form: UploadFormat, clients: int = 1) -> Arrays | None:
        """One client's upload or, under masks, the sum over `clients`; `None` if it is unsound."""
        if self.masked and not form.masks_cancelled(sent, clients):
            return None
        vector = form.from_words(sent) if self.masked else sent
        sound = vector.dtype == form.dtype and form.admits(vector)
        return form.unflatten(vector) if sound else None

    # A FedAvg update

    def update_expects(self, weights: Arrays) -> dict[str, Expected]:
        """The arrays of a round's upload."""
        return self._change_expects(weights) | {
            "rows": Expected((1,), 4 * LIMITS["rows"]),
            "loss": Expected((1,), LARGEST_LOSS),
            "held-back": Expected((1,), self.clients),
        }

    def sound_update(self, start: Arrays, trained: Arrays, rows: int, loss: float) -> Update:
        """Zeros if training has gone wrong. An error would leave the others' masks uncancelled."""
        shapes = {name: np.shape(array) for name, array in trained.items()}
        if shapes == {name: array.shape for name, array in start.items()} and self._admits(loss):
            change = {n: np.asarray(trained[n] - w, np.float32) for n, w in start.items()}
            if all(within(array, LARGEST_CHANGE) for array in change.values()):
                return Update(change, rows, loss)
        return Update({n: np.zeros(w.shape, np.float32) for n, w in start.items()}, 0, 0.0, 1)

    def write_update(self, update: Update, total_rows: int | None) -> Arrays:
        """A round's upload. Under masks the server cannot weigh it, so the client does."""
        weight = update.examples / total_rows if self.masked and total_rows else 1.0
        change = {name: weight * array for name, array in self._released(update.change).items()}
        extras = {name: weight * array for name, array in update.extras.items()}
        return (
            prefixed("update", change)
            | prefixed("extra", extras)
            | {
                "rows": np.array([update.examples]),
                "loss": np.array([weight * (update.loss or 0.0)]),
                "held-back": np.array([update.held_back]),
            }
        )

    def read_update(self, upload: Arrays, clients: int, total_rows: int | None) -> Update:
        """Undo `write_update`, in a round of `clients`. Under masks, the change is their mean."""
        examples, held_back = round(upload["rows"].item()), round(upload["held-back"].item())
        scale = total_rows / examples if self.masked and total_rows and examples > 0 else 1.0
        change = {name: scale * array for name, array in unprefixed("update", upload).items()}
        held_back = held_back if self.masked else int(held_back > 0)
        extras = {name: scale * array for name, array in unprefixed("extra", upload).items()}
        return Update(change, examples, scale * upload["loss"].item(), held_back, extras)

    def statement(self, share: float, noised_values: int) -> Summary:
        """The summary's entries, given the share of the budget that was spent."""
        return {"privacy": None, "secure-sum": self.masked}

    @property
    def _change_bound(self) -> float:
        return LARGEST_CHANGE

    def _change_expects(self, weights: Arrays) -> dict[str, Expected]:
        expects = {name: Expected(w.shape, self._change_bound) for name, w in weights.items()}
        return prefixed("update", expects)

    def _admits(self, loss: float) -> bool:
        return abs(loss) <= LARGEST_LOSS

    def _released(self, change: Arrays) -> Arrays:
        return change


@dataclass(frozen=True)
class PerCoordinate(UploadPolicy):
    """Laplace noise on each coordinate of each update. All else stays exact."""

    clip: float
    epsilon: float
    noises: ClassVar[bool] = True

    @property
    def _scale(self) -> float:
        return 2 * self.clip / self.epsilon  # a clipped coordinate spans twice `clip`

    @property
    def _change_bound(self) -> float:
        return LARGEST_CHANGE + 60 * self._scale

    def _released(self, change: Arrays) -> Arrays:
        def noised(array: np.ndarray) -> np.ndarray:
            noise = draw_noise(array.size, "laplace", self._scale).reshape(array.shape)
            return on_grid(array.clip(-self.clip, self.clip) + noise, self._change_bound, 32)

        return {name: noised(array) for name, array in change.items()}

    def statement(self, share: float, noised_values: int) -> Summary:
        noise: CoordinateNoise = {
            "coordinate-epsilon": self.epsilon,
            "total-epsilon": self.epsilon * noised_values,
            "covers": "the FedAvg updates alone; counts, losses and metrics are exact",
        }
        return super().statement(share, noised_values) | {"coordinate-noise": noise}


@dataclass(frozen=True)
class _UnderBudget(UploadPolicy):
    """An update travels alone: a row count or a loss would have to be paid for."""

    whole_budget: Budget
    noises: ClassVar[bool] = True
    _BITS: ClassVar[int] = 64  # keeps the grid far finer than any one client's noise

    @property
    def budget(self) -> Budget:
        return self.whole_budget

    def format(self, expects: Mapping[str, Expected], share: float, clients: int) -> UploadFormat:
        if holds_words(expects):
            raise Refusal("a sum of raw words is exact, which epsilon forbids")
        if not share:
            return FixedPoint(expects)
        bound = self._bound(share, clients)
        return FixedPoint({n: Expected(e.shape, bound) for n, e in expects.items()}, self._BITS)

    def noised(self, vector: np.ndarray, share: float, summed_with: int) -> np.ndarray:
        budget = self.budget
        part = budget.part(summed_with if self.masked else 1)
        noise = draw_noise(vector.size, budget.mechanism, budget.scale(share), part)
        # Off the grid, the low bits of a float could tell what the noise was added to.
        return on_grid(vector + noise, self._bound(share, summed_with), self._BITS)

    def deviation(self, share: float) -> float:
        return self.budget.deviation(share, self.clients)

    def update_expects(self, weights: Arrays) -> dict[str, Expected]:
        return self._change_expects(weights)

    def statement(self, share: float, noised_values: int) -> Summary:
        budget = self.budget
        privacy: Privacy = {
            "epsilon": budget.spent(share),
            "delta": budget.delta if budget.mechanism == "gaussian" else 0.0,
            "trust": budget.trust,
            "mechanism": budget.mechanism,
            "unit": "one user, over the whole run",
            "outside-the-guarantee": "the exact test metrics of a simulation",
        }
        return super().statement(share, noised_values) | {"privacy": privacy}

    def _bound(self, share: float, clients: int) -> float:
        """No total is public under a budget, so this is the limit on users, and the noise."""
        return 2.0**26 + 100 * self.budget.deviation(share, clients)

    def _admits(self, loss: float) -> bool:
        return not math.isnan(loss)


@dataclass(frozen=True)
class PerClient(_UnderBudget):
    """For any model: a client's whole update is clipped, which covers each of its users."""

    clip: float

    def write_update(self, update: Update, total_rows: int | None) -> Arrays:
        change = {name: array.astype(np.float64) for name, array in update.change.items()}
        norms = [np.linalg.norm(array.ravel(), self.budget.norm) for array in change.values()]
        length = float(np.linalg.norm(norms, self.budget.norm))
        # Any two clipped updates lie within twice the bound of each other.
        divisor = 2 * max(length, self.clip)
        return prefixed("update", {name: array / divisor for name, array in change.items()})

    def read_update(self, upload: Arrays, clients: int, total_rows: int | None) -> Update:
        summed = clients if self.masked else 1
        scale = 2 * self.clip / summed
        return Update({n: scale * a for n, a in unprefixed("update", upload).items()}, summed)


@dataclass(frozen=True)
class PerUser(_UnderBudget):
    """For a model that bounds each user's part itself. Its change is the sum of those parts."""

    bounds_users: ClassVar[bool] = True

    def write_update(self, update: Update, total_rows: int | None) -> Arrays:
        return prefixed("update", update.change)

    def read_update(self, upload: Arrays, clients: int, total_rows: int | None) -> Update:
        total = unprefixed("update", upload)
        if self.masked:
            return Update(total, clients)
        # Each client's upload is an estimate of the mean upload.
        return Update({name: clients * array for name, array in total.items()}, 1)


class PrivacySettings(Protocol):
    """The part of a run's configuration that chooses the policy."""

    @property
    def clients(self) -> int: ...
    @property
    def masked(self) -> bool: ...
    @property
    def budget(self) -> Budget | None: ...
    @property
    def clip(self) -> float | None: ...
    @property
    def coordinate_epsilon(self) -> float | None: ...


def upload_policy(config: PrivacySettings, bounds_users: bool = False) -> UploadPolicy:
    """The policy of a configuration that has its defaults, and of its model."""
    assert config.clip is not None
    if config.budget and bounds_users:
        return PerUser(config.clients, config.masked, config.budget)
    if config.budget:
        return PerClient(config.clients, config.masked, config.budget, config.clip)
    if config.coordinate_epsilon:
        return PerCoordinate(config.clients, config.masked, config.clip, config.coordinate_epsilon)
    return UploadPolicy(config.clients, config.masked)
