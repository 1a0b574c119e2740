"""Training examples: part of a user's history is shown, and the model must find the rest."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.splits import HeldOut

CUTS_AN_EPOCH = 1.5  # of an ordered history, since a cut hides fewer rows than a random part
_HIDDEN = 0.3  # of a history without an order
_NEXT_ROWS = 4  # one alone would be too little to learn from
_NEWCOMERS = 0.04  # of the examples show almost nothing, or cold start would never be trained


def user_batches(
    users: Histories, passes: float, size: int, generator: np.random.Generator
) -> Iterator[Histories]:
    """Users with more rows come up more often: they hold more examples."""
    odds = users.sizes**0.5
    if odds.any():
        draws = max(int(passes * np.count_nonzero(odds)), 1)
        # Evenly spaced draws, so that nobody is left out by chance.
        marks = (np.arange(draws) + generator.random()) * (odds.sum() / draws)
        drawn = np.searchsorted(np.cumsum(odds), marks, "right").clip(max=len(odds) - 1)
        for batch in np.array_split(generator.permutation(drawn), -(-draws // size)):
            yield users.of_users(batch)


def hide(
    users: Histories, ordered: bool, generator: np.random.Generator, next_only: bool = False
) -> HeldOut:
    """What follows a random cut in time, or only the rows right after it, or a random part."""
    newcomer = generator.random(len(users)) < _NEWCOMERS
    few = generator.integers(0, 4, len(users))
    if ordered:
        cut = np.where(newcomer, few, generator.uniform(0.15, 1, len(users)) * users.sizes)
        cut = np.minimum(cut.astype(int), users.sizes - 1)
        end = np.where(
            newcomer, users.sizes, cut + (_NEXT_ROWS if next_only else np.maximum(cut // 4, 4))
        )
        place = np.arange(len(users.item)) - users.starts[users.user]
        shown = place < cut[users.user]
        return HeldOut(users.keep(shown), users.keep(~shown & (place < end[users.user])))
    rate = np.where(newcomer, few / (users.sizes + 1), 1 - _HIDDEN)
    shown = generator.random(len(users.item)) < rate[users.user]
    return HeldOut(users.keep(shown), users.keep(~shown))
