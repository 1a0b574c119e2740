"""Shamir's secret sharing, of many 16-bit numbers at once.

A client shares a seed for each of its partners in every round. Flower's version works on one
secret at a time in pure Python, which is too slow for that.
"""

from __future__ import annotations

import math
import secrets
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

PRIME = 65_521
NUMBER = np.dtype("<u2")


def numbers_of(random_bytes: bytes) -> np.ndarray:
    """One number below the prime for every eight bytes, which leaves no measurable bias."""
    return (np.frombuffer(random_bytes, "<u8") % PRIME).astype(NUMBER)


def split(secret: np.ndarray, threshold: int, holders: int) -> np.ndarray:
    """A share for each holder, shaped like `secret`. Fewer than `threshold` tell nothing."""
    drawn = numbers_of(secrets.token_bytes(8 * secret.size * (threshold - 1)))
    points = np.arange(1, holders + 1)[:, None]
    shares = np.zeros((holders, secret.size), np.int64)
    for coefficient in (*drawn.reshape(-1, secret.size), secret.ravel()):
        shares = (shares * points + coefficient) % PRIME
    return shares.astype(NUMBER).reshape(holders, *secret.shape)


def combine(shares: np.ndarray, places: Sequence[int]) -> np.ndarray:
    """The secret, from the shares that `split` gave at these places."""
    weighted = np.tensordot(_lagrange(tuple(places)), shares.astype(np.int64), 1)
    return (weighted % PRIME).astype(NUMBER)


@lru_cache(maxsize=64)
def _lagrange(places: tuple[int, ...]) -> np.ndarray:
    """The weights that give a polynomial's value at 0."""
    weights = []
    for own in places:
        others = [place for place in places if place != own]
        above, below = math.prod(p + 1 for p in others), math.prod(p - own for p in others)
        weights.append(above * pow(below, -1, PRIME) % PRIME)
    return np.array(weights, np.int64)
