"""The noise of a batch that holds few users' rows. An exact sum over them could be factorised."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fedrec_flwr.privacy.floor.entries import Entries

# That a user counts toward the floor. Otherwise the keys that open would follow the active users.
COUNTING_CHANCE, COUNTING_CHANCE_IN_A_REBUILD = 0.75, 0.7
_DEVIATIONS = 8  # above its mean, which no draw reaches in practice


def noised(
    entries: Entries, units: Sequence[int], chance: float, generator: np.random.Generator
) -> Entries:
    """A value v becomes unit x Poisson(v / unit). Both kinds of draw add up over clients."""
    users = generator.binomial(entries.users, chance)
    steps = np.array(units)[:, None]
    values = steps * generator.poisson(entries.values / steps)
    kept = np.flatnonzero(users + values.sum(axis=0))
    drawn = Entries(entries.keys, users, values).narrowed()
    return Entries(*(part.take(kept, axis=-1) for part in drawn))


def noisy_bound(bound: int, unit: int) -> int:
    """Of a sum that would be at most `bound` without the noise."""
    mean = bound / unit
    return unit * math.ceil(mean + _DEVIATIONS * (math.sqrt(mean) + 2))
