"""Coarse values. A member could subtract its own part from an exact sum, and read the rest."""

from __future__ import annotations

import numpy as np

_KEPT_BITS = 3  # after the leading one: eight steps from each power of two to the next
_DROPPED_BITS = 23 - _KEPT_BITS


def coarse(values: np.ndarray) -> np.ndarray:
    """Numbers from 0, rounded on a log scale."""
    bits = values.astype(np.float32).view(np.uint32)
    bits += np.uint32(1 << (_DROPPED_BITS - 1))
    bits &= np.uint32(2**32 - (1 << _DROPPED_BITS))
    return bits.view(np.float32)


def power_of_two(values: np.ndarray, most: int) -> np.ndarray:
    """The nearest from 1 to `most`. A finer weight would tell whose entries carry it."""
    return np.exp2(np.rint(np.log2(np.clip(values, 1, most)))).astype(np.int64)
