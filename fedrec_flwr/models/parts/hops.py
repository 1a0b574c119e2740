"""One hop over a table of opened pairs: each item's strongest neighbours there."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.models.graph.staircase import STRIP, Strips
from fedrec_flwr.models.parts.base import Block, Graph, Scores, entries_at, row_maxima
from fedrec_flwr.models.parts.falls import Weigh, highest_items, softened_falls
from fedrec_flwr.storage import Arrays, unprefixed
from fedrec_flwr.system.parallel import in_parallel

_DENSE_TERMS = 0.5  # for each cell of a product
_TERMS_AT_ONCE = 2**20


def source_scale(counts: np.ndarray) -> np.ndarray:
    """A popular item says less about its user."""
    return (counts + np.float32(4)) ** np.float32(-0.7)


def target_scale(counts: np.ndarray) -> np.ndarray:
    """A popular item is everyone's neighbour."""
    return (counts + np.float32(4)) ** np.float32(-0.3)


def strongest(pairs: Strips | sparse.csr_array, counts: np.ndarray, most: int) -> Arrays:
    """About `most` neighbours of each item, scaled, in the narrowest types."""
    scale = target_scale(counts)
    kept = (
        _of_dense(pairs, scale, most)
        if isinstance(pairs, Strips)
        else _of_sparse(pairs, scale, most)
    )
    sizes, items, weights = kept
    return {
        "starts": starts_of(sizes),
        "items": items.astype(np.uint16 if len(counts) <= 2**16 else np.int32),
        "weights": (weights * np.repeat(source_scale(counts), sizes)).astype(np.float16),
    }


def _of_dense(pairs: Strips, scale: np.ndarray, most: int) -> tuple[np.ndarray, ...]:
    def strip(number: int) -> tuple[np.ndarray, ...]:
        width = pairs.strips[number].shape[1]
        rows = pairs.strips[number] * scale[:width]
        np.fill_diagonal(rows[:, number * STRIP :], 0)
        # From the top, since numpy is ten times slower with many zeros before the place.
        place = min(most, width) - 1
        least = -np.partition(-rows, place, axis=1)[:, place, None]
        kept = rows >= least.clip(min=1e-30)
        cells = np.flatnonzero(kept)
        return np.bincount(cells // width, minlength=len(rows)), cells % width, rows.take(cells)

    parts = in_parallel(strip, range(len(pairs.strips)))
    return tuple(np.concatenate(part) for part in zip(*parts, strict=True))


def _of_sparse(pairs: sparse.csr_array, scale: np.ndarray, most: int) -> tuple[np.ndarray, ...]:
    sizes = np.diff(pairs.indptr)
    source = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    weights = pairs.data * scale[pairs.indices] * (pairs.indices != source)
    least = np.full(len(sizes), 1e-30, np.float32)
    for item in np.flatnonzero(sizes > most):
        least[item] = np.partition(weights[slice(*pairs.indptr[item : item + 2])], -most)[-most]
    kept = weights >= least[source]
    return np.bincount(source[kept], minlength=len(sizes)), pairs.indices[kept], weights[kept]


def hop_table(stored: Arrays) -> sparse.csr_array:
    """What `strongest` gave, as a square matrix."""
    size = len(stored["starts"]) - 1
    parts = stored["weights"].astype(np.float32), stored["items"].astype(np.int32), stored["starts"]
    return sparse.csr_array(parts, shape=(size, size))


def hop_product(rows: sparse.csr_array, table: sparse.csr_array) -> Scores:
    """`rows @ table`, dense where it is well filled: to add up the rows is then far quicker."""
    shape, terms = (rows.shape[0], table.shape[1]), np.diff(table.indptr)[rows.indices].sum()
    if terms <= _DENSE_TERMS * shape[0] * shape[1]:
        return rows @ table
    product, step = np.empty(shape, np.float32), max(shape[0] * _TERMS_AT_ONCE // terms, 1)
    for start in range(0, shape[0], step):
        some = rows[start : start + step]
        reached = table[some.indices].astype(np.float32, copy=False)
        reached.data *= np.repeat(some.data, np.diff(reached.indptr))
        parts = reached.data, reached.indices, reached.indptr[some.indptr]
        sparse.csr_array(parts, (some.shape[0], shape[1])).toarray(
            out=product[start : start + step]
        )
    return product


class Hop:
    """One stored table of a graph."""

    def __init__(self, graph: Graph, name: str) -> None:
        self._graph, self.table = graph, hop_table(unprefixed(name, graph.arrays))
        self._typical = np.float32(self.table.data.mean() if self.table.nnz else 1)

    def scores(self, rows: Histories, weights: np.ndarray) -> tuple[Scores, np.ndarray]:
        """Softened, and each user's best before that."""
        reached = hop_product(rows.matrix(weights), self.table)
        return self._graph.softened_hop(reached, best := row_maxima(reached)), best

    def edges(self, sources: Histories, candidates: np.ndarray) -> np.ndarray:
        """See `Part.edges`."""
        weights = entries_at(self.table[sources.item], sources.starts, candidates)
        return np.log1p(weights / self._typical)

    def falls(self, users: Block, targets: np.ndarray, weigh: Weigh, *scores: Scores) -> np.ndarray:
        """See `Part.falls`. Without any one row, the best item is among the highest of `scores`."""
        known, places = users.known, self._graph.place[targets].clip(min=0)
        counting = weigh(known, (known.age - 1).clip(min=0)) > 0
        rows, columns = known.keep(counting), np.column_stack([places, *map(highest_items, scores)])
        shares = entries_at(self.table[rows.item], rows.starts, columns).T
        falls = softened_falls(shares, rows, targets.shape[1], weigh, self._graph.softness)
        return users.on_liked(users.on_liked(falls, counting), users.is_known)
