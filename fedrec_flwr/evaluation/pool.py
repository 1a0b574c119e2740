"""Where most of a huge catalogue never sells, a test ranks only the items that have rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.evaluation.totals import ScoreSeveral, ranking_totals
from fedrec_flwr.privacy.floor.tags import tag_space
from fedrec_flwr.storage import Arrays

_FEWEST_UNSOLD = 100_000
_SPARE_PLACES = 2**16


def shared_pool(leading: Sequence[np.ndarray | None], items: int) -> np.ndarray | None:
    """The items that lead in any of several rankings; `None` if too few would be left out."""
    if items < _FEWEST_UNSOLD:
        return None
    pool = np.zeros(items, bool)
    for some in leading:
        pool[slice(None) if some is None else some] = True
    return np.flatnonzero(pool) if (~pool).sum() >= max(_FEWEST_UNSOLD, items / 2) else None


def listed_places(shared: np.ndarray) -> int:
    """For coverage: one for each shared item, and some that all other items share."""
    return len(shared) + _SPARE_PLACES


def pool_totals(
    shared: np.ndarray,
    score_among: Callable[[np.ndarray], ScoreSeveral],
    rankings: int,
    rows: HeldOut,
) -> list[Arrays]:
    """`ranking_totals` among the shared items and those of one client's rows."""
    known, hidden = rows.known, rows.hidden
    items = np.unique(np.concatenate([shared, known.item, hidden.item], dtype=np.int32))
    score = score_among(items)

    def narrowed(users: Histories) -> Iterable[np.ndarray]:
        return score(replace(users, item=items[users.item], items=known.items, sold=known.sold))

    return [
        totals | {"listed": _listed(shared, items[np.flatnonzero(totals["listed"])])}
        for totals in ranking_totals(narrowed, rankings, HeldOut(known.on(items), hidden.on(items)))
    ]


def _listed(shared: np.ndarray, shown: np.ndarray) -> np.ndarray:
    listed = np.zeros(tag_space(listed_places(shared)))
    spare = len(shared) + shown % _SPARE_PLACES
    listed[np.where(np.isin(shown, shared), np.searchsorted(shared, shown), spare)] = 1
    return listed
