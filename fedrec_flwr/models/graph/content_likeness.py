"""Likeness of items' attributes and words: a ridge regression of a history on their terms."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.models.graph.eigenvectors import orthonormalise, random_basis
from fedrec_flwr.models.graph.terms import Terms

# Beside the graph, rough likeness helps most. An item outside it has only the exact words.
_ROUGH_PENALTY, _EXACT_PENALTY = 20.0, 2.0
_DIRECTIONS, _STEPS = 192, 3
_SPARSE = 0.15  # the part of a matrix that is filled, below which a sparse product is quicker


class SummedTerms(NamedTuple):
    """The terms of some users' items, added up."""

    whole: np.ndarray  # terms x users
    leading: np.ndarray  # the leading directions x users


Likeness = Callable[[SummedTerms], np.ndarray]  # gives some items x users


class ContentLikeness:
    """The inverse of the Gram matrix is exact in its leading directions, and flat in the rest."""

    def __init__(self, terms: Terms, items: np.ndarray) -> None:
        self.terms = terms
        self._known = known = terms.of(items)
        basis = random_basis(known.shape[1], _DIRECTIONS, 0)
        for _ in range(_STEPS):
            basis, values = orthonormalise(known.T @ (known @ basis))
        self._basis, self._values = basis, values

    def summed(self, history: sparse.csr_array) -> SummedTerms:
        """From users x catalogue."""
        summed = self.terms.summed(history)
        whole = summed.T.toarray(order="C")
        few = summed.nnz < _SPARSE * whole.size
        return SummedTerms(whole, (summed @ self._basis).T if few else self._basis.T @ whole)

    @cached_property
    def of_graph(self) -> Likeness:
        """That of the graph's items."""
        return self._likeness_of(self._known, _ROUGH_PENALTY)

    def of_others(self, terms: sparse.csr_array) -> Likeness:
        """That of items which the graph lacks, given their terms."""
        return self._likeness_of(terms, _EXACT_PENALTY)

    def weights_for(self, rows: np.ndarray) -> np.ndarray:
        """Terms x dimensions, which predict any item's row from those of the graph's items."""
        whole = self._known.T @ rows
        return self._solve(SummedTerms(whole, self._basis.T @ whole), _EXACT_PENALTY)

    def between(self, items: np.ndarray, users: Histories) -> np.ndarray:
        """From users x k items, k x rows: what each row gives to its own user's `of_graph`."""
        involved, places = np.unique(np.append(items, users.item), return_inverse=True)
        terms, (asked, had) = self.terms.of(involved), np.split(places, [items.size])
        (damping, rest), leading = self._inverse(_ROUGH_PENALTY), terms @ self._basis
        shares = common_terms(terms[asked], terms[had], items.shape[1], users.starts).T.copy()
        for own, (start, end) in zip(
            asked.reshape(items.shape), pairwise(users.starts), strict=True
        ):
            shares[:, start:end] -= (leading[own] * damping) @ leading[had[start:end]].T
        return shares / rest

    def _likeness_of(self, terms: sparse.csr_array, penalty: float) -> Likeness:
        """The dense product has a row for each item or for each term, whichever are fewer."""
        if terms.shape[0] > terms.shape[1]:
            return lambda summed: terms @ self._solve(summed, penalty)
        damping, rest = self._inverse(penalty)
        scaled = terms * np.float32(1 / rest)
        damped = (scaled @ self._basis) * damping
        return lambda summed: scaled @ summed.whole - damped @ summed.leading

    def _inverse(self, penalty: float) -> tuple[np.ndarray, float]:
        """It is (1 - basis x damping x basis') / rest."""
        rest = penalty + float(self._values[-1])
        return 1 - rest / (penalty + self._values), rest

    def _solve(self, summed: SummedTerms, penalty: float) -> np.ndarray:
        damping, rest = self._inverse(penalty)
        weights = self._basis @ (-damping[:, None] * summed.leading)
        weights += summed.whole
        weights /= rest
        return weights


def common_terms(
    targets: sparse.csr_array, rows: sparse.csr_array, k: int, starts: np.ndarray
) -> np.ndarray:
    """Rows x k: each row's product with its own user's k targets, in one product for all users."""
    users, width = len(starts) - 1, targets.shape[1]
    owner, place = np.divmod(np.repeat(np.arange(users * k), np.diff(targets.indptr)), k)
    # Each term that a user's targets have gets a line of `by_term`. Line 0 stays empty.
    cells, line = owner * width + targets.indices, np.zeros(users * width, np.int32)
    line[cells] = np.arange(1, len(cells) + 1)
    by_term = np.zeros((len(cells) + 1, k), np.float32)
    by_term[line[cells], place] = targets.data
    offsets = np.repeat(np.arange(users) * width, np.diff(rows.indptr[starts]))
    parts = rows.data, line.take(rows.indices + offsets), rows.indptr
    return sparse.csr_array(parts, (rows.shape[0], len(by_term))) @ by_term


def content_of(catalogue: Catalogue, items: np.ndarray) -> ContentLikeness | None:
    """Fitted on the graph's items; `None` where the catalogue says nothing about them."""
    return _content_of(catalogue, items.astype(np.int64).tobytes())


@lru_cache(2)
def _content_of(catalogue: Catalogue, items: bytes) -> ContentLikeness | None:
    terms = Terms(catalogue, known := np.frombuffer(items, np.int64))
    return ContentLikeness(terms, known) if terms else None


def item_terms(catalogue: Catalogue) -> sparse.csr_array:
    """All items x attribute values and terms."""
    items = np.arange(len(catalogue))
    return Terms(catalogue, items).of(items)[:, 1:]
