"""One data set dealt to simulated clients. A process reads it once for all of them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.calendar import Days
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.description import describe, describe_likes
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.interactions import Interactions
from fedrec_flwr.data.partitions import assign_clients, deals_by_id, partition_column
from fedrec_flwr.data.pooling import side_by_side, site_of_user, sites_of
from fedrec_flwr.data.reading.loading import NAMES, load_dataset
from fedrec_flwr.data.reading.stamps import data_stamp
from fedrec_flwr.data.site_catalogue import read_all_sites
from fedrec_flwr.data.splits import (
    HeldOut,
    Times,
    decide_split,
    is_decided,
    needs_days,
    on_sale,
    split_test,
    wants_test_file,
)
from fedrec_flwr.data.text import listed
from fedrec_flwr.errors import FedrecError


@dataclass(frozen=True, eq=False)
class PartitionedData:
    """Everyone's data, split and partitioned."""

    dataset: Dataset
    config: RunConfig  # with the split and the number of clients decided
    rows: HeldOut
    client_of_user: np.ndarray
    kept: dict[Any, Any] = field(default_factory=dict)  # what clients derived from their rows

    @classmethod
    def of(cls, dataset: Dataset, config: RunConfig) -> PartitionedData:
        """`config` has its model's defaults."""
        config = decided(config, dataset)
        rows = split_dataset(dataset, config)
        if config.split == "calendar" and not len(rows.known.item):
            raise FedrecError(f"split-date={config.split_date}: no row is earlier than that.")
        if config.split == "test-file" and dataset.test is None:
            raise FedrecError(
                "split=test-file needs a test-file, or a folder with a train and a test file."
            )
        if config.partition == "sites":
            config = config.changed(clients=len(dataset.sites))
            return cls(dataset, config, rows, site_of_user(dataset))
        client_of_user = assign_clients(dataset, lambda: rows.known, config)
        if not deals_by_id(config):  # which may leave a client without users
            config = config.changed(clients=int(client_of_user.max()) + 1)
        return cls(dataset, config, rows, client_of_user)

    @property
    def clients(self) -> int:
        """How many clients there are."""
        return self.config.clients

    @cached_property
    def names(self) -> list[str]:
        """A site's folder, a value of the partition's column, or else `client 3`."""
        if self.config.partition == "sites":
            return [site.name for site in self.dataset.sites]
        if column := partition_column(self.config):
            return np.unique(self.dataset.user_table[column].to_numpy(object)).tolist()
        return [f"client {client}" for client in range(self.clients)]

    @cached_property
    def _sites(self) -> list[Dataset]:
        return sites_of(self.dataset)

    def describe(self) -> str:
        """For people: how the data was read, and what is a like."""
        parts = self._sites if self.dataset.sites else [self.dataset]
        lines = [
            f"{describe(part, short=True)}\n{describe_likes(part, lowest_liked(part, self.config))}"
            for part in parts
        ]
        untimed = [site.name for site in self.dataset.sites if "time" not in site.columns]
        if 0 < len(untimed) < len(parts):
            lines.append(f"The rows of {listed(untimed, 5)} have no times, and count as old.")
        return "\n".join(lines)

    def dataset_of(self, client: int) -> Dataset:
        """One client's own data. Its split does not depend on anyone else."""
        if self.config.partition == "sites":
            return self._sites[client]
        dataset, users = self.dataset, np.flatnonzero(self.client_of_user == client)

        def own(rows: Interactions) -> Interactions:
            rows = rows.take(self.client_of_user[rows.user] == client)
            return replace(rows, user=np.searchsorted(users, rows.user).astype(np.int32))

        return replace(
            dataset,
            user_ids=dataset.user_ids[users],
            user_table=dataset.user_table.iloc[users].reset_index(drop=True),
            user_features=dataset.user_features[users],
            interactions=own(dataset.interactions),
            test=dataset.test and own(dataset.test),
            guests=None if client else dataset.guests,
        )

    def rows_of(self, client: int) -> HeldOut:
        """One client's training and test rows."""
        if self.config.partition == "sites":
            return split_dataset(self._sites[client], self.config)
        users = np.flatnonzero(self.client_of_user == client)
        return HeldOut(self.rows.known.of_users(users), self.rows.hidden.of_users(users))

    def all_rows_of(self, client: int) -> Histories:
        """One client's rows, before any split."""
        if self.config.partition == "sites":
            return histories_of(self._sites[client], self.config)
        return self._everyone.of_users(np.flatnonzero(self.client_of_user == client))

    @cached_property
    def _everyone(self) -> Histories:
        uncut = self.config.split == "none"
        return self.rows.known if uncut else histories_of(self.dataset, self.config)

    @cached_property
    def row_counts(self) -> list[int]:
        """Of each client, with repeats."""
        clients = self.client_of_user[self.dataset.interactions.user]
        return np.bincount(clients, minlength=self.clients).tolist()  # type: ignore[no-any-return]


