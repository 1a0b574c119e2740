"""Attacks on histories that walk the graph: each history is a clique with its length's weight."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from fedrec_flwr.experiments.audit.graphs import Graph
from fedrec_flwr.models.graph.pairs import WINDOW, length_weights

Guesses = list[np.ndarray]  # each holds ascending places in the graph; the surest comes first
_WORK = 3_000_000  # intersections of two items' neighbours, in one attack
_SEEDS_A_USER = 30
_TOLERANCE = 0.25  # of a weight; the next one is twice as large
_MOST_CHAINS = 10_000
_CHAIN_WORK = 200_000_000  # look-ups of a follower


class _Edges:
    """A symmetric matrix that cliques can be taken from. Neighbours are the bits of an integer."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        matrix = matrix.sorted_indices().tocoo()
        off = (matrix.row != matrix.col) & (matrix.data > 0)
        row, column, self._size = matrix.row[off], matrix.col[off], matrix.shape[0]
        self._keys, self._values = row.astype(np.int64) * self._size + column, matrix.data[off]
        degrees = np.bincount(row, minlength=self._size)
        self.neighbours = list(map(self._bits, np.split(column, np.cumsum(degrees)[:-1])))
        upper = np.flatnonzero(row < column)
        # An edge between two items with few neighbours lies in few cliques.
        order = upper[np.argsort(degrees[row[upper]] * degrees[column[upper]], kind="stable")]
        self._seeds, self._work = np.column_stack([row[order], column[order]])[:_WORK], 0

    def seeds(self, users: int) -> Iterator[list[int]]:
        """The edges that are left, for as long as the work allows."""
        tries = _SEEDS_A_USER * users
        for start in range(0, len(self._seeds), 4096):
            for one, other in self._seeds[start : start + 4096].tolist():
                if self._work > _WORK or not tries:
                    return
                if self.neighbours[one] >> other & 1:
                    tries -= 1
                    yield [one, other]

    def grown(self, clique: list[int]) -> np.ndarray:
        """A maximal clique: the best-connected of the common neighbours join first."""
        common = self.neighbours[clique[0]] & self.neighbours[clique[1]]
        raw = np.frombuffer(common.to_bytes(-(-self._size // 8), "little"), np.uint8)
        candidates = np.flatnonzero(np.unpackbits(raw, bitorder="little")).tolist()
        self._work += 20
        while candidates:
            links = [(self.neighbours[item] & common).bit_count() for item in candidates]
            self._work += len(links)
            joining = [i for i, n in zip(candidates, links, strict=True) if n == len(links) - 1]
            for item in joining or [candidates[links.index(max(links))]]:
                clique.append(item)
                common &= self.neighbours[item]
            candidates = [item for item in candidates if common >> item & 1]
        return np.sort(clique)

    def values(self, clique: np.ndarray) -> np.ndarray:
        """Those of its edges."""
        return self._values[self._places(clique)]

    def subtract(self, clique: np.ndarray, weight: float) -> None:
        """From each of its edges."""
        places = self._places(clique)
        self._values[places] -= weight
        gone = self._keys[places[self._values[places] < _TOLERANCE * weight]]
        for key in gone.tolist():
            self.neighbours[key // self._size] ^= 1 << key % self._size

    def _places(self, clique: np.ndarray) -> np.ndarray:
        keys = clique[:, None] * self._size + clique
        self._work += keys.size // 16
        return np.searchsorted(self._keys, keys[~np.eye(len(clique), dtype=bool)])

    def _bits(self, items: np.ndarray) -> int:
        flags = np.zeros(self._size, bool)
        flags[items] = True
        return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def cliques(graph: Graph) -> Guesses:
    """Maximal cliques; first those that many of their edges lead to."""
    edges = _Edges(graph.pairs)
    found = Counter(tuple(edges.grown(seed).tolist()) for seed in edges.seeds(graph.users))
    return [np.array(clique) for clique, _ in found.most_common()]


def matching_pursuit(graph: Graph) -> Guesses:
    """Subtract cliques one by one: first those whose length's weight labels some of their edges."""
    edges, found = _Edges(graph.pairs), []
    for labelled in (0.3, 0.1, 0.0):
        for seed in edges.seeds(graph.users // 3 + 1):
            clique = edges.grown(seed)
            weight = length_weights(np.array([len(clique)]), graph.shortest).item()
            excess = edges.values(clique) / weight - 1
            if excess.min() > -_TOLERANCE and (excess < _TOLERANCE).mean() >= labelled:
                edges.subtract(clique, weight)
                found.append(clique)
    return found


def lowest_bits(graph: Graph) -> Guesses:
    """In an exact sum, only the longest histories' weights reach the lowest bits."""
    sums, found = graph.pairs.astype(np.int64), []
    lowest = int((sums.data & -sums.data).min(initial=2**30))
    for bit in (lowest, 2 * lowest):
        odd = np.flatnonzero(sums.diagonal() & bit)
        rows: Counter[tuple[int, ...]] = Counter()
        for item in odd[np.argsort(-np.diff(sums.indptr)[odd])[: graph.users]]:
            row = sums[[item]].toarray()[0]
            closed = odd[row[odd] == 0] if graph.floor > 1 else odd[:0]
            rows[tuple(np.union1d(np.flatnonzero(row & bit), closed).tolist())] += 1
        found += [odd, *(np.array(row) for row, _ in rows.most_common())]
    return found


def chains(graph: Graph) -> Guesses:
    """From an ordered pair, go on both ways to the nearest item that follows all before it."""
    if graph.steps is None:
        return []
    forward, backward = _Followers(graph.steps), _Followers(sparse.csr_array(graph.steps.T))
    steps, found = graph.steps.tocoo(), Counter[tuple[int, ...]]()
    degrees = np.diff(graph.steps.indptr)
    order = np.argsort(degrees[steps.row] * degrees[steps.col] / steps.data**2, kind="stable")
    for seed in order[: min(_SEEDS_A_USER * graph.users, _MOST_CHAINS)]:
        chain = forward.extended([int(steps.row[seed]), int(steps.col[seed])])
        found[tuple(sorted(backward.extended(chain[::-1])))] += 1
        if forward.work + backward.work > _CHAIN_WORK:
            break
    return [np.array(chain) for chain, _ in found.most_common()]


class _Followers(dict[int, dict[int, float]]):
    """The rows of a matrix, each read when it is first wanted."""

    def __init__(self, steps: sparse.csr_array) -> None:
        self._steps, self.work = steps, 0

    def __missing__(self, item: int) -> dict[int, float]:
        at = slice(*self._steps.indptr[item : item + 2])
        row = zip(self._steps.indices[at].tolist(), self._steps.data[at].tolist(), strict=True)
        return self.setdefault(item, dict(row))

    def extended(self, chain: list[int]) -> list[int]:
        rows = sorted((self[item] for item in chain), key=len)
        following = set(rows[0]).difference(chain)
        for row in rows[1:]:
            following = row.keys() & following
        while following and len(chain) <= WINDOW:
            # The nearest leaves the most of the others to follow it.
            last = self[chain[-1]]
            near = sorted(following, key=last.__getitem__)[-8:]
            self.work += 2 * len(near) * len(following)
            chain.append(max(near, key=lambda item: len(self[item].keys() & following)))
            following = (self[chain[-1]].keys() & following) - {chain[-1]}
        return chain


def with_added_rows(graph: Graph, guess: np.ndarray) -> np.ndarray:
    """A history of the first release, and the items that the second pairs with all of it."""
    if graph.added is None or len(guess) < 2:
        return guess
    starts, items = graph.added.indptr, graph.added.indices
    rows = (items[starts[item] : starts[item + 1]] for item in guess)
    linked = next(rows)
    for row in rows:
        if not len(linked := np.intersect1d(linked, row, assume_unique=True)):
            return guess
    return np.union1d(guess, linked)
