"""Coarse values. A member could subtract its own part from an exact sum, and read the rest."""

from __future__ import annotations

import numpy as np

_FEW_USERS, _VERY_FEW_USERS = 500, 150
_FRACTION_BITS = 23  # of a float32


def coarse(values: np.ndarray, steps: int = 8) -> np.ndarray:
    """Numbers from 0, rounded to so many steps (a power of two) in each doubling."""
    step = 2**_FRACTION_BITS // steps
    bits = values.astype(np.float32).view(np.uint32)
    bits += np.uint32(step // 2)
    bits &= np.uint32(2**32 - step)
    return bits.view(np.float32)


def steps_for_pairs(users: int) -> int:
    """With few users, finer sums of pairs still let a large member solve for the others' rows."""
    return 1 if users < _VERY_FEW_USERS else 2 if users < _FEW_USERS else 8


def power_of_two(values: np.ndarray, most: int) -> np.ndarray:
    """The nearest from 1 to `most`. A finer weight would tell whose entries carry it."""
    return np.exp2(np.rint(np.log2(np.clip(values, 1, most)))).astype(np.int64)
