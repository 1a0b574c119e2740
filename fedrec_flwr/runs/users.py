"""The users whom a loaded run can serve: their rows, and what their clients kept for them."""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from fedrec_flwr.config import RunConfig
from fedrec_flwr.config.database_url import is_url
from fedrec_flwr.data.calendar import latest_time
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.description import describe_set_aside, rows_set_aside
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.partitioned import (
    PartitionedData,
    deal_users,
    histories_of,
    read_data,
    stamp_of,
)
from fedrec_flwr.data.partitions import partition_column
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.reading.catalogue import extend_catalogue
from fedrec_flwr.data.reading.codes import OwnItems
from fedrec_flwr.data.reading.loading import NAMES, load_dataset
from fedrec_flwr.data.spellings import Spellings
from fedrec_flwr.data.text import listed, printable, quoted
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.location import Location, simulates_sites
from fedrec_flwr.storage import Arrays, read_tree, write_tree
from fedrec_flwr.summary import Summary

IN_MEMORY = "DataFrame"  # the name of data that had no path
MANY_IDS, MANY_ROWS = 200_000, 3_000_000
_COPY = "users.safetensors"
_ROWS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class KnownUsers:
    """`private[client[u]]` is what user `u`'s client kept; the first is for users of no client."""

    ids: np.ndarray  # sorted as text
    rows: Histories
    client: np.ndarray
    private: list[Arrays]
    as_trained: bool = False  # whether the rows are known to be just those that the run had

    @cached_property
    def latest_time(self) -> float:
        """Of any row but those past the end of the data; 0 without dates."""
        return latest_time(self.rows)

    def number_of(self, user: str, otherwise: int) -> int:
        """The place of a user who may be unknown."""
        place = self._spellings.find(user, self._place_of)
        return otherwise if place < 0 else place

    def _place_of(self, user: str) -> int:
        place = int(self.ids.searchsorted(np.array([user], object)).item())
        return place if place < len(self.ids) and self.ids[place] == user else -1

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.ids)

    def find(self, ids: list[str]) -> np.ndarray:
        """The places of known users."""
        place_of = {user: self.number_of(user, -1) for user in dict.fromkeys(ids)}
        if unknown := [quoted(user) for user, place in place_of.items() if place < 0]:
            raise FedrecError(
                f"Unknown user {listed(unknown, 5)}. Ids are compared as text, and look like "
                f"{listed(self.ids[:3])}. Describe a new user with --liked or --attribute."
            )
        return np.array([place_of[user] for user in ids], int)


def read_known_users(
    folder: RunFolder,
    location: Location,
    public: Public,
    own_items: OwnItems | None,
    trained: Public,
) -> KnownUsers:
    """`public` is `trained` with the items that were added since."""
    summary, config = location.summary, location.config
    if not location.has_private and summary["held-by"] != "server":
        _go_on_without_private(folder, summary, location.data is not None)
    stored = _stored_state(folder, location)
    dealt: np.ndarray | None
    same = location.data is None and not location.as_site
    if copied := _read_copy(folder, location):
        ids, rows, dealt = copied
    else:
        dataset = read_rows(location, public, trained, own_items)
        ids, rows = dataset.user_ids, _histories(dataset, config)
        dealt = None if stored or location.as_site else _client_of_user(dataset, config)
        if not same and not location.as_site and rows.time is not None:
            same = replace(dataset, public=trained).matches(summary["fingerprint"])
    rows = replace(rows, items=len(public.catalogue))
    if not stored:
        client = np.ones(len(rows), int) if dealt is None else dealt + 1
        return KnownUsers(ids, rows, client, [{} for _ in range(client.max() + 1)], same)
    private = [{}, *stored]
    client, order = np.zeros(len(rows), int), np.argsort(rows.keys)
    for number, arrays in enumerate(private[1:], 1):
        places = order[np.searchsorted(rows.keys, arrays["owners"], sorter=order) % len(order)]
        client[places[rows.keys[places] == arrays["owners"]]] = number
    return KnownUsers(ids, rows, client, private, same)


def keep_copy(folder: RunFolder, run: str, data: PartitionedData) -> None:
    """Of the histories in large data, so that one user's list need not wait for its files."""
    dataset = data.dataset
    ids = max(len(dataset.user_ids), len(dataset.public.catalogue))
    large = ids >= MANY_IDS or len(dataset.interactions) >= MANY_ROWS
    if not large or not dataset.report.stamp:
        return
    rows = _histories(dataset, data.config)
    copy = {
        "run": run,
        "stamp": dataset.report.stamp,
        "ids": np.frombuffer("\0".join(dataset.user_ids).encode(), np.uint8),  # no id holds one
        "rows": {field.name: getattr(rows, field.name) for field in fields(rows) if field.init},
        "client": data.client_of_user.astype(np.int32),
    }
    with suppress(FedrecError):  # on a full disk, lists still come from the files
        write_tree(folder.private.path / _COPY, copy, private=True)


def _read_copy(
    folder: RunFolder, location: Location
) -> tuple[np.ndarray, Histories, np.ndarray] | None:
    """Ids, histories and clients, while the files are as the run found them."""
    if not location.has_private or location.data is not None:
        return None
    expected = [location.summary["run"], stamp_of(location.config)]
    with suppress(FedrecError):  # a damaged copy is not needed either
        copy = read_tree(folder.private.path / _COPY)
        if copy and [copy["run"], copy["stamp"]] == expected:
            ids = np.array(copy["ids"].tobytes().decode().split("\0"), object)
            return ids, Histories(**copy["rows"]), copy["client"]
    return None


