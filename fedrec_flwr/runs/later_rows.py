"""Rows that came after a run's data, set beside its users' histories."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.description import rows_set_aside
from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.data.interactions import Interactions
from fedrec_flwr.data.reading.folders import find_sources
from fedrec_flwr.data.reading.loading import Input, load_dataset
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.runs.list_maker import NEW_USER, ListMaker

_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class LaterRows:
    """The users who have one. An item that the run lacks has a number past its catalogue."""

    numbers: np.ndarray  # among the known users, or `NEW_USER`
    rows: HeldOut
    set_aside: Counter[str]  # rows by reason
    counts: Counter[str]  # of the rows in use: `all`, `disliked`, `new-items`, `early`, ...

    @classmethod
    def read(cls, list_maker: ListMaker, later: Input, reading: Mapping[str, Any]) -> LaterRows:
        """`list_maker` has one party's users. The options in `reading` win over the run's."""
        dataset, known = _read(list_maker, later, reading), list_maker.known
        trained_until = list_maker.location.found.latest_time
        numbers = np.array([known.number_of(user, NEW_USER) for user in dataset.user_ids], int)
        history = known.rows.of_users(numbers.clip(min=0))
        history = history.keep((numbers != NEW_USER)[history.user])
        rows, items = dataset.interactions, len(dataset.public.catalogue)
        set_aside = Counter(rows_set_aside(dataset)["reasons"])
        tests: dict[str, Callable[[Interactions, Histories], np.ndarray]] = {
            "not later than their user's history": partial(_not_later, end=known.latest_time),
            "that the run was trained on": partial(_in_history, until=trained_until),
            "with an item that the user has had, which no list may hold": _barred,
        }
        for reason, find in tests.items():
            unusable = find(rows, replace(history, items=items))
            set_aside[reason], rows = int(unusable.sum()), rows.take(~unusable)
        pairs = rows.merged()
        hidden = Histories(
            history.keys,
            dataset.user_features,
            starts_of(np.bincount(pairs.user, minlength=len(numbers))),
            pairs.item,
            pairs.rating,
            items,
            known.rows.min_rating,
            strength=pairs.strength,
        )
        disliked = np.isin(_pairs(rows, items), hidden.pairs[hidden.disliked])
        counts = {"all": len(rows), "disliked": disliked.sum()}
        counts["new-items"] = (~disliked & (rows.item >= history.items)).sum()
        if rows.dated and (latest := max(known.latest_time, trained_until or 0)):
            counts["early"] = (np.asarray(rows.time) < latest).sum()
        else:
            earlier = replace(history, items=items).pairs
            counts["undated"] = np.isin(_pairs(rows, items), earlier).sum()
        counted = Counter({name: int(count) for name, count in counts.items()})
        return cls(numbers, HeldOut(history, hidden), +set_aside, counted)


def _read(list_maker: ListMaker, later: Input, reading: Mapping[str, Any]) -> Dataset:
    """As the run read its own rows, and once more if that leaves out unknown items."""
    location = list_maker.location
    options: ReadOptions = location.config.changed(items_file=None, users_file=None, **reading)
    if location.home:
        options = find_sources(location.home).options.under(options)
    read = partial(
        load_dataset, later, options, own_items=list_maker.own_items, found=location.found
    )
    dataset = read(public=list_maker.public)
    for warning in dataset.report.warnings:
        logging.getLogger("fedrec").warning("%s", warning)
    if not (unknown := dataset.report.outside):
        return dataset
    wider = list_maker.with_items(pd.DataFrame({"item": unknown})).public
    return read(public=wider)


def _pairs(rows: Interactions, items: int) -> np.ndarray:
    return rows.user.astype(np.int64) * items + rows.item


def _not_later(rows: Interactions, history: Histories, end: float) -> np.ndarray:
    """Older than the user's latest row up to the data's `end`, or one of theirs once more."""
    if history.time is None or rows.time is None or not rows.dated:
        return np.zeros(len(rows), bool)
    latest = np.full(len(history), -np.inf)
    np.maximum.at(latest, history.user, np.where(history.time <= end, history.time, -np.inf))
    last = history.time >= latest[history.user]
    known = pd.MultiIndex.from_arrays([history.pairs[last], history.time[last]])
    again = pd.MultiIndex.from_arrays([_pairs(rows, history.items), rows.time]).isin(known)
    return np.asarray((rows.time < latest[rows.user]) | again)


def _in_history(rows: Interactions, history: Histories, until: float | None) -> np.ndarray:
    """The run's own rows once more, where its users' histories have no dates to show that."""
    if rows.dated and history.time is not None:
        return np.zeros(len(rows), bool)
    pairs = _pairs(rows, history.items)
    had = np.isin(pairs, history.pairs)
    if rows.dated and until:
        return np.asarray(had & (np.asarray(rows.time) <= until))
    whole_export = had.any() and np.isin(history.pairs, pairs).mean() >= _NEARLY_ALL
    if not whole_export and not had.all():
        return np.zeros(len(rows), bool)
    # Each pair's first rows are the old ones.
    counts = pd.Series(1 if history.count is None else history.count.clip(min=1), history.pairs)
    earlier = counts.reindex(pairs, fill_value=0).to_numpy()
    return np.asarray(np.arange(len(rows)) - pairs.searchsorted(pairs) < earlier)


def _barred(rows: Interactions, history: Histories) -> np.ndarray:
    return np.isin(_pairs(rows, history.items), history.barred.pairs)
