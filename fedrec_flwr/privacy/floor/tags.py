"""A secret permutation of keys. The server sees where keys land, and cannot tell which they are."""

from __future__ import annotations

import hmac
import math

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_ROUNDS = 10  # as in NIST's FF1
_BLOCK = 2**16  # keys at a time, which stay in the processor's cache


def tag_space(keys: int) -> int:
    """Tags lie below this: the least square that holds all keys."""
    return (math.isqrt(max(keys, 1) - 1) + 1) ** 2


class Tags:
    """A Feistel network on a square, whose round functions are tables drawn from AES."""

    def __init__(self, group_key: bytes, purpose: str, keys: int) -> None:
        self._side = side = math.isqrt(tag_space(keys))
        key = hmac.digest(group_key, purpose.encode(), "sha256")
        stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        draws = np.frombuffer(stream.update(bytes(8 * _ROUNDS * side)), "<u8")
        self._tables = (draws % np.uint64(side)).astype(np.uint32).reshape(_ROUNDS, side)

    def of(self, keys: np.ndarray) -> np.ndarray:
        """Each key's tag."""
        return self._through(keys, self._tables)

    def keys_of(self, tags: np.ndarray) -> np.ndarray:
        """Undo `of`."""
        return self._through(tags, self._side - self._tables[::-1])

    def _through(self, numbers: np.ndarray, tables: np.ndarray) -> np.ndarray:
        result, side = np.empty(len(numbers), np.int64), np.uint32(self._side)
        for start in range(0, len(numbers), _BLOCK):
            block = slice(start, start + _BLOCK)
            left, right = (half.astype(np.uint32) for half in np.divmod(numbers[block], self._side))
            for table in tables:
                left += table.take(right)
                # Modulo the side: where the difference wraps around, it is the larger.
                left, right = right, np.minimum(left, left - side)
            result[block] = right.astype(np.int64) * self._side + left
        return result
