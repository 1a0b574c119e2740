"""Several sites' data side by side in one process, and each site's own again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fedrec_flwr.data.dataset import Dataset, PooledSite
from fedrec_flwr.data.hashing import salted
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.interactions import NO_ORDER, Interactions
from fedrec_flwr.data.report import Report

SEPARATOR = "/"  # between a site's name and its user's id; no folder's name holds one
# What a row means where its site lacks the column.
_NEUTRAL = {
    "rating": np.float32("nan"),
    "strength": np.float32(1),
    "owned": np.True_,
    "count": np.float32(1),
    "order": NO_ORDER,
    "time": np.float64(0),
}


def pool(name: str, sites: Mapping[str, Dataset]) -> Dataset:
    """One site's users after the other's, with ids such as `north/17`."""
    parts = list(sites.values())
    firsts = np.cumsum([0, *(len(part.user_ids) for part in parts[:-1])]).tolist()
    tests = [(part.test, first) for part, first in zip(parts, firsts, strict=True) if part.test]
    return Dataset(
        name,
        parts[0].public,
        np.concatenate([site + SEPARATOR + part.user_ids for site, part in sites.items()]),
        pd.concat([part.user_table for part in parts], ignore_index=True).fillna(""),
        np.vstack([part.user_features for part in parts]),
        _joined([(part.interactions, first) for part, first in zip(parts, firsts, strict=True)]),
        Report(),
        next((part.min_rating for part in parts if part.min_rating is not None), None),
        sites=tuple(PooledSite.of(site, part) for site, part in sites.items()),
        test=_joined(tests) if tests else None,
    )


def _joined(parts: Sequence[tuple[Interactions, int]]) -> Interactions:
    """Each comes with the number of its first user."""
    rows = _with_same_columns([replace(own, user=own.user + first) for own, first in parts])
    columns: dict[str, Any] = {
        column: np.concatenate([vars(own)[column] for own in rows])
        for column in vars(rows[0])
        if all(vars(own)[column] is not None for own in rows)
    }
    return Interactions(**columns)


def _with_same_columns(parts: Sequence[Any]) -> list[Any]:
    present = [n for n in _NEUTRAL if any(getattr(part, n, None) is not None for part in parts)]

    def filled(part: Any) -> Any:
        lacking = (name for name in present if getattr(part, name) is None)
        return replace(part, **{name: np.full(len(part.item), _NEUTRAL[name]) for name in lacking})

    return [filled(part) for part in parts]


def site_of_user(pooled: Dataset) -> np.ndarray:
    """Each user's place in `sites`."""
    place = {site.name: number for number, site in enumerate(pooled.sites)}
    return np.array([place[user.partition(SEPARATOR)[0]] for user in pooled.user_ids], np.int64)


def sites_of(pooled: Dataset) -> list[Dataset]:
    """Undo `pool`, also after users or rows were left out."""
    ends = site_of_user(pooled).searchsorted(np.arange(len(pooled.sites) + 1)).astype(np.int32)
    parts = []
    for site, (first, end) in zip(pooled.sites, pairwise(ends), strict=True):
        users, test = slice(first, end), pooled.test if site.test_columns else None
        ids = [user.partition(SEPARATOR)[2] for user in pooled.user_ids[users]]
        parts.append(
            Dataset(
                site.name,
                pooled.public,
                np.array(ids, object),
                pooled.user_table.iloc[users].reset_index(drop=True),
                pooled.user_features[users],
                _of_site(pooled.interactions, users, site.columns),
                site.report,
                site.min_rating,
                site.assortment,
                test=None if test is None else _of_site(test, users, site.test_columns),
                guests=site.guests,
            )
        )
    return parts


def _of_site(rows: Interactions, users: slice, columns: frozenset[str]) -> Interactions:
    rows = rows.take(slice(*rows.user.searchsorted(np.array([users.start, users.stop]))))
    lacking: dict[str, Any] = dict.fromkeys(vars(rows).keys() - columns)
    return replace(rows, user=rows.user - users.start, **lacking)


def side_by_side(sites: Sequence[Histories]) -> Histories:
    """All sites' users, told apart. Each keeps what its site sells, and what is a like there."""
    lowest = next((own.min_rating for own in sites if own.min_rating is not None), None)
    sold = None
    if any(own.sold is not None for own in sites):
        sold = np.vstack([np.ones(s.items, bool) if s.sold is None else s.sold for s in sites])

    def joined(parts: Sequence[Histories]) -> Histories:
        common = [
            replace(
                own,
                keys=salted(own.keys, number, "site"),
                rating=_on_common_scale(own, lowest),
                min_rating=lowest,
                sold=sold,
                site=None if sold is None else np.full(len(own), number),
                events=None,
            )
            for number, own in enumerate(parts)
        ]
        return Histories.joined(_with_same_columns(common))

    if all(own.events is None for own in sites):
        return joined(sites)
    return replace(joined(sites), events=joined([own.events or own for own in sites]))


def _on_common_scale(users: Histories, lowest: float | None) -> np.ndarray | None:
    """Shifted so that `lowest` parts the likes from the dislikes."""
    if users.rating is None or lowest is None or users.min_rating == lowest:
        return users.rating
    if users.min_rating is None:
        return np.maximum(users.rating, np.float32(lowest))
    return users.rating - np.float32(users.min_rating) + np.float32(lowest)
