"""A run under real masks, and what the server and a large member received in it."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

import numpy as np
from flwr.app import Context, Message

from client_app.app import open_node
from client_app.floored import release_key
from client_app.tasks import train_round
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.partitioned import PartitionedData
from fedrec_flwr.models.base import Round
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.privacy.floor.entries import Entries, Opened
from fedrec_flwr.privacy.floor.masked import MaskedFloor
from fedrec_flwr.privacy.policy import upload_policy
from fedrec_flwr.protocol import Reply, Request, Task, step_of
from fedrec_flwr.simulation.local import with_masks
from fedrec_flwr.storage import Arrays, unprefixed

CLIENTS, MEMBER_CLIENTS = 10, 8  # the member is the first eight, acting as one
_ROUNDS = 8  # whose updates are kept; later ones repeat them


class Recording:
    """Stands between the server and the ClientApp."""

    def __init__(self, data: PartitionedData) -> None:
        self.data = data
        self.requests: dict[str, Request] = {}  # the last of each name
        self.updates: list[np.ndarray] = []  # of the items' rows, summed over all clients
        self.foreign_updates: list[np.ndarray] = []  # the same, less the member's part
        self.sifting: tuple[bytes, np.ndarray] | None = None  # the pairs' group key and bitmap
        self._sums: dict[str, list[Arrays]] = defaultdict(list)  # by floored question

    def __call__(self, message: Message, context: Context) -> Message:
        reply = with_masks(message, context)
        if not reply.has_error():
            self._keep(Request.unpack(message.content), Reply.unpack(reply.content), context)
        return reply

    def _keep(self, request: Request, reply: Reply, context: Context) -> None:
        question, form = request.question, request.upload_format
        self.requests[question.name] = request
        if question.tables:
            self._sums[question.name].append(form.unflatten(reply.uploads[0]))
            step, release = step_of(question)
            if step.name == "sift" and "pairs" in step.arrays:
                store = open_node(request.setting, context.node_config).store(0)
                self.sifting = release_key(request, store, release), step.arrays["pairs"]
        elif request.task == Task.TRAIN and len(self.updates) < _ROUNDS:
            total = form.unflatten(form.from_words(reply.uploads[0]))
            if "update/embedding" in total and "fixed/items" in question.arrays:
                self.trained_items = question.arrays["fixed/items"]
                self.updates.append(total["update/embedding"])
                self.foreign_updates.append(self._foreign_update(request))

    def _foreign_update(self, request: Request) -> np.ndarray:
        """Training is repeatable, and the member's own four fifths would take longer."""
        question, config = request.question, request.setting.config
        model, params = build_model(config, self.data.dataset.public), question.params
        fixed, weights = (unprefixed(name, question.arrays) for name in ("fixed", "weights"))
        total = np.zeros_like(weights["embedding"])
        for client in set(request.clients) - set(range(MEMBER_CLIENTS)):
            data = self._data_of(request, client)
            turn = Round(
                params["after-round"] + 1, fixed, weights, {}, data, params["instructions"]
            )
            update, _ = train_round(model, upload_policy(config), turn)
            total += update.examples * update.change["embedding"]
        return total

    def _data_of(self, request: Request, client: int) -> ClientData:
        setting = request.setting
        return ClientData(self.data.rows_of(client).known, setting.config.seed, setting.validation)

    def protocol(self, name: str) -> MaskedFloor:
        """Of one floored question."""
        request = self.requests[name]
        floor = request.setting.config.min_shared_users
        return MaskedFloor(request.question.tables, floor, request.roster.size)

    @cached_property
    def opened(self) -> dict[str, Opened]:
        """Every table, as the server decodes it from the masked sums."""
        tables: dict[str, Opened] = {}
        for name, sums in self._sums.items():
            replies = iter(sums)
            tables |= self.protocol(name).open(lambda _, replies=replies: next(replies))  # type: ignore[misc]
        return tables

    def rows(self, clients: range) -> ClientData:
        """Of some clients, split as they were when the pairs were counted."""
        request = self.requests.get("pairs") or self.requests["counts"]
        return ClientData.pooled([self._data_of(request, client) for client in clients])

    @cached_property
    def member_entries(self) -> dict[str, Entries]:
        """The member's own part of the pairs' tables."""
        request = self.requests["pairs"]
        model = build_model(request.setting.config, self.data.dataset.public)
        return model.entries(request.question, self.rows(range(MEMBER_CLIENTS)))
