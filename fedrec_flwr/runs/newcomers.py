"""Histories that a request describes: a new user's, or a known user's with a basket."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedrec_flwr.data.attributes.encoding import feature_names
from fedrec_flwr.data.hashing import keys_of
from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.data.public import Public


def newcomers(public: Public, liked: Sequence[np.ndarray], repeats: bool = False) -> Histories:
    """One user for each array of items, without attributes."""
    width = len(feature_names(public.schema.user_attributes))
    return Histories(
        np.repeat(keys_of([""]), len(liked)),  # no id is empty, so this finds no private state
        np.zeros((len(liked), width), np.float32),
        starts_of(np.array([len(items) for items in liked])),
        np.concatenate(liked).astype(np.int32),
        None,
        len(public.catalogue),
        repeats=repeats,
    )


def with_basket(user: Histories, basket: np.ndarray, now: float) -> Histories:
    """One user, whose latest rows are these items."""
    user = user.keep(~np.isin(user.item, basket))
    added = {"item": basket, "rating": np.nan, "time": now, "strength": 1, "owned": 1, "count": 1}
    columns: dict = {
        name: np.append(column, np.full(len(basket), value, column.dtype))
        for name, value in added.items()
        if (column := getattr(user, name)) is not None
    }
    return replace(user, starts=starts_of(np.array([len(columns["item"])])), **columns)
