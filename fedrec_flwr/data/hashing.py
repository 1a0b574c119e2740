"""Random choices that depend on ids and a seed alone, never on who else is in the data."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import numpy as np


def keys_of(ids: Iterable[str]) -> np.ndarray:
    """A 64-bit key for each id."""
    empty, keys = hashlib.blake2b(digest_size=8), bytearray()
    for text in ids:
        digest = empty.copy()  # quicker than a new one
        digest.update(text.encode("utf-8", "surrogatepass"))
        keys += digest.digest()
    return np.frombuffer(bytes(keys), "<u8")


def scramble(keys: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser: a bijection whose output bits look independent."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def salted(keys: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """Other keys for each seed and purpose."""
    return scramble(keys ^ keys_of([f"{seed} {purpose}"]))


def chance(keys: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """A uniform number in [0, 1) for each key."""
    return (salted(keys, seed, purpose) >> np.uint64(11)) / 2.0**53
