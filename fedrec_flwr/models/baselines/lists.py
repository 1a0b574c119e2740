"""The simple lists that every result is set beside: popularity, trending and own repeats."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Census, Scorer
from fedrec_flwr.models.trends import trending
from fedrec_flwr.privacy.coarse import coarse
from fedrec_flwr.storage import Arrays

_EXACT_PLACES = 200
_LARGEST_TIE_BREAK = 1e-4


def tie_breaks(items: int) -> np.ndarray:
    """A little that settles ties once, rather than for each user."""
    return np.random.default_rng(0).random(items, np.float32) / 10_000


class ListScorer(Scorer):
    """One list for everyone."""

    def __init__(self, counts: np.ndarray, items: int) -> None:
        self._scores = tie_breaks(items)
        self._scores[: len(counts)] += counts
        self._highest = self._scores.max()

    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        return np.tile(self._scores, (len(users), 1))

    @property
    def leading_items(self) -> np.ndarray:
        return np.flatnonzero(self._scores >= _LARGEST_TIE_BREAK)

    def among(self, items: np.ndarray) -> Callable[[Histories, Arrays], np.ndarray]:
        narrowed = copy(self)
        narrowed._scores = self._scores[items]
        return lambda users, private: narrowed.scores(users.on(items), private)


class RepeatsScorer(ListScorer):
    """What the user has had, the most often first and then the latest; after that, the list."""

    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        scores, had = super().scores(users, private), users.liked
        scores /= self._highest
        count = 1 if had.count is None else had.count
        scores[had.user, had.item] = 1 + count + 1 / (2 + had.age)
        return scores


def shared_list(counts: np.ndarray) -> np.ndarray:
    """Coarse counts, which keep the exact order of the leading items."""
    scores, leading = coarse(counts), np.argsort(-counts, kind="stable")[:_EXACT_PLACES]
    places = np.searchsorted(counts[leading][::-1], counts[leading])
    scores[leading] *= 1 + places.astype(np.float32) / (20 * _EXACT_PLACES)
    return scores


def baseline_lists(census: Census) -> Arrays:
    """The scores of the lists that are the same for everyone, by name."""
    lists = {"popularity": shared_list(census.whole_counts)}
    if census.whole_trend is not None:
        rates = trending(census.whole_trend, census.whole_counts, census.pace)
        lists["trending"] = shared_list(rates)
    return lists


def baseline_scorers(lists: Arrays, items: int, repeats: bool) -> dict[str, Scorer]:
    """By name, from `baseline_lists`."""
    scorers: dict[str, Scorer] = {name: ListScorer(lists[name], items) for name in sorted(lists)}
    if lists and repeats:
        scorers["repeats"] = RepeatsScorer(lists.get("trending", lists["popularity"]), items)
    return scorers
