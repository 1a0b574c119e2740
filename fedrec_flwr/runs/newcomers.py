"""Histories that a request describes: a new user's, or a known user's with a basket."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedrec_flwr.data.attributes.encoding import feature_names
from fedrec_flwr.data.hashing import keys_of
from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.data.public import Public


def newcomers(public: Public, liked: Sequence[np.ndarray]) -> Histories:
    """One user for each array of items, without attributes."""
    width = len(feature_names(public.schema.user_attributes))
    return Histories(
        np.repeat(keys_of([""]), len(liked)),  # no id is empty, so this finds no private state
        np.zeros((len(liked), width), np.float32),
        starts_of(np.array([len(items) for items in liked])),
        np.concatenate(liked).astype(np.int32),
        None,
        len(public.catalogue),
    )


def with_baskets(users: Histories, baskets: Sequence[np.ndarray], now: float) -> Histories:
    """These users, whose latest rows are each one's basket."""
    items = np.concatenate(baskets)
    owners = np.repeat(np.arange(len(users)), [len(basket) for basket in baskets])
    again = np.zeros((len(users), users.items), bool)
    again[owners, items] = True
    if (moved := again[users.user, users.item]).any():
        users = users.keep(~moved)
    added: dict = dict.fromkeys(("strength", "owned", "count"), 1)
    added |= {"item": items, "rating": np.nan, "time": now}
    columns: dict = {
        name: np.insert(column, users.starts[owners + 1], value)
        for name, value in added.items()
        if (column := getattr(users, name)) is not None
    }
    starts = users.starts + starts_of(np.bincount(owners, minlength=len(users)))
    return replace(users, starts=starts, events=None, order=None, **columns)
