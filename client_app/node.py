"""Where a node finds its clients' data and state."""

from __future__ import annotations

import hmac
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from client_app.record import Record
from client_app.store import ClientStore
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.orders import all_lines, guests_of
from fedrec_flwr.data.partitioned import histories_of, split_dataset
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.splits import HeldOut, cut_off
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.privacy.log.batch import Standing
from fedrec_flwr.privacy.pseudo import add_pseudo_rows
from fedrec_flwr.protocol import Request, Setting
from fedrec_flwr.storage import Arrays
from fedrec_flwr.summary import Summary, SummaryWithHistory


@dataclass(frozen=True, eq=False)
class ClientRows:
    """One client's rows."""

    data: ClientData
    test: Histories
    read_all: Callable[[], Histories]
    later_rows: int = 0  # how many of those `data` lacks

    @cached_property
    def everything(self) -> Histories:
        """With the rows of the test, and those of users who are too new to be tested."""
        return self.read_all()

    @property
    def stages(self) -> list[Callable[[], Histories]]:
        """The rows at each batch of a first run."""
        return [lambda: self.data.fit, lambda: self.data.whole, lambda: self.everything]

    @classmethod
    def pooled(cls, parts: Sequence[ClientRows]) -> ClientRows:
        """For sums over users. It has no test rows."""
        data = ClientData.pooled([part.data for part in parts])
        return cls(data, parts[0].test, lambda: Histories.joined([p.everything for p in parts]))


@dataclass
class SiteCache:
    """What a process that stays alive keeps between messages, each with what it was made for."""

    entries: dict[Any, tuple[Any, Any]] = field(default_factory=dict)

    def get(self, name: Any, made_for: Any, make: Any) -> Any:
        """The kept value, or a new one in its place."""
        if name not in self.entries or self.entries[name][0] != made_for:
            self.entries.pop(name, None)
            self.entries[name] = made_for, make()
        return self.entries[name][1]


class Node(ABC):
    """A node in one run."""

    simulated: bool
    in_process = False
    max_epsilon: float | None = None
    public: Public

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self._records: dict[Path, Record] = {}

    @abstractmethod
    def store(self, client: int) -> ClientStore:
        """What a client keeps."""

    @abstractmethod
    def introduction(self, client: int) -> tuple[str, str]:
        """A client's identity and name."""

    @abstractmethod
    def dataset_of(self, client: int) -> Dataset:
        """The data set in which a client's users are: a site's own, or one dealt to many."""

    @abstractmethod
    def rows_of(self, client: int) -> ClientRows:
        """A client's rows."""

    @abstractmethod
    def keep_run(self, arrays: Arrays, summary: SummaryWithHistory) -> None:
        """Store the final model where this node's users can be served from it."""

    @abstractmethod
    def record_folder(self, client: int) -> Path:
        """Where a client's record of the run's log lies."""

    @abstractmethod
    def log_secret(self, client: int) -> bytes:
        """From which a client draws the noise of its batches."""

    @abstractmethod
    def standing(self, client: int) -> Standing:
        """For a client's greeting."""

    def record(self, client: int) -> Record | None:
        """Of the run's log, if that outlasts the run."""
        if not self.setting.log.name:
            return None
        if (folder := self.record_folder(client)) not in self._records:
            self._records[folder] = Record(folder, self.setting.log.name)
        return self._records[folder]

    def rows_on_record(self, client: int) -> ClientRows:
        """Of all users whom a client's record covers."""
        return self.rows_of(client)

    def note_log(self) -> None:  # noqa: B027
        """Called when a record has been written."""

    def _standing_of(self, client: int, record: Record) -> Standing:
        head, names = record.head, self.public.catalogue.names
        config = self.setting.config.model_copy(update={"use_time": head.use_time})
        rows, following = histories_of(self.dataset_of(client), config), head.last + 1
        lines = all_lines(rows, guests_of(self.dataset_of(client), config))
        is_new = record.marks.after_all(rows, lines, names, following).changed_in(following)
        overlap = astuple(record.marks.overlap(rows, names, lines)) if self.simulated else ()
        return Standing(head.log, head.last, bool(is_new.any()), overlap=overlap)

    def amend_run(self, entries: Summary) -> None:  # noqa: B027
        """Add to the summary that `keep_run` stored."""

    def admit(self, request: Request) -> None:  # noqa: B027
        """Refuse a request that this node's terms forbid."""

    def note_sent(self, request: Request, size: int) -> None:  # noqa: B027
        """Record a reply of so many bytes, before it leaves."""

    def sign(self, mask_key: str) -> str:
        """What shows partners that a key is this node's."""
        return ""

    @cached_property
    def _clipped_to(self) -> tuple[float, float] | None:
        """Under a budget, one user's rating must not decide whether a site takes part."""
        if self.setting.config.budget is None:
            return None
        model = build_model(self.setting.config, self.public)
        return model.rating_range if model.predicts_ratings else None

    def _rows_of_site(self, client: int, cache: SiteCache) -> ClientRows:
        """The census changes the setting several times, and the costly split less often."""
        setting, dataset = self.setting, self.dataset_of(client)
        split = partial(split_dataset, dataset, setting.config)

        def hold() -> ClientRows:
            rows = partial(cache.get, ("split", client), setting.config, split)
            read_all = partial(histories_of, dataset, setting.config)
            return self._hold(client, rows, read_all, len(dataset.interactions))

        return cache.get(("rows", client), setting, hold)

    def _hold(
        self,
        client: int,
        split: Callable[[], HeldOut],
        read_all: Callable[[], Histories],
        count: int,
    ) -> ClientRows:
        """`count` is that of all rows. A continued run tests on those that are in no batch."""
        setting, config, disguise = self.setting, self.setting.config, None
        if setting.log.continued and (record := self.record(client)):
            late = partial(record.marks.arrived_from, item_names=self.public.catalogue.names)
            rows = cut_off(read_all(), partial(late, setting.log.new_batch))
            hidden = partial(late, setting.validation.batch) if setting.validation.batch else None
            secret = hmac.digest(self.log_secret(client), setting.run.encode(), "sha256")
            data = ClientData(rows.known, config.seed, setting.validation, None, hidden, [*secret])
        else:
            rows = split()
            if ends := self._clipped_to:
                rows = HeldOut(_clipped(rows.known, ends), _clipped(rows.hidden, ends))
            if config.pseudo_ratio:
                secret = self.store(client).secret("pseudo-secret")
                disguise = partial(add_pseudo_rows, ratio=config.pseudo_ratio, secret=secret)
            data = ClientData(rows.known, config.seed, setting.validation, disguise)
        known = len((rows.known.events or rows.known).item)
        later = max(count - known, len(rows.hidden.item))
        return ClientRows(data, rows.hidden, read_all if later else lambda: rows.known, later)


def _clipped(users: Histories, ends: tuple[float, float]) -> Histories:
    return users if users.rating is None else replace(users, rating=users.rating.clip(*ends))
