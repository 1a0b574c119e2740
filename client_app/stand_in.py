"""The nodes of a simulation."""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from client_app.node import ClientRows, Node, SiteCache
from client_app.store import ClientStore
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.description import describe
from fedrec_flwr.data.partitioned import data_of_run, loaded_by_run
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.sites import find_sites, read_simulated_site
from fedrec_flwr.errors import Damaged, FedrecError, Refusal
from fedrec_flwr.privacy.log.batch import SECRET, Standing
from fedrec_flwr.protocol import Request, Setting, Task
from fedrec_flwr.runs.findings import keep_findings
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.storage import Arrays, read_secret, write_bytes
from fedrec_flwr.summary import SummaryWithHistory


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

    def record_folder(self, client: int) -> Path:
        """Dealt users change clients as the data grows, so their clients share one record."""
        by_name = self.setting.config.partition == "sites"
        return Path(self.setting.log.folder, f"site-{self._names[client]}" if by_name else "all")

    def log_secret(self, client: int) -> bytes:
        log = self.setting.log
        if not (log.continued or log.rebuild):
            return self.setting.config.seed.to_bytes(32)
        return read_secret(Path(log.folder, SECRET))

    def standing(self, client: int) -> Standing:
        speaks = client == 0 or self.setting.config.partition == "sites"
        try:
            if not (speaks and (record := self.record(client)) and record.head.marked >= 0):
                return Standing()
            record.verify()
        except Damaged as error:  # whoever simulates may see all files
            raise Refusal(f"the log's record cannot be used: {error}") from None
        return self._standing_of(client, record)

    def keep_run(self, arrays: Arrays, summary: SummaryWithHistory) -> None:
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
        data, setting = self._partitioned, self.setting
        split, read_all = partial(data.rows_of, client), partial(data.all_rows_of, client)
        hold = partial(self._hold, client, split, read_all, data.row_counts[client])
        return SiteCache(data.kept).get(client, (setting.validation, setting.log), hold)

    def rows_on_record(self, client: int) -> ClientRows:
        if self.setting.config.partition == "sites":
            return self.rows_of(client)
        return ClientRows.pooled([self.rows_of(one) for one in range(self._partitioned.clients)])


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
