"""Small numbers side by side in 64-bit words, so that adding the words adds the numbers.

Masks cancel over a whole word, so a lane only has to be as wide as its true sum.
"""

from __future__ import annotations

import numpy as np


def words_for(count: int, bound: int) -> int:
    """How many words hold so many numbers of at most `bound`."""
    return -(-count // (64 // _bits(bound)))


def pack(numbers: np.ndarray, bound: int) -> np.ndarray:
    """The first lane of all words holds the first numbers, and so on."""
    words = np.zeros(words_for(len(numbers), bound), np.uint64)
    for lane, start in enumerate(range(0, len(numbers), max(len(words), 1))):
        part = numbers[start : start + len(words)].astype(np.uint64)
        part <<= np.uint64(lane * _bits(bound))
        words[: len(part)] |= part
    return words


def unpack(words: np.ndarray, count: int, bound: int) -> np.ndarray:
    """Undo `pack`, in the narrowest type that holds `bound`."""
    bits = _bits(bound)
    numbers = np.empty(count, np.min_scalar_type(2**bits - 1))
    for lane, start in enumerate(range(0, count, max(len(words), 1))):
        part = words[: count - start] >> np.uint64(lane * bits)
        part &= np.uint64(2**bits - 1)
        numbers[start : start + len(part)] = part
    return numbers


def words_for_set(count: int, space: int) -> int:
    """How many words hold a set of `count` numbers below `space`."""
    return min(words_for(space, 1), words_for(count, space))


def pack_set(members: np.ndarray, space: int) -> np.ndarray:
    """Ascending numbers below `space`, as a list or as a bitmap, whichever is shorter."""
    if _listed(len(members), space):
        return pack(members, space)
    flags = np.zeros(64 * words_for(space, 1), bool)
    flags[members] = True
    return np.packbits(flags).view(np.uint64)


def unpack_set(words: np.ndarray, count: int, space: int) -> np.ndarray:
    """Undo `pack_set`."""
    if _listed(count, space):
        return unpack(words, count, space).astype(np.int64)
    return np.flatnonzero(np.unpackbits(words.view(np.uint8)))


def _listed(count: int, space: int) -> bool:
    return words_for(count, space) < words_for(space, 1)


def _bits(bound: int) -> int:
    return max(int(bound).bit_length(), 1)
