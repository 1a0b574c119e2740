"""Where a node finds its clients' data and state, and the node of a simulation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from client_app.store import ClientStore
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.partitioned import data_of_run, loaded_by_run
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.errors import Refusal
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.privacy.pseudo import add_pseudo_rows
from fedrec_flwr.protocol import Request, Setting
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.storage import Arrays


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
        model = build_model(self.setting.config, self.dataset.public)
        return model.rating_range if model.predicts_ratings else None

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
