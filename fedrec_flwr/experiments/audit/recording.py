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
from fedrec_flwr.models.batches import asked_of
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.privacy.floor.entries import Entries, Opened
from fedrec_flwr.privacy.floor.masked import MaskedFloor
from fedrec_flwr.privacy.log.batch import FIT_BATCH, Batch
from fedrec_flwr.privacy.log.offer import Moves, Offer
from fedrec_flwr.privacy.policy import upload_policy
from fedrec_flwr.privacy.recovery import unmask
from fedrec_flwr.protocol import Reply, Request, Task, circle_of, step_of
from fedrec_flwr.simulation.local import with_masks
from fedrec_flwr.storage import Arrays, unprefixed

CLIENTS, MEMBER_CLIENTS = 10, 8  # the member is the first eight, acting as one
_ROUNDS = 8  # whose updates are kept; later ones repeat them


class Listener:
    """Stands between the server and the ClientApp, and keeps the masked sums of floored tables."""

    def __init__(self) -> None:
        self.requests: dict[str, Request] = {}  # the last of each name
        self.request_of: dict[str, Request] = {}  # by table
        self._sums: dict[tuple[str, ...], list[Arrays]] = defaultdict(list)  # by their tables
        self._masked: tuple[Request, Reply]  # a sum that waits for its second exchange

    def __call__(self, message: Message, context: Context) -> Message:
        reply = with_masks(message, context)
        if reply.has_error():
            return reply
        request, sent = Request.unpack(message.content), Reply.unpack(reply.content)
        if request.task == Task.UNMASK:
            self._keep(*_unmasked(*self._masked, sent), context)
        elif sent.shares:
            self._masked = request, sent
        else:
            self._keep(request, sent, context)
        return reply

    def _keep(self, request: Request, reply: Reply, context: Context) -> None:
        question = request.question
        self.requests[question.name] = request
        if question.tables:
            self.request_of |= dict.fromkeys(question.tables, request)
            self._sums[tuple(question.tables)].append(
                request.upload_format.unflatten(reply.uploads[0])
            )

    def protocol(self, table: str) -> MaskedFloor:
        """Of the floored question that has a table."""
        request = self.request_of[table]
        floor = request.setting.config.min_shared_users
        return MaskedFloor(request.question.tables, floor, request.roster.size)

    @cached_property
    def opened(self) -> dict[str, Opened]:
        """Every table, as the server decodes it from the masked sums."""
        tables: dict[str, Opened] = {}
        for names, sums in self._sums.items():
            replies = iter(sums)
            tables |= self.protocol(names[0]).open(lambda _, replies=replies: next(replies))  # type: ignore[misc]
        return tables


def _unmasked(request: Request, summed: Reply, shares: Reply) -> tuple[Request, Reply]:
    """One node answers for all clients here, and none drops out."""
    clients, words = request.roster.size, summed.uploads[0].copy()
    circle = circle_of(request.task, request.question, request.setting, clients)
    assert circle is not None
    unmask(words, circle, set(range(clients)), dict(enumerate(shares.shares)))
    return request, Reply([words])


class Recording(Listener):
    """Of a first run, with what a large member knows of it."""

    def __init__(self, data: PartitionedData) -> None:
        super().__init__()
        self.data = data
        self.rounds: list[tuple[Request, Arrays]] = []  # of FedAvg, each with its sum
        self._clients: dict[int, ClientData] = {}
        self.sifting: tuple[bytes, np.ndarray] | None = None  # the pairs' group key and bitmap

    def _keep(self, request: Request, reply: Reply, context: Context) -> None:
        super()._keep(request, reply, context)
        question, form = request.question, request.upload_format
        if question.tables:
            step, release = step_of(question)
            if step.name == "sift" and "0/pairs" in step.arrays:
                store = open_node(request.setting, context.node_config).store(0)
                key = release_key(request, store, release + request.question_digest)
                self.sifting = key, step.arrays["0/pairs"]
        elif request.task == Task.TRAIN and len(self.rounds) < _ROUNDS:
            self.rounds.append((request, form.unflatten(form.from_words(reply.uploads[0]))))

    @cached_property
    def changes(self) -> list[Arrays]:
        """Of the weights in each round, summed over all clients."""
        return [unprefixed("update", total) for _, total in self.rounds]

    @cached_property
    def foreign_changes(self) -> list[Arrays]:
        """The same, less the member's part."""
        return [self._foreign_change(request) for request, _ in self.rounds]

    def by_period(self, table: str) -> np.ndarray:
        """Periods x items, of a table of counts."""
        items = self.data.rows.known.items
        return self.opened[table].spread(self.protocol(table).tables[table].keys // items, items)[0]

    def _foreign_change(self, request: Request) -> Arrays:
        """Training is repeatable, and the member's own four fifths would take longer."""
        question, config = request.question, request.setting.config
        model, params = build_model(config, self.data.dataset.public), question.params
        fixed, weights = (unprefixed(name, question.arrays) for name in ("fixed", "weights"))
        total = {name: np.zeros_like(array) for name, array in weights.items()}
        for client in set(request.clients) - set(range(MEMBER_CLIENTS)):
            data = self.data_of(request, client)
            round_ = Round(
                params["after-round"] + 1, fixed, weights, {}, data, params["instructions"]
            )
            update, _ = train_round(model, upload_policy(config), round_)
            total = {n: part + update.examples * update.change[n] for n, part in total.items()}
        return total

    def data_of(self, request: Request, client: int) -> ClientData:
        """As the client has it for a request after the census."""
        if client not in self._clients:
            rows, setting = self.data.rows_of(client).known, request.setting
            self._clients[client] = ClientData(rows, setting.config.seed, setting.validation)
        return self._clients[client]

    def rows(self, clients: range) -> ClientData:
        """Of some clients, split as they were when the pairs were counted."""
        request = self.requests.get("pairs") or self.requests["counts"]
        return ClientData.pooled([self.data_of(request, client) for client in clients])

    @cached_property
    def member_entries(self) -> dict[str, Entries]:
        """The member's own part of the first batch's pairs."""
        request = self.requests["pairs"]
        model = build_model(request.setting.config, self.data.dataset.public)
        forms, rows = model.forms(request.question), self.rows(range(MEMBER_CLIENTS))
        offer = Offer(Batch(FIT_BATCH, FIT_BATCH), rows.fit)
        asked = asked_of(offer.batch, request.question, forms)
        return {name: form.entries(offer, Moves([], form.space)) for name, form in asked.items()}
