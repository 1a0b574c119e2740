"""Attacks on the difference of two runs, and what counts as their success."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from fedrec_flwr.experiments.audit.factorisation import factorisation
from fedrec_flwr.experiments.audit.graphs import Graph

_PRECISION, _RECALL = 0.9, 0.5
_FEWEST_ITEMS = 3  # in a guess; two common items are often someone's by chance
_LIKE_ROWS, _VOTES = 8, (0.25, 0.5, 0.75)
_MOST_SEEDS = 3000
FACTORISED_ITEMS = 300


def fallen(change: sparse.csr_array, before: sparse.csr_array) -> list[np.ndarray]:
    """Scores for the items of someone who is gone: how much fell, how many cells, which share."""
    fall = sparse.csr_array((-change).maximum(0))
    fall.data[fall.data < 1e-3] = 0
    total, cells = fall.sum(axis=0), (fall > 0).sum(axis=0)
    size = np.sqrt(change.power(2).sum(axis=0))
    scores = [total, cells, total / (1 + abs(before).sum(axis=0)) ** 0.5]
    scores.append(size / (1e-9 + np.sqrt(before.power(2).sum(axis=0))))
    return [*scores, fall.diagonal()] if fall.shape[0] == fall.shape[1] else scores


def recall(scores: np.ndarray, popularity: np.ndarray, history: np.ndarray) -> float:
    """The attack is told the history's length, and breaks ties by popularity."""
    named = np.lexsort((-popularity, -scores))[: len(history)]
    return float(np.isin(named, history).mean())


def row_guesses(change: sparse.csr_array) -> sparse.csr_array:
    """Guesses x items. The row of an item with one new buyer is that buyer's history.

    Noise leaves holes in it, which the rows of the buyer's other new items can fill. In an exact
    sum, equal values tell two buyers apart.
    """
    rises = sparse.csr_array(change.maximum(0))
    rises.eliminate_zeros()
    seeds = np.flatnonzero(np.diff(rises.indptr))
    if is_square := rises.shape[0] == rises.shape[1]:  # new items first: their diagonal rises
        seeds = seeds[np.argsort(rises.diagonal()[seeds] == 0, kind="stable")]
    if not len(seeds := seeds[:_MOST_SEEDS]):
        return rises[:0]
    rows = rises[seeds]
    lowest = np.repeat(np.minimum.reduceat(rows.data, rows.indptr[:-1]), np.diff(rows.indptr))
    masks = np.ones(len(rows.data), bool), rows.data < 1.5 * lowest, rows.data >= 1.5 * lowest
    guesses = [sparse.csr_array((m * 1.0, rows.indices, rows.indptr), rows.shape) for m in masks]
    if is_square:
        own = sparse.csr_array((np.ones(len(seeds)), (np.arange(len(seeds)), seeds)), rows.shape)
        guesses = [guess + own for guess in guesses]
        guesses += _voted(sparse.csr_array(guesses[0] > 0, dtype=np.float32))
    return sparse.csr_array(sparse.vstack(guesses) > 0)


def _voted(rows: sparse.csr_array) -> list[sparse.csr_array]:
    dense = rows.toarray() if rows.nnz > 0.02 * np.prod(rows.shape) else rows
    shared, lengths = sparse.csr_array(dense @ dense.T).toarray(), np.sqrt(rows.sum(axis=1))
    count = min(_LIKE_ROWS, len(lengths))
    nearest = np.argpartition(-shared / lengths, count - 1, axis=1)[:, :count]
    starts = np.arange(0, nearest.size + 1, count)
    groups = sparse.csr_array((np.ones(nearest.size), nearest.ravel(), starts), shared.shape)
    votes = groups @ rows
    return [votes >= share * count for share in _VOTES]


def factorised(
    change: sparse.csr_array, users: int, floor: int, shortest: int
) -> tuple[sparse.csr_array, np.ndarray]:
    """Guesses x items from fitting a row to each user, and the busiest items, on which it works."""
    items = np.sort(np.argsort(-change.diagonal(), kind="stable")[:FACTORISED_ITEMS])
    sums = sparse.csr_array(change[items][:, items].maximum(0))
    # An item's users, if each weighed as the most that one may.
    counts = sums.diagonal() / max(float(sums.data.min(initial=np.inf)), 1)
    counts *= min(1, users / max(counts.max(initial=0), 1) / 2)
    graph = Graph(items, users, counts, sums, None, floor, sums, shortest=shortest)
    rows = factorisation(graph) if sums.nnz else []
    guesses = np.zeros((len(rows), change.shape[1]), bool)
    for guess, row in zip(guesses, rows, strict=True):
        guess[items[row]] = True
    return sparse.csr_array(guesses), items


def half_rebuilt(guesses: sparse.csr_array, histories: sparse.csr_array) -> np.ndarray:
    """A mask of the users for whom some guess holds half the history, and is nine tenths right."""
    guesses = sparse.csr_array(guesses, dtype=np.float32)
    hits = (guesses @ histories.T).tocoo()
    sizes, lengths = guesses.sum(axis=1)[hits.row], histories.sum(axis=1)[hits.col]
    good = (hits.data >= _PRECISION * sizes - 1e-6) & (hits.data >= _RECALL * lengths)
    return np.isin(np.arange(histories.shape[0]), hits.col[good & (sizes >= _FEWEST_ITEMS)])
