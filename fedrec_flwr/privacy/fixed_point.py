"""Named arrays as one vector of floats, or of integer words whose sums are exact."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedrec_flwr.errors import Refusal
from fedrec_flwr.storage import Arrays


class Expected(NamedTuple):
    """One array of an upload."""

    shape: tuple[int, ...]
    bound: float = 1.0  # public; no entry of the sum over clients is larger. Unused under a budget


@dataclass(frozen=True)
class Layout:
    """Where each array lies in the vector."""

    arrays: Mapping[str, Expected]
    bits: int = 32

    @property
    def size(self) -> int:
        """The number of values."""
        return sum(math.prod(expected.shape) for expected in self.arrays.values())

    @property
    def word(self) -> np.dtype:
        """The type of a word; sums and masks wrap around in it."""
        return np.dtype(f"<i{self.bits // 8}")

    def _parts(self) -> Iterator[tuple[str, Expected, slice, float]]:
        start = 0
        for name, expected in self.arrays.items():
            end = start + math.prod(expected.shape)
            # A power of two keeps whole numbers exact. One spare bit takes the rounding errors.
            steps = 2.0 ** (self.bits - 2 - math.ceil(math.log2(expected.bound)))
            yield name, expected, slice(start, end), steps
            start = end

    def flatten(self, arrays: Arrays) -> np.ndarray:
        """One vector, after checking names and shapes."""
        shapes = {name: np.shape(array) for name, array in arrays.items()}
        if shapes != {name: tuple(expected.shape) for name, expected in self.arrays.items()}:
            raise Refusal("the model's upload does not have the expected names and shapes")
        parts = [np.ravel(arrays[name]) for name in self.arrays]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, dtype=np.float32)

    def unflatten(self, vector: np.ndarray) -> Arrays:
        """Undo `flatten`."""
        return {name: vector[at].reshape(e.shape) for name, e, at, _ in self._parts()}

    def admits(self, vector: np.ndarray) -> bool:
        """Whether every value is a number within its bound."""
        return vector.shape == (self.size,) and all(
            -1.001 * e.bound <= vector[at].min(initial=0)
            and vector[at].max(initial=0) <= 1.001 * e.bound
            for _, e, at, _ in self._parts()
        )

    def to_words(self, vector: np.ndarray) -> np.ndarray:
        """Fixed-point words, then a 1: in a sum it counts the clients, if all masks cancelled."""
        words = np.ones(self.size + 1, self.word)
        for _, _, at, steps in self._parts():
            np.rint(vector[at] * steps, out=words[at], casting="unsafe")
        return words

    def from_words(self, words: np.ndarray) -> np.ndarray:
        """The floats that summed words stand for."""
        vector = np.empty(self.size, np.float32)
        for _, _, at, steps in self._parts():
            np.multiply(words[at], 1 / steps, out=vector[at], dtype=np.float32, casting="unsafe")
        return vector
