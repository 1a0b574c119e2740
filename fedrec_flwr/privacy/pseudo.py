"""Pseudo-interactions: made-up rows among the real ones. They obscure; they guarantee nothing."""

from __future__ import annotations

import hmac
from dataclasses import replace

import numpy as np

from fedrec_flwr.data.histories import Histories, starts_of


def add_pseudo_rows(rows: Histories, real: Histories, ratio: float, secret: bytes) -> Histories:
    """Give each user `ratio` made-up rows for each of their `real` ones, mixed into `rows`.

    The items follow from the client's secret and the user's id. They are the same in every round,
    so intersecting rounds reveals nothing, and the server cannot derive them. A made-up row
    repeats the rating and the time of one of the user's `rows`.
    """
    items, sources = [], []
    for user, key in enumerate(rows.keys):
        own = slice(*rows.starts[user : user + 2])
        taken, size = real.item[slice(*real.starts[user : user + 2])], int(rows.sizes[user])
        generator = np.random.default_rng(list(hmac.digest(secret, key.tobytes(), "sha256")))
        wanted = min(round(ratio * len(taken)), rows.items - len(taken)) if size else 0
        made_up = _first_new(generator, rows.items, taken, wanted)
        order = np.argsort(np.append(np.arange(size), generator.random(wanted) * size - 0.5))
        items.append(np.append(rows.item[own], made_up)[order])
        places = np.arange(own.start, own.stop)
        sources.append(np.append(places, generator.choice(places, wanted))[order])
    mixed = rows.with_rows(np.concatenate(sources), starts_of(np.array([*map(len, items)])))
    return replace(mixed, item=np.concatenate(items).astype(np.int32))


def _first_new(
    generator: np.random.Generator, items: int, taken: np.ndarray, count: int
) -> np.ndarray:
    """The first items of an endless stream, so that a longer history only adds to them."""
    stream, new = taken, taken[:0]
    while len(new) < count:
        stream = np.append(stream, (generator.random(len(stream) + count) * items).astype(int))
        first = np.sort(np.unique(stream, return_index=True)[1])
        new = stream[first[len(taken) :]]
    return new[:count]