def times_of(dataset: Dataset) -> Times:
    """What the data's times tell; of several sites, the most that any of theirs do."""
    if dataset.sites:
        return max(map(times_of, sites_of(dataset)), key=("none", "order", "dates").index)
    rows = dataset.interactions
    return "dates" if rows.dated else "none" if rows.time is None else "order"


def lowest_liked(dataset: Dataset, config: RunConfig) -> float | None:
    """The `min-rating` in force; `None` if every rating is a like."""
    given = config.min_rating
    return dataset.min_rating if given is None else None if given == "none" else given


def histories_of(dataset: Dataset, config: RunConfig) -> Histories:
    """Every row of every user, under a decided configuration."""
    if dataset.sites:
        return side_by_side([histories_of(site, config) for site in sites_of(dataset)])
    lowest = lowest_liked(dataset, config)
    users = Histories.of(dataset, config.seed, bool(config.use_time), lowest, config.repeats)
    if dataset.assortment is None:
        return users
    sold: dict[str, Any] = {
        "sold": dataset.assortment.sold[None],
        "site": np.zeros(len(users), int),
    }
    return replace(users, events=users.events and replace(users.events, **sold), **sold)


def decided(config: RunConfig, dataset: Dataset) -> RunConfig:
    """`decide_split` where one party holds all the data. It decides as a federation would."""
    times, days = times_of(dataset), None
    if dataset.test is not None and wants_test_file(config):
        config = config.changed(split="test-file")
    if needs_days(config, times):
        days = Days.of(dataset.interactions).floored(config.min_shared_users)
    return decide_split(config, times, days)


def split_dataset(dataset: Dataset, config: RunConfig) -> HeldOut:
    """The training and test rows of all users."""
    config = config if is_decided(config) else decided(config, dataset)  # a site may lack times
    if dataset.sites:
        parts = [split_dataset(site, config) for site in sites_of(dataset)]
        known, hidden = [part.known for part in parts], [part.hidden for part in parts]
        return HeldOut(side_by_side(known), side_by_side(hidden))
    users = histories_of(dataset, config)
    if config.split != "test-file":
        return split_test(users, config, dataset.public.catalogue)
    test = dataset.test or dataset.interactions.take(slice(0))
    tested = histories_of(replace(dataset, interactions=test), config)
    return HeldOut(users, on_sale(tested.without(users.barred)))


def deal_users(dataset: Dataset, config: RunConfig) -> np.ndarray:
    """Each user's client, as in `PartitionedData`."""
    return assign_clients(dataset, lambda: split_dataset(dataset, config).known, config)


def read_data(config: RunConfig, interactions: Any = None, **tables: Any) -> Dataset:
    """The data that `config` names, or DataFrames or a loaded data set in its place."""
    if isinstance(interactions, Dataset):
        return interactions
    if config.partition == "sites":
        if interactions is not None or tables:
            raise FedrecError("partition=sites reads folders. For a DataFrame, use column:NAME.")
        return read_all_sites(config)
    stamp = stamp_of(config) if interactions is None and not tables else ""
    dataset = load_dataset(
        config.data if interactions is None else interactions,
        config,
        declared_only=config.budget is not None,
        keep_column=partition_column(config),
        test=wants_test_file(config) and (config.test_file or True),
        **tables,
    )
    dataset.report.stamp = stamp
    return dataset


def stamp_of(config: RunConfig) -> str:
    """The same as long as the files that it names stay as they are; empty for named data."""
    paths = config.data, config.users_file, config.items_file, config.test_file
    return "" if config.data in NAMES else str(data_stamp(map(Path, filter(None, paths))))


# By run. The server leaves its own here, for clients that share its process.
loaded_by_run: dict[str, PartitionedData] = {}


def data_of_run(run: str, config: RunConfig) -> PartitionedData:
    """The data of a run, read if this process has not seen it."""
    if run not in loaded_by_run:
        loaded_by_run[run] = PartitionedData.of(read_data(config), config)
    return loaded_by_run[run]
