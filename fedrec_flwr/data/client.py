"""What one client lets a model see. Test rows are not in it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.splits import HeldOut, split_validation


@dataclass(frozen=True, eq=False)
class ClientData:
    """Uploads are computed from `fit` or `whole`; scores from `validation` and `real`."""

    real: Histories  # every training row, and nothing made up
    seed: int
    validation_rate: float = 0.0
    disguise: Callable[[Histories, Histories], Histories] | None = None

    @cached_property
    def validation(self) -> HeldOut:
        """The real training rows, split once more."""
        return split_validation(self.real, self.validation_rate, self.seed)

    @cached_property
    def fit(self) -> Histories:
        """The rows to learn from while validating, with any pseudo-interactions."""
        return self._disguised(self.validation.known if self.validation_rate else self.real)

    @cached_property
    def whole(self) -> Histories:
        """`fit` and the validation rows: to be used once every choice is made."""
        return self._disguised(self.real) if self.validation_rate else self.fit

    def _disguised(self, rows: Histories) -> Histories:
        return self.disguise(rows, self.real) if self.disguise else rows

    def generator(self, *purpose: int) -> np.random.Generator:
        """Randomness that follows from the seed and this client's users, wherever it runs."""
        return np.random.default_rng([self.seed, int(self.real.keys.min()), *purpose])
