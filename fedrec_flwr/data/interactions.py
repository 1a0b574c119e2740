"""Interactions as parallel arrays of row numbers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Interactions:
    """Distinct (user, item) pairs, sorted by user and then item."""

    user: np.ndarray  # int32 row numbers among the users
    item: np.ndarray  # int32 row numbers in the catalogue
    rating: np.ndarray | None = None  # float32, in the data's own scale; NaN where absent
    time: np.ndarray | None = None  # float64 epoch seconds

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: np.ndarray | slice) -> Interactions:
        """Keep the rows that a mask, a slice or ascending positions select."""
        return Interactions(
            self.user[rows],
            self.item[rows],
            None if self.rating is None else self.rating[rows],
            None if self.time is None else self.time[rows],
        )
