"""Where a node finds its clients' data and state: a simulation, or its own site."""

from __future__ import annotations

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, ValidationError

from client_app.ledger import Ledger
from client_app.store import ClientStore
from fedrec_flwr.config import explain
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.partitioned import data_of_run, loaded_by_run, split_dataset
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.reading.loading import load_dataset
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.errors import Refusal
from fedrec_flwr.plugins import names_a_file
from fedrec_flwr.privacy.pseudo import add_pseudo_rows
from fedrec_flwr.protocol import IN_PROCESS, WITH_MASKS, Setting
from fedrec_flwr.read_options import ReadOptions
from fedrec_flwr.reports.run import write_report
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.storage import Arrays, write_json


class NodeConfig(ReadOptions):
    """What `--node-config` may hold. Only the node's operator sets it."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    data: str = Field(min_length=1)
    state: str | None = None
    name: str | None = None
    max_epsilon: float | None = Field(default=None, gt=0, strict=True)
    max_delta: float = Field(default=1e-5, gt=0, lt=1)  # of each run, where max-epsilon is set
    require_secure_sum: bool = False


@dataclass(frozen=True)
class ClientRows:
    """One client's rows."""

    data: ClientData
    test: Histories


class Node(ABC):
    """A node in one run."""

    simulated: bool
    in_process = False
    max_epsilon: float | None = None
    dataset: Dataset

    def __init__(self, setting: Setting) -> None:
        self.setting = setting

    @abstractmethod
    def store(self, client: int) -> ClientStore:
        """What a client keeps."""

    @abstractmethod
    def introduction(self, client: int) -> tuple[str, str]:
        """A client's identity and name."""

    @abstractmethod
    def rows_of(self, client: int) -> ClientRows:
        """A client's rows."""

    @abstractmethod
    def keep_run(self, arrays: Arrays, summary: dict[str, Any]) -> None:
        """Store the final model where this node's users can be served from it."""

    def _hold(self, client: int, rows: HeldOut) -> ClientRows:
        config, disguise = self.setting.config, None
        if config.pseudo_ratio:
            secret = self.store(client).secret("pseudo-secret")
            disguise = partial(add_pseudo_rows, ratio=config.pseudo_ratio, secret=secret)
        data = ClientData(rows.known, config.seed, self.setting.validation, disguise)
        return ClientRows(data, rows.hidden)


class SimulatedNode(Node):
    """Stands in for any client. State lies beside the run folder, which every actor reaches."""

    simulated = True

    def __init__(self, setting: Setting, in_process: bool) -> None:
        super().__init__(setting)
        self.in_process = in_process
        self._folder = RunFolder(Path(setting.folder or ""))
        if not setting.folder or not self._folder.summary_file.exists():
            raise Refusal(
                "a simulated client cannot reach the run folder; put out on a shared disk"
            )
        unread = setting.run not in loaded_by_run
        self._partitioned = data_of_run(setting.run, setting.config)
        self.dataset = self._partitioned.dataset
        # On a cluster, each machine reads its own copy.
        source = self._folder.private.source(setting.run) if unread else None
        if unread and not (source and self.dataset.matches(source["fingerprint"])):
            del loaded_by_run[setting.run]
            raise Refusal("this machine's copy of the data differs from the server's")

    def store(self, client: int) -> ClientStore:
        folder = self._folder.private.client(client)
        return ClientStore(folder, folder)

    def introduction(self, client: int) -> tuple[str, str]:
        return str(client), f"client {client}"

    def rows_of(self, client: int) -> ClientRows:
        name = client, self.setting.validation
        if name not in self._partitioned.kept:
            self._partitioned.kept[name] = self._hold(client, self._partitioned.rows_of(client))
        return self._partitioned.kept[name]

    def keep_run(self, arrays: Arrays, summary: dict[str, Any]) -> None:
        """The server's run folder serves them."""


