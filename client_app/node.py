"""Where a node finds its clients' data and state, and the node of a simulation."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from client_app.store import ClientStore
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.partitioned import data_of_run, loaded_by_run, split_dataset
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.report import describe
from fedrec_flwr.data.sites import find_sites, read_simulated_site
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.errors import FedrecError, Refusal
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.privacy.pseudo import add_pseudo_rows
from fedrec_flwr.protocol import Request, Setting, Task
from fedrec_flwr.runs.findings import keep_findings
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.storage import Arrays, write_bytes


@dataclass(frozen=True)
class ClientRows:
    """One client's rows."""

    data: ClientData
    test: Histories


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
    def keep_run(self, arrays: Arrays, summary: dict[str, Any]) -> None:
        """Store the final model where this node's users can be served from it."""

    def amend_run(self, entries: dict[str, Any]) -> None:  # noqa: B027
        """Add to the summary that `keep_run` stored."""

    def admit(self, request: Request) -> None:  # noqa: B027
        """Refuse a request that this node's terms forbid."""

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
            return self._hold(client, cache.get(("split", client), setting.config, split))

        return cache.get(("rows", client), setting, hold)

    def _hold(self, client: int, rows: HeldOut) -> ClientRows:
        config, disguise = self.setting.config, None
        if ends := self._clipped_to:
            rows = HeldOut(_clipped(rows.known, ends), _clipped(rows.hidden, ends))
        if config.pseudo_ratio:
            secret = self.store(client).secret("pseudo-secret")
            disguise = partial(add_pseudo_rows, ratio=config.pseudo_ratio, secret=secret)
        data = ClientData(rows.known, config.seed, self.setting.validation, disguise)
        return ClientRows(data, rows.hidden)


def _clipped(users: Histories, ends: tuple[float, float]) -> Histories:
    return users if users.rating is None else replace(users, rating=users.rating.clip(*ends))


class _StandIn(Node):
    """Stands in for any client. State lies beside the run folder, which every actor reaches."""

    simulated = True
    _names: list[str]

    def __init__(self, setting: Setting, in_process: bool) -> None:
        super().__init__(setting)
        self.in_process = in_process
        self._folder = RunFolder(Path(setting.folder or ""))
        if not setting.folder or not self._folder.summary_file.exists():
            raise Refusal(
                "a simulated client cannot reach the run folder; put out on a shared disk"
            )

    def store(self, client: int) -> ClientStore:
        by_name = self.setting.config.partition == "sites"
        folder = self._folder.private.client(self._names[client] if by_name else client)
        return ClientStore(folder, folder, self.setting.run)

    def introduction(self, client: int) -> tuple[str, str]:
        return str(client), self._names[client]

    def keep_run(self, arrays: Arrays, summary: dict[str, Any]) -> None:
        """The server's run folder serves them."""

    def _check_unchanged(self, client: int, fingerprint: str) -> None:
        """The server may never see a site's rows, so the site vouches for them on resuming."""
        if not (file := self.store(client).run / "fingerprint").exists():
            write_bytes(file, fingerprint.encode(), private=True)
        if file.read_text() != fingerprint:
            raise Refusal(f"the data of {self._names[client]} has changed since the run began")


class SimulatedNode(_StandIn):
    """Its process holds all the rows."""

    def __init__(self, setting: Setting, in_process: bool) -> None:
        super().__init__(setting, in_process)
        unread = setting.run not in loaded_by_run
        self._partitioned = data = data_of_run(setting.run, setting.config)
        self.public, self._names = data.dataset.public, data.names
        # On a cluster, each machine reads its own copy.
        source = self._folder.private.source(setting.run) if unread else None
        if unread and not (source and data.dataset.matches(source["fingerprint"])):
            del loaded_by_run[setting.run]
            raise Refusal("this machine's copy of the data differs from the server's")

    def admit(self, request: Request) -> None:
        if request.task == Task.HELLO and self.setting.config.partition == "sites":
            for client in request.clients:
                self._check_unchanged(client, self._partitioned.dataset.sites[client].fingerprint)

    def dataset_of(self, client: int) -> Dataset:
        data = self._partitioned
        return data.dataset_of(client) if data.config.partition == "sites" else data.dataset

    def rows_of(self, client: int) -> ClientRows:
        name = client, self.setting.validation
        if name not in self._partitioned.kept:
            self._partitioned.kept[name] = self._hold(client, self._partitioned.rows_of(client))
        return self._partitioned.kept[name]


_of_this_worker = SiteCache()


class SimulatedSites(_StandIn):
    """A worker under `partition=sites`. It reads a site's folder when first asked for that site."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting, in_process=False)
        self._cache, self.public, self._folders = _of_this_worker.get(
            "run",
            setting.run,
            lambda: (SiteCache(), Public.from_bytes(setting.public), find_sites(setting.config)),
        )
        self._names = list(self._folders)

    def dataset_of(self, client: int) -> Dataset:
        def read() -> Dataset:
            name = self._names[client]
            try:
                dataset = read_simulated_site(self._folders[name], self.setting.config, self.public)
            except FedrecError as error:  # whoever simulates may see all rows
                raise Refusal(str(error)) from None
            self._check_unchanged(client, dataset.fingerprint)
            keep_findings(self._folder.private, dataset, name)
            logging.getLogger("flwr.fedrec").info(describe(replace(dataset, name=name), short=True))
            return dataset

        return self._cache.get(("dataset", client), None, read)

    def rows_of(self, client: int) -> ClientRows:
        return self._rows_of_site(client, self._cache)


def simulated_node(setting: Setting, in_process: bool) -> Node:
    """A site's rows are read only where that site is simulated."""
    if setting.config.partition == "sites" and setting.run not in loaded_by_run:
        return SimulatedSites(setting)
    return SimulatedNode(setting, in_process)
