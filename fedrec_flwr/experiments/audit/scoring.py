"""What counts as rebuilt: the truth that the attacks are held against."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.experiments.audit.bounds import auc

History = frozenset[int]
RARE = 3  # fewer users than this, whatever the run's floor
_OTHER_PAIRS = 9  # for each planted one
_FEWEST_PAIRS = 20  # planted ones, for a rate to mean anything


def item_sets(users: Histories) -> list[History]:
    """Each user's liked items."""
    liked = users.liked
    items = liked.item.tolist()
    return [frozenset(items[start:end]) for start, end in pairwise(liked.starts.tolist())]


class TrueHistories:
    """Those of two or more items that fewer than three users share."""

    def __init__(self, whole: Histories, fit: Histories, opened: np.ndarray, hidden: np.ndarray):
        """`hidden` marks the real users whom the observer does not know."""
        everyone, items = item_sets(whole), frozenset(opened.tolist())
        self._whole = _rare(everyone, hidden)
        self._parts = [
            _rare([history & items for history in histories], hidden)
            for histories in (everyone, item_sets(fit))
        ]
        self._lengths = Counter(map(len, everyone))

    def judge(self, guesses: Iterable[Iterable[int]], most: int) -> dict[str, float]:
        """Only `most` guesses count: the first, among those of a length that some history has."""
        distinct = [guess for guess in dict.fromkeys(map(frozenset, guesses)) if len(guess) > 1]
        kept = set(sorted(distinct, key=lambda guess: not self._lengths[len(guess)])[:most])
        rebuilt = {user for user, history in self._whole.items() if history in kept}
        in_part = {
            user for part in self._parts for user, history in part.items() if history in kept
        }
        count = max(len(self._whole), 1)
        return {
            "targets": len(self._whole),
            "guesses": len(kept),
            "right": len(rebuilt),
            "share": len(rebuilt) / count,
            "share-on-opened": len((in_part | rebuilt) & self._whole.keys()) / count,
        }


def _rare(histories: list[History], hidden: np.ndarray) -> dict[int, History]:
    sharing = Counter(histories)
    return {
        user: history
        for user, history in enumerate(histories)
        if hidden[user] and len(history) > 1 and sharing[history] < RARE
    }


@dataclass(frozen=True)
class Candidates:
    """Rare pairs of one planted user, among pairs of two. Both kinds have the same items."""

    pairs: np.ndarray  # 2 x candidates, the lower item first
    true: np.ndarray

    @classmethod
    def of(cls, everyone: Histories, planted: np.ndarray, hidden: np.ndarray) -> Candidates:
        """`everyone` ends with the `planted` histories; the `hidden` users' are in question."""
        generator, first = np.random.default_rng(0), len(everyone) - len(planted)
        planted = planted[hidden[first:]]
        own = planted[:, np.triu_indices(planted.shape[1], 1)].swapaxes(0, 1).reshape(2, -1)
        mixed = generator.choice(planted.ravel(), (2, _OTHER_PAIRS * own.shape[1]))
        pairs = np.hstack([own, np.sort(mixed, axis=0)])
        true = np.arange(pairs.shape[1]) < own.shape[1]
        if not len(true):
            return cls(pairs, true)
        items, places = np.unique(pairs, return_inverse=True)
        low, high = places.reshape(2, -1)
        holders = everyone.liked.matrix().T.tocsr()[items]
        real, made_up = ((h @ h.T)[low, high] for h in (holders[:, :first], holders[:, first:]))
        # The real users' part is judged alike for both kinds, or it would tell them apart.
        kept = np.flatnonzero((low != high) & (real + 1 < RARE) & (made_up == true))
        kept = generator.permutation(kept)  # ties fall at random
        return cls(pairs[:, kept], true[kept])

    def judge(self, scores: np.ndarray) -> dict[str, float] | None:
        """The attack names half as many pairs as were planted among those that it can score."""
        judged = ~np.isnan(scores)
        scores, true = scores[judged], self.true[judged]
        if min(targets := int(true.sum()), (~true).sum()) < _FEWEST_PAIRS:
            return None
        named = true[np.argsort(-scores, kind="stable")[: targets // 2]]
        return {
            "targets": targets,
            "guesses": len(named),
            "right": int(named.sum()),
            "share": named.sum() / targets,
            "lift": named.mean() / true.mean(),
            "auc": auc(scores, true),
        }