def read_rows(
    location: Location, public: Public, trained: Public, own_items: OwnItems | None = None
) -> Dataset:
    """As the run read its own. Rows that are set aside are counted in the log."""
    summary, config, data = location.summary, location.config, location.data
    if isinstance(data, Dataset):
        return data
    if data is None and summary["held-by"] != "site":
        return _as_trained(summary, config, public, trained)
    # Format 1 read rows under a budget as it read any others.
    declared_only = config.budget is not None and not summary.get("holds-own-state")
    read = partial(
        load_dataset,
        public=public,
        declared_only=declared_only,
        own_items=own_items or location.own_items(public.catalogue),
        test=config.split == "test-file",  # its rows are nobody's history
        found=location.found,
    )
    if data is None:
        dataset = read(config.data, config)
    else:
        changes: dict[str, None] = {}
        # The run's users file may have moved along with the data.
        if not (config.users_file and os.path.exists(config.users_file)):
            changes["users_file"] = None
        if summary["held-by"] != "site":
            changes["items_file"] = None
        as_trained = summary["held-by"] == "simulation" and str(data) == config.data
        column = partition_column(config) if as_trained else None
        options = config.model_copy(update=changes)
        dataset = read(data, options, users=location.users, keep_column=column)
    for warning in dataset.report.warnings:
        logging.getLogger("fedrec").warning("%s", warning)
    if set_aside := describe_set_aside(rows_set_aside(dataset)):
        logging.getLogger("fedrec").warning("%s: %s", printable(dataset.name), set_aside)
    return dataset


def _stored_state(folder: RunFolder, location: Location) -> list[Arrays]:
    """Sites' user ids may collide, so a simulated site has only the state under its own name."""
    if not location.has_private:
        return []
    if not simulates_sites(location.summary):
        return folder.read_private(location.summary)
    return folder.private.read_final_state(location.summary["run"], location.site_name or "")


def _histories(dataset: Dataset, config: RunConfig) -> Histories:
    """Some users at a time: sorting their rows takes several times the memory of the result."""
    rows, users, parts = replace(dataset.interactions, order=None), len(dataset.user_ids), []
    dated, repeats = rows.dated, rows.repeats
    step = max(users * _ROWS_AT_ONCE // max(len(rows), 1), 1)
    for first in range(0, users, step):
        own = slice(first, min(first + step, users))
        some = rows.take(slice(*rows.user.searchsorted(np.array([first, own.stop], np.int32))))
        if some.dated != dated:
            return replace(histories_of(dataset, config), events=None, order=None)
        theirs = replace(
            dataset, user_ids=dataset.user_ids[own], user_features=dataset.user_features[own]
        )
        some = replace(some, user=some.user - first)
        part = histories_of(replace(theirs, interactions=some), config)
        parts.append(
            replace(part.merged() if repeats and part.count is None else part, events=None)
        )
    return Histories.joined(parts)


def _go_on_without_private(folder: RunFolder, summary: Summary, has_rows: bool) -> None:
    if not has_rows:
        raise FedrecError(
            f"{folder.lacks_private()} It says where the users' rows are. Put it there, or name "
            "the rows with --data (data= in Python)."
        )
    if summary.get("private-state"):
        logging.getLogger("fedrec").warning(
            "%s The lists lack what each client learned for its own users.", folder.lacks_private()
        )


def _client_of_user(dataset: Dataset, config: RunConfig) -> np.ndarray | None:
    """As the simulation dealt them; `None` for other data, which then counts as one site's."""
    column = partition_column(config)
    if column is None or column in dataset.user_table:
        with suppress(FedrecError):
            return deal_users(dataset, config)
    return None


def _as_trained(summary: Summary, config: RunConfig, public: Public, trained: Public) -> Dataset:
    advice = "Say where the users' rows are with --data (data= in Python)."
    if summary["held-by"] == "server":
        raise FedrecError(f"A deployment's server holds no user's rows. {advice}")
    if summary["data"] == IN_MEMORY:
        raise FedrecError(f"This run was trained on a DataFrame. {advice}")
    if not (config.data in NAMES or is_url(config.data) or os.path.exists(config.data)):
        raise FedrecError(f"The run's data has moved from {config.data}. {advice}")
    if simulates_sites(summary):
        raise FedrecError(f"{config.data} no longer has a site's subfolder. {advice}")
    dataset = read_data(config)
    if config.budget and summary.get("holds-own-state"):
        dataset = load_dataset(config.data, config, public=dataset.public)
    if dataset.public != trained:  # stock, prices and titles may change
        dataset = read_data(config, public=public)
    new_items = dataset.report.outside and not config.budget  # under one, training set them aside
    if new_items or not replace(dataset, public=trained).matches(summary["fingerprint"]):
        raise FedrecError(f"The data at {config.data} has changed since training. {advice}")
    return dataset


def with_items(public: Public, items: pd.DataFrame) -> Public:
    """The catalogue with the unknown ones of these items at its end."""
    return replace(public, catalogue=extend_catalogue(public.catalogue, items))
