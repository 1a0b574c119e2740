"""The names by which the server and the clients speak of a log."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.calendar import ages

# The batches of a first run. A continued run adds one.
FIT_BATCH, VALIDATION_BATCH, TEST_BATCH = 0, 1, 2
MOST_BATCHES = 2**15 - 1
SECRET = "secret.json"  # in `LogSetting.folder`


def is_logged(config: RunConfig) -> bool:
    """Whether the floor is what protects this run, so that a second release could undo it."""
    hides_clients = config.masked or config.clients == 1
    floored = config.min_shared_users > 1 and not config.budget
    return floored and hides_clients and not config.pseudo_ratio


@dataclass(frozen=True)
class LogSetting:
    """The log that a run writes to."""

    name: str = ""  # empty if it ends with the run
    folder: str = ""  # in a simulation, where the clients keep their records
    new_batch: int = 0  # the number that a continued run's new rows get; 0 in a first run
    rebuild: bool = False  # whether these rows were released before, outside this log

    @property
    def continued(self) -> bool:
        """Whether earlier runs have written to it."""
        return self.new_batch > 0


@dataclass(frozen=True)
class Batch:
    """One release. It offers the entries that arrived from batch `since` on, and still wait."""

    number: int
    since: int
    end: float | None = None  # epoch seconds, where the rows have dates
    windows: Sequence[float] = ()  # the ages, in seconds, at which one period gives way to the next

    @property
    def periods(self) -> int:
        """How many periods its counts have."""
        return len(self.windows) + 1

    def period_of(self, time: np.ndarray) -> np.ndarray:
        """The latest period is 0."""
        return np.searchsorted(self.windows, ages(time, self.end or 0.0))


@dataclass(frozen=True)
class Overlap:
    """How present rows compare with those of a record. Only a simulation tells the server."""

    kept: int = 0
    gained: int = 0
    expired: int = 0  # missing rows that are older than all present ones, and lines of orders
    erased: int = 0  # other missing rows, of users who are gone
    withheld: int = 0  # and of users who are still there
    ends_later: int = 0  # 1 or 0


@dataclass(frozen=True)
class Standing:
    """What a client tells of its record when it says hello."""

    log: str = ""
    last_batch: int = -1
    has_new_rows: bool = False
    released_before: bool = False  # whether a first run must be a rebuild
    overlap: Sequence[int] = ()  # the fields of an `Overlap`
