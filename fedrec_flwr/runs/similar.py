"""Items that are alike, under any model: in who chooses them, and in their attributes and words."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from fedrec_flwr.data.public import Public
from fedrec_flwr.models.base import Scorer
from fedrec_flwr.models.graph.content_likeness import item_terms
from fedrec_flwr.runs.newcomers import newcomers

_CONTENT = 0.5  # beside a likeness in users of at most 1
_PROBES = 256


class Similarity:
    """It uses the shared model alone, and so nothing below the floor."""

    def __init__(self, scorer: Scorer, public: Public) -> None:
        self._scorer, self._public = scorer, public
        terms = item_terms(public.catalogue)
        lengths = np.sqrt(terms.power(2).sum(axis=1)).clip(min=1e-9)
        self._terms = sparse.csr_array(sparse.diags_array(1 / lengths) @ terms)
        self._holders = sparse.csr_array(self._terms.T)

    def __call__(self, items: np.ndarray) -> np.ndarray:
        """These items x catalogue. Minus infinity is the item itself, or nothing in common."""
        likeness = self._scorer.likeness(items)
        if likeness is None:
            likeness = self._lift(items)
        likeness += _CONTENT * (self._terms[items] @ self._holders).toarray()
        likeness[~(likeness > 0)] = likeness[np.arange(len(items)), items] = -np.inf
        return likeness

    def _lift(self, items: np.ndarray) -> np.ndarray:
        """How much higher an item scores for who liked only this one than for who liked another."""
        mean, spread = self._usual
        lift = (self._standard_scores(items) - mean) / spread
        lift[np.arange(len(items)), items] = 0
        return lift / lift.max(axis=1, keepdims=True).clip(min=1)

    @cached_property
    def _usual(self) -> tuple[np.ndarray, np.ndarray]:
        size = len(self._public.catalogue)
        probes = np.random.default_rng(0).permutation(size)[:_PROBES]
        scores = self._standard_scores(probes).astype(np.float64)
        # An item that hardly moves must not have its rounding errors blown up.
        spread = scores.std(axis=0)
        return scores.mean(axis=0).astype("f"), (spread + spread.mean() + 1e-3).astype("f")

    def _standard_scores(self, items: np.ndarray) -> np.ndarray:
        users = newcomers(self._public, list(items[:, None]))
        scores = np.nan_to_num(self._scorer.scores(users, {}), posinf=0, neginf=0)
        scores = scores - scores.mean(axis=1, keepdims=True)
        return (scores / (scores.std(axis=1, keepdims=True) + 1e-20)).astype(np.float32)