class Site(Node):
    """One client on its own machine. It reads no path that the server names."""

    simulated = False

    def __init__(self, setting: Setting, node_config: Mapping[str, Any]) -> None:
        super().__init__(setting)
        if "data" not in node_config:
            raise Refusal("""this node needs --node-config "data='/path/to/site'" to take part""")
        flowers = ("partition-id", "num-partitions")
        own = {key: value for key, value in node_config.items() if key not in flowers}
        try:
            self._config = NodeConfig.model_validate(own)
        except ValidationError as error:
            raise Refusal(explain(error, "node config: ")) from None
        self._check_run()
        self.max_epsilon = self._config.max_epsilon
        self._data = Path(self._config.data).expanduser().absolute()
        if not self._data.exists():
            raise Refusal("nothing lies at the data path in this node's config")
        beside = self._data / "fedrec" if self._data.is_dir() else Path(f"{self._data}.fedrec")
        self._state = Path(self._config.state or beside).expanduser().absolute()
        self._folder = RunFolder(self._state / "runs" / setting.run)
        if (self._folder.path / "clients").exists() and not self._folder.summary_file.exists():
            self._folder.move_state_out()
        Ledger(self.store(0).ledger_file, self.max_epsilon).check(
            setting.run, setting.config.budget
        )

    def _check_run(self) -> None:
        setting, own = self.setting, self._config
        budget = setting.config.budget
        # A large delta would make any cap on epsilon empty.
        delta = budget.delta if budget and budget.mechanism == "gaussian" else 0.0
        problems = {
            "the run is a simulation, and this node is a real site": setting.folder is not None,
            "the run's name is not a plain word": not re.fullmatch(r"\w[\w-]{0,99}", setting.run),
            "a node opens no model file that the server names": names_a_file(setting.config.model),
            "this node has require-secure-sum set, and the run has no secure sum": (
                own.require_secure_sum and not setting.config.masked
            ),
            f"this node's max-delta is {own.max_delta:g}, less than this run's delta": (
                own.max_epsilon is not None and delta > own.max_delta
            ),
        }
        for problem, found in problems.items():
            if found:
                raise Refusal(problem)

    @cached_property
    def dataset(self) -> Dataset:  # type: ignore[override]
        return load_dataset(
            self._data,
            self._config,
            public=Public.from_bytes(self.setting.public),
            declared_only=self.setting.config.budget is not None,
        )

    def store(self, client: int) -> ClientStore:
        return ClientStore(self._state, self._folder.private.client(0))

    def introduction(self, client: int) -> tuple[str, str]:
        return self.store(client).secret("identity").hex(), self._config.name or self._data.name

    def rows_of(self, client: int) -> ClientRows:
        return self._hold(client, split_dataset(self.dataset, self.setting.config))

    def keep_run(self, arrays: Arrays, summary: dict[str, Any]) -> None:
        reading = self._config.model_dump(include=set(ReadOptions.model_fields))
        for name in ("users_file", "items_file"):
            reading[name] = reading[name] and Path(reading[name]).expanduser().absolute()
        config = self.setting.config.changed(data=self._data, **reading)
        own = {"status": "completed", "held-by": "site", "run": self.setting.run}
        summary = summary | own | {"data": self._data.name, "clients": config.clients}
        self._folder.private.create()
        self._folder.private.keep_source(self.setting.run, config.settings(), "")
        self._folder.write_model(arrays, self.setting.public)
        write_json(self._folder.history_file, summary.pop("history"))
        kept = {"config": config.settings(), "private-state": self._folder.private.has_final_state}
        self._folder.write_summary(summary | kept)
        write_report(self._folder)


def open_node(setting: Setting, node_config: Mapping[str, Any]) -> Node:
    """Whether a node is simulated follows from how it was started, never from the request."""
    in_process = node_config.get(IN_PROCESS)
    ray = sys.modules.get("ray")
    if "data" not in node_config and (in_process or (ray and ray.is_initialized())):
        return SimulatedNode(setting, bool(in_process) and in_process != WITH_MASKS)
    return Site(setting, node_config)
