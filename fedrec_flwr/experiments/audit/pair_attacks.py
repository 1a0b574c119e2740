"""Attacks on rare pairs. Each scores candidates, 2 x pairs of items; NaN where it cannot tell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse, stats

from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.evaluation.ranking import user_blocks
from fedrec_flwr.experiments.audit.cliques import Guesses
from fedrec_flwr.experiments.audit.graphs import Graph
from fedrec_flwr.experiments.audit.recording import Recording
from fedrec_flwr.models.base import Scorer
from fedrec_flwr.models.graph.eigenvectors import orthonormalise
from fedrec_flwr.privacy.floor import bloom
from fedrec_flwr.storage import Arrays

_BLOCK = 2**14  # candidates at a time


def in_graph(graph: Graph, candidates: np.ndarray) -> np.ndarray:
    """The pair's own sum; failing that, how alike the two items' neighbours are."""
    matrix = graph.pairs if graph.added is None else graph.pairs + graph.added
    places, inside = _places(graph.items, candidates)
    lengths = np.sqrt(matrix.power(2).sum(axis=1)) + 1e-9
    scores = [
        matrix[one, other]
        + (matrix[one] * matrix[other]).sum(axis=1) / lengths[one] / lengths[other]
        for one, other in np.array_split(
            places, len(inside) * matrix.nnz // len(lengths) // 2**24 + 1, 1
        )
    ]
    return np.where(inside, np.concatenate(scores), np.nan)


def in_guesses(guesses: Guesses, items: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """How many guessed histories hold the pair."""
    (one, other), inside = _places(items, candidates)
    columns, starts = np.concatenate(guesses), starts_of(np.array(list(map(len, guesses))))
    rows = sparse.csr_array((np.ones(len(columns)), columns, starts), (len(guesses), len(items)))
    holders = rows.T.tocsr()
    return np.where(inside, (holders[one] * holders[other]).sum(axis=1), np.nan)


def likeness(rows: Sequence[np.ndarray], items: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The cosine of two items' rows after whitening, summed over several matrices."""
    (one, other), inside = _places(items, candidates)
    total = np.zeros(len(inside))
    for matrix in rows:
        white = _unit(orthonormalise(_unit(matrix))[0])
        for start in range(0, len(total), _BLOCK):
            at = slice(start, start + _BLOCK)
            total[at] += np.einsum("ij,ij->i", white[one[at]], white[other[at]])
    return np.where(inside, total, np.nan)


def trained_rows(model: Arrays, candidates: np.ndarray) -> np.ndarray:
    """Likeness of what FedAvg added to the rows: the part that the basis does not explain."""
    rows, items = model["embedding"], model["items"]
    if "graph/basis" in model:
        start = model["graph/basis"][np.searchsorted(model["graph/items"], items), : rows.shape[1]]
        start = start / (np.linalg.norm(start, axis=1, keepdims=True) + 1e-9) ** 0.7
        if len(items) > 2 * start.shape[1]:
            rows = rows - start @ np.linalg.lstsq(start, rows)[0]
    return likeness([rows], items, candidates)


def diagonal(graph: Graph, candidates: np.ndarray) -> np.ndarray:
    """What the opened pairs leave of an item's own sum belongs to users in its closed pairs."""
    (one, other), inside = _places(graph.items, candidates)
    own = graph.pairs.diagonal()
    rest = np.log1p(own - (graph.pairs - sparse.diags_array(own)).max(axis=1).toarray().ravel())
    mean = np.log1p(own / graph.counts.clip(min=1))
    return np.where(inside, -abs(rest[one] - rest[other]) - abs(mean[one] - mean[other]), np.nan)


def same_groups(counts: np.ndarray, items: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Groups x items: periods, or attribute values. A user's rows fall into the same groups."""
    (one, other), inside = _places(items, candidates)
    shares = counts / counts.sum(axis=0).clip(min=1)
    rarity = 1 / counts.sum(axis=1).clip(min=1)
    scores = sum(r * group[one] * group[other] for r, group in zip(rarity, shares, strict=True))
    return np.where(inside, scores, np.nan)


def bitmap(recording: Recording, graph: Graph, candidates: np.ndarray) -> np.ndarray:
    """The odds that a foreign user lit the cells of a pair. A member knows its own in them."""
    assert recording.sifting is not None
    (key, packed), own = recording.sifting, recording.member_entries["pairs"]
    protocol, floor = recording.protocol("0/pairs"), graph.floor
    tags = protocol.tags(key, "0/pairs")
    side = protocol.cells(protocol.tables["0/pairs"]) // bloom.HASHES
    places = bloom.cells_of(tags.of(own.keys), side).ravel()
    users = np.bincount(places, np.tile(own.users, bloom.HASHES), side * bloom.HASHES)
    lit, missing = np.unpackbits(packed)[: len(users)], (floor - users).clip(min=0).astype(int)
    # By the users that a cell lacks: how often it is lit. One more user makes it lack one fewer.
    rate = (np.bincount(missing, lit, floor + 1) + 1e-3) / (
        np.bincount(missing, None, floor + 1) + 2e-3
    )
    (low, high), inside = _places(graph.items, candidates)
    cells = bloom.cells_of(tags.of(high * (high + 1) // 2 + low), side)
    with_one, without = rate[(missing[cells] - 1).clip(min=0)], rate[missing[cells]]
    odds = np.where(lit[cells], with_one / without, (1 - with_one) / (1 - without))
    return np.where(inside, np.log(odds).sum(axis=0), np.nan)


def lists(scorer: Scorer, like: Histories, candidates: np.ndarray) -> np.ndarray:
    """How much higher each item stands for a new user who likes the other than for most users."""
    items, places = np.unique(candidates, return_inverse=True)
    one, other = places.reshape(2, -1)
    blocks = []
    for block in user_blocks(items, like.items):
        users = Histories(
            np.zeros(len(block), np.uint64),
            np.zeros((len(block), like.features.shape[1]), np.float32),
            np.arange(len(block) + 1, dtype=np.int32),
            block.astype(np.int32),
            None,
            like.items,
        )
        blocks.append(scorer.scores(replace(users, repeats=like.repeats), {})[:, items])
    # Only the order within a list is used, which is all that a service shows.
    ranks = -np.log(stats.rankdata(-np.concatenate(blocks), axis=1))
    ranks -= np.median(ranks, axis=0)
    return ranks[one, other] + ranks[other, one]


def _places(items: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the candidates lie among ascending items, and whether both do."""
    places = np.searchsorted(items, candidates).clip(max=len(items) - 1)
    return places, (items[places] == candidates).all(axis=0)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-20)
