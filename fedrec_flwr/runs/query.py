"""A request in the terms of one catalogue, as the list maker takes it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields

import numpy as np

from fedrec_flwr.runs.request import Repeats
from fedrec_flwr.runs.variants import Variants

NO_ITEMS = np.zeros(0, np.int32)


@dataclass(frozen=True)
class Query:
    """Items are row numbers. The ids that the catalogue lacks are in `ignored`."""

    k: int
    reasons: int = 0
    liked: np.ndarray = field(default_factory=lambda: NO_ITEMS)
    features: np.ndarray | None = None  # of the user
    allowed: np.ndarray | None = None  # a mask of the catalogue
    ignored: Sequence[str] = ()
    repeats: Repeats | None = None  # by default as the run was trained
    shared_only: bool = False
    variants: Variants | None = None

    @property
    def describes_user(self) -> bool:
        """Whether it adds to what is known of its user."""
        return bool(len(self.liked)) or self.features is not None

    @property
    def kind(self) -> Hashable:
        """Queries that agree in this can be scored together."""
        return self.k, self.reasons, self.repeats, self.shared_only, self.variants

    def starts(self, longer: Query) -> bool:
        """Whether its list is the start of another's. Every field counts, also one added later."""
        same = all(getattr(self, name) is getattr(longer, name) for name in _DECIDING)
        return same and self.k <= longer.k and self.reasons <= longer.reasons


_DECIDING = [one.name for one in fields(Query) if one.name not in ("k", "reasons", "ignored")]
