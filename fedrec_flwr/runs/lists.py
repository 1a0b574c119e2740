"""From scores to lists: what is ruled out, what counts as a repeat, and the best of the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.evaluation.ranking import top_k
from fedrec_flwr.models.parts.repeats import HAD_BONUS, repeat_features
from fedrec_flwr.runs.query import Query
from fedrec_flwr.runs.request import Repeats

_REPEAT_WEIGHTS = np.array([*HAD_BONUS.values()], np.float32)


class Lists(NamedTuple):
    """One line a list. A place that could not be filled scores minus infinity."""

    items: np.ndarray
    scores: np.ndarray
    repeat: np.ndarray  # whether the user has had the item
    because: np.ndarray  # lists x k x reasons; -1 where there are fewer

    @classmethod
    def empty(cls, count: int, query: Query) -> Lists:
        """To be filled."""
        shape = count, query.k
        because = np.full((*shape, query.reasons), -1, np.int32)
        return cls(np.zeros(shape, int), np.zeros(shape, "f"), np.zeros(shape, bool), because)

    def fill(self, lines: np.ndarray, part: Lists) -> None:
        """Put a part's lists at these lines."""
        for ours, theirs in zip(self, part, strict=True):
            ours[lines] = theirs


def repeat_bonus(liked: Histories, now: float | None) -> np.ndarray:
    """What each row adds to its own item, for a model that was trained without repeats."""
    bonus = _REPEAT_WEIGHTS @ np.array(repeat_features(liked, now), np.float32)
    return bonus if liked.owned is None else bonus * liked.owned


def lists_of_users(
    scores: np.ndarray, users: Histories, queries: Sequence[Query], repeats: Repeats
) -> Lists:
    """Without reasons, from scores in which the users' barred rows are ruled out."""
    had = None
    if repeats != Repeats.NEVER:
        liked, had = users.liked, np.zeros(scores.shape, bool)
        had[liked.user, liked.item] = True if liked.owned is None else liked.owned
        if repeats == Repeats.ONLY:
            np.copyto(scores, -np.inf, where=~had)
    if variants := queries[0].variants:
        own = replace(users, repeats=False).barred
        variants.rule_out_others(scores, own.user, own.item)
    lists = best_allowed(scores, queries)
    return lists if had is None else lists._replace(repeat=np.take_along_axis(had, lists.items, 1))


def best_allowed(scores: np.ndarray, queries: Sequence[Query]) -> Lists:
    """All queries share their `kind`."""
    for line, query in zip(scores, queries, strict=True):
        if query.allowed is not None:
            np.putmask(line, ~query.allowed, -np.inf)
    variants = queries[0].variants
    items, best = (variants.top_k if variants else top_k)(scores, queries[0].k)
    return Lists(items, best, np.zeros(items.shape, bool), np.zeros((*items.shape, 0), np.int32))
