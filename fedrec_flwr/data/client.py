"""What one client lets a model see. Test rows are not in it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.splits import HeldOut, RowMask, Validation, split_validation


@dataclass(frozen=True, eq=False)
class ClientData:
    """Uploads are computed from `fit` or `whole`; scores from `validation` and `real`."""

    real: Histories  # every training row, and nothing made up
    seed: int
    hiding: Validation = field(default_factory=Validation)
    disguise: Callable[[Histories, Histories], Histories] | None = None
    late: RowMask | None = None  # see `split_validation`
    secret: Sequence[int] = ()  # keeps two trainings on nearly the same rows from drawing alike
    # For results that are costly to compute again. It may be empty at any message.
    cache: dict[Any, Any] = field(default_factory=dict)

    @staticmethod
    def pooled(parts: Sequence[ClientData]) -> ClientData:
        """Several clients as one, for a sum over users that one process computes for them all."""
        if len(parts) == 1:
            return parts[0]
        real = Histories.joined([part.real for part in parts])
        return _Pooled(real, parts[0].seed, parts[0].hiding, parts=parts)

    @cached_property
    def validation(self) -> HeldOut:
        """The real training rows, split once more."""
        return split_validation(self.real, self.hiding, self.seed, self.late)

    @cached_property
    def fit(self) -> Histories:
        """The rows to learn from while validating, with any pseudo-interactions."""
        return self._disguised(self.validation.known if self.hiding.rate else self.real)

    @cached_property
    def whole(self) -> Histories:
        """`fit` and the validation rows: to be used once every choice is made."""
        return self._disguised(self.real) if self.hiding.rate else self.fit

    def _disguised(self, rows: Histories) -> Histories:
        return self.disguise(rows, self.real) if self.disguise else rows

    def generator(self, *purpose: int) -> np.random.Generator:
        """Randomness that follows from the seed and this client's users, wherever it runs."""
        first = self.real.keys.min(initial=np.iinfo(np.uint64).max)
        return np.random.default_rng([self.seed, int(first), *purpose, *self.secret])


@dataclass(frozen=True, eq=False)
class _Pooled(ClientData):
    """Rows are joined only when they are asked for: each copy is as large as the data."""

    parts: Sequence[ClientData] = ()

    @cached_property
    def fit(self) -> Histories:
        return Histories.joined([part.fit for part in self.parts])

    @cached_property
    def whole(self) -> Histories:
        disguised = any(part.disguise for part in self.parts)
        return Histories.joined([part.whole for part in self.parts]) if disguised else self.real
