"""An invertible Bloom table: clients add tags with counts, and the sum gives them all back."""

from __future__ import annotations

import numpy as np

from fedrec_flwr.data.hashing import scramble

HASHES = 3
_COUNT_BITS = np.uint64(28)  # of a cell's second word; the rest is a checksum
_SALT = 0x9E3779B97F4A7C15


def cells_of(tags: np.ndarray, cells: int, salt: int = 0) -> np.ndarray:
    """`HASHES` x tags: a cell in each of as many parts, which have `cells` cells each."""
    places = [_hashed(tags, salt + part) % np.uint64(cells) for part in range(HASHES)]
    return np.array(places, np.int64) + cells * np.arange(HASHES)[:, None]


def cells_for(tags: float) -> int:
    """Cells in each part. Peeling needs 1.23 cells a tag, and more where tags are few."""
    return int((1.3 * tags + 6 * tags**0.5) / HASHES) + 32


def words_for(cells: int) -> int:
    """The size of a table."""
    return 2 * HASHES * cells


def filled(tags: np.ndarray, counts: np.ndarray, cells: int) -> np.ndarray:
    """Each cell's sum of count x tag, and then each cell's count with its checksum."""
    table = np.zeros((2, HASHES * cells), np.uint64)
    _add(table, tags, counts.astype(np.uint64))
    return table.ravel()


def peeled(words: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The tags and their summed counts; `None` if the table was too full."""
    table = words.reshape(2, -1).copy()
    found = [(np.zeros(0, np.uint64), np.zeros(0, np.uint64))]
    changed, held = np.ones(table.shape[1], bool), 0
    while changed.any() and held <= table.shape[1]:  # a sound table has fewer tags than cells
        sums, checks = table[:, changed]
        counts = checks & ((np.uint64(1) << _COUNT_BITS) - np.uint64(1))
        tags = sums // np.maximum(counts, 1)
        alone = (counts > 0) & (tags * counts == sums) & (_check(tags) * counts == checks)
        tags, first = np.unique(tags[alone], return_index=True)
        found.append((tags, counts[alone][first]))
        changed[:] = False
        changed[_add(table, tags, -found[-1][1])] = True
        held += len(tags)
    if table.any():
        return None
    tags, counts = (np.concatenate(parts).astype(np.int64) for parts in zip(*found, strict=True))
    return tags, counts


def _add(table: np.ndarray, tags: np.ndarray, counts: np.ndarray) -> np.ndarray:
    # Salted by the size, so that a second, larger table does not repeat a collision.
    cells = table.shape[1] // HASHES
    places = cells_of(tags, cells, salt=cells)
    for row, amounts in zip(table, (tags.astype(np.uint64), _check(tags)), strict=True):
        for part in places:
            np.add.at(row, part, amounts * counts)
    return places


def _check(tags: np.ndarray) -> np.ndarray:
    return _hashed(tags, -1) << _COUNT_BITS | np.uint64(1)


def _hashed(tags: np.ndarray, salt: int) -> np.ndarray:
    return scramble(tags.astype(np.uint64) + np.uint64((salt + 2) * _SALT % 2**64))
