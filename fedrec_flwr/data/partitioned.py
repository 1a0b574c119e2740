"""One data set dealt to simulated clients. A process reads it once for all of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.partitions import assign_clients, partition_column
from fedrec_flwr.data.reading.loading import load_dataset
from fedrec_flwr.data.splits import HeldOut, settle_split, split_test


@dataclass(frozen=True, eq=False)
class PartitionedData:
    """Everyone's data, split and partitioned."""

    dataset: Dataset
    rows: HeldOut
    client_of_user: np.ndarray
    kept: dict[Any, Any] = field(default_factory=dict)  # what clients derived from their rows

    @classmethod
    def of(cls, dataset: Dataset, config: RunConfig) -> PartitionedData:
        """`config` has its model's defaults."""
        rows = split_dataset(dataset, config)
        return cls(dataset, rows, assign_clients(dataset, rows.known, config))

    @property
    def clients(self) -> int:
        """How many clients there are."""
        return int(self.client_of_user.max()) + 1

    def rows_of(self, client: int) -> HeldOut:
        """One client's training and test rows."""
        users = np.flatnonzero(self.client_of_user == client)
        return HeldOut(self.rows.known.of_users(users), self.rows.hidden.of_users(users))


def split_dataset(dataset: Dataset, config: RunConfig) -> HeldOut:
    """The training and test rows of all users."""
    config = settle_split(config, dataset.interactions.time is not None)
    users = Histories.of(dataset, config.seed, bool(config.use_time), config.min_rating)
    return split_test(users, config, dataset.public.catalogue)


def read_data(config: RunConfig, interactions: Any = None, **tables: Any) -> Dataset:
    """The data that `config` names, or DataFrames or a loaded data set in its place."""
    if isinstance(interactions, Dataset):
        return interactions
    return load_dataset(
        config.data if interactions is None else interactions,
        config,
        declared_only=config.budget is not None,
        keep_column=partition_column(config),
        **tables,
    )


# By run. The server leaves its own here, for clients that share its process.
loaded_by_run: dict[str, PartitionedData] = {}


def data_of_run(run: str, config: RunConfig) -> PartitionedData:
    """The data of a run, read if this process has not seen it."""
    if run not in loaded_by_run:
        loaded_by_run[run] = PartitionedData.of(read_data(config), config)
    return loaded_by_run[run]
