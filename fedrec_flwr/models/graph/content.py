"""Likeness of items' attributes and words: a ridge regression of a history on their TF-IDF."""

from __future__ import annotations

import re
from collections import Counter
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
from scipy import sparse

from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.models.graph.low_rank import orthonormalise, random_basis

_WORD = re.compile(r"\w\w+")
_MOST_WORDS = 60  # of one item
_MOST_TERMS = 20_000
_ATTRIBUTES_LENGTH = 0.8  # of a typical item's; its text has length 1
# Beside the graph, rough likeness helps most. An item outside it has only the exact words.
_ROUGH_PENALTY, _EXACT_PENALTY = 20.0, 2.0
_DIRECTIONS, _STEPS = 192, 3


def tf_idf(texts: list[str]) -> sparse.csr_array:
    """Texts x the words and word pairs that several hold, in rows of unit length."""
    split = (_WORD.findall(text.casefold())[:_MOST_WORDS] for text in texts)
    terms = [dict.fromkeys([*words, *pairwise(words)]) for words in split]
    holders = Counter(term for own in terms for term in own)
    kept = [term for term, count in holders.most_common(_MOST_TERMS) if count > 1]
    place = {term: column for column, term in enumerate(kept)}
    rows = [[place[term] for term in own if term in place] for own in terms]
    columns = np.array([column for row in rows for column in row], np.int32)
    parts = np.ones(len(columns), np.float32), columns, starts_of(np.array([*map(len, rows)]))
    held = sparse.csr_array(parts, shape=(len(texts), len(kept)))
    rarity = 1 + np.log((1 + len(texts)) / (1 + held.sum(axis=0)))
    held = held @ sparse.diags_array(rarity.astype(np.float32))
    lengths = np.sqrt(held.power(2).sum(axis=1))
    return sparse.csr_array(sparse.diags_array(1 / np.maximum(lengths, np.float32(1e-9))) @ held)


def item_terms(catalogue: Catalogue) -> sparse.csr_array:
    """Items x attribute values and terms."""
    values = sparse.csr_array(catalogue.features)
    blocks = [
        values * np.float32(_ATTRIBUTES_LENGTH * (len(catalogue) / max(values.nnz, 1)) ** 0.5)
    ]
    if columns := [text for text in (catalogue.titles, catalogue.descriptions) if text is not None]:
        blocks.append(tf_idf([" ".join(cells) for cells in zip(*columns, strict=True)]))
    return sparse.hstack(blocks, "csr")


class Content:
    """The inverse of the Gram matrix is exact in its leading directions, and flat in the rest."""

    def __init__(self, terms: sparse.csr_array, items: np.ndarray) -> None:
        intercept = sparse.csr_array(np.ones((terms.shape[0], 1), np.float32))
        self._terms = sparse.hstack([intercept, terms], "csr")
        self._known = known = self._terms[items]
        basis = random_basis(known.shape[1], _DIRECTIONS, 0)
        for _ in range(_STEPS):
            basis, values = orthonormalise(known.T @ (known @ basis))
        self._basis, self._values = basis, values

    def likeness(self, history: sparse.csr_array) -> np.ndarray:
        """Users x catalogue, from users x catalogue."""
        return self._regressed(history, self._terms, _ROUGH_PENALTY)

    def exact_likeness(self, history: sparse.csr_array, items: np.ndarray) -> np.ndarray:
        """Users x these items, which the graph lacks."""
        return self._regressed(history, self._terms[items], _EXACT_PENALTY)

    def _regressed(
        self, history: sparse.csr_array, terms: sparse.csr_array, penalty: float
    ) -> np.ndarray:
        profiles = (history @ self._terms).T.toarray(order="C")
        return np.ascontiguousarray((terms @ self._solve(profiles, penalty)).T)

    def between(self, items: np.ndarray, users: Histories) -> np.ndarray:
        """From users x k items, k x rows: what each row gives to its own user's `likeness`."""
        targets, shares = self._terms[items.ravel()], self._terms[users.item].T.tocsc()
        leading, k, blocks = self._leading, items.shape[1], []
        damping, rest = self._inverse(_ROUGH_PENALTY)
        for user, (start, end) in enumerate(pairwise(users.starts.tolist())):
            common = (targets[user * k : (user + 1) * k] @ shares[:, start:end]).toarray()
            damped = (leading[items[user]] * damping) @ leading[users.item[start:end]].T
            blocks.append((common - damped) / rest)
        return np.hstack(blocks)

    @cached_property
    def _leading(self) -> np.ndarray:
        return self._terms @ self._basis

    def predicted(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The rows that these items would have, given those of the graph's items."""
        return self._terms[items] @ self._solve(self._known.T @ rows, _EXACT_PENALTY)

    def _inverse(self, penalty: float) -> tuple[np.ndarray, float]:
        """It is (1 - basis x damping x basis') / rest."""
        rest = penalty + float(self._values[-1])
        return 1 - rest / (penalty + self._values), rest

    def _solve(self, moments: np.ndarray, penalty: float) -> np.ndarray:
        damping, rest = self._inverse(penalty)
        moments -= self._basis @ (damping[:, None] * (self._basis.T @ moments))
        moments /= rest
        return moments


def content_of(catalogue: Catalogue, items: np.ndarray) -> Content | None:
    """Fitted on the graph's items; `None` where the catalogue says nothing about them."""
    return _content_of(catalogue, items.astype(np.int64).tobytes())


@lru_cache(2)
def _content_of(catalogue: Catalogue, items: bytes) -> Content | None:
    terms = item_terms(catalogue)
    return Content(terms, np.frombuffer(items, np.int64)) if terms.nnz else None
