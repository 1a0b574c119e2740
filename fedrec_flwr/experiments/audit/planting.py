"""Putting made-up users among the real ones, and leaving users out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.interactions import Interactions


def random_histories(
    odds: np.ndarray, users: int, length: int, generator: np.random.Generator
) -> np.ndarray:
    """Users x `length` distinct items, ascending, each drawn by its odds."""
    length, chances = min(length, int(np.count_nonzero(odds))), odds / odds.sum(dtype=float)
    draws = [generator.choice(len(odds), length, replace=False, p=chances) for _ in range(users)]
    return np.sort(draws)


def with_planted(
    dataset: Dataset, histories: np.ndarray, generator: np.random.Generator
) -> Dataset:
    """They come last, and like all their items. Each has a real user's attributes and date."""
    rows, real, (count, length) = dataset.interactions, len(dataset.user_ids), histories.shape
    copied = generator.integers(len(rows), size=count)
    columns = {"user": np.repeat(real + np.arange(count), length), "item": histories.ravel()}
    if rows.rating is not None:
        columns["rating"] = np.full(histories.size, np.nanmax(rows.rating))
    if rows.time is not None:
        columns["time"] = np.repeat(rows.time[copied], length)
    joined = {
        name: np.append(old, columns.get(name, np.ones(histories.size)).astype(old.dtype))
        for name, old in vars(rows).items()
        if old is not None
    }
    ids = [f"{dataset.user_ids[-1]} planted {number:06}" for number in range(count)]
    like = np.append(np.arange(real), rows.user[copied])
    return replace(
        dataset,
        user_ids=np.append(dataset.user_ids, np.array(ids, object)),
        user_table=dataset.user_table.iloc[like].reset_index(drop=True),
        user_features=dataset.user_features[like],
        interactions=Interactions(**joined),
    )


def only(dataset: Dataset, users: np.ndarray, *without_pairs: np.ndarray) -> Dataset:
    """Everyone else is left in the data, but empty: that is what `epsilon` protects."""
    rows, items = dataset.interactions, len(dataset.public.catalogue) + 1
    kept = users[rows.user]
    if without_pairs:
        user, item = without_pairs
        kept &= ~np.isin(rows.user.astype(np.int64) * items + rows.item, user * items + item)
    features = dataset.user_features * users[:, None]
    return replace(dataset, interactions=rows.take(kept), user_features=features)
