"""The server's side of a floored sum: under masks, or from entries that are handed over."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedrec_flwr.models.base import Question
from fedrec_flwr.privacy import group_key
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.privacy.floor.entries import Entries, Opened, Table, added, floored
from fedrec_flwr.privacy.floor.masked import MaskedFloor, Step, UnsoundSum
from fedrec_flwr.protocol import Task, with_step
from fedrec_flwr.protocol.params import CensusParams
from fedrec_flwr.storage import Arrays
from server_app.exchange.federation import Call, ClientsLost, Federation


@dataclass(frozen=True)
class FlooredSums:
    """`total` is the dense sum over the called clients."""

    federation: Federation
    total: Callable[[Task, Sequence[Call]], Arrays]

    @property
    def keyed(self) -> bool:
        """Whether the clients mask, and so share a group key. Under a budget nothing is floored."""
        federation = self.federation
        return bool(federation.keys(federation.present)) and not federation.policy.budget

    def agree_key(self, called: list[int], along: dict[str, Expected]) -> Arrays:
        """Unless just these clients have a group key. `along` is summed in the same exchange."""
        federation, keys = self.federation, self.federation.keys(called)
        if not along and federation.envelopes and federation.envelopes.sealed.keys() == set(keys):
            return {}
        expects = along | {"envelopes": Expected((group_key.WORDS * len(keys),), dtype=np.uint64)}
        nonce = secrets.token_hex(16)
        question = Question("census", expects, params=CensusParams(nonce).as_dict())
        total = self.total(Task.CENSUS, [(question, called)])
        federation.envelopes = group_key.Envelopes.of(total.pop("envelopes"), keys, nonce)
        return total

    def open(
        self, task: Task, question: Question, called: list[int], typical: bool
    ) -> dict[str, Opened]:
        """With `typical`, as if each client had the median client's entries."""
        federation, floor = self.federation, self.federation.setting.config.min_shared_users
        protocol = MaskedFloor(question.tables, floor, len(called))
        if self.keyed:
            return self._masked(task, question, called, protocol)
        parts = list(self._handed_over(task, (question, called)))
        if typical:
            federation.require(federation.quorum)
        else:
            federation.require_all(called)
        opened = {}
        for name, table in question.tables.items():
            of_table = [part[name] for part in parts]
            clients = len(federation.everyone)
            total = _typical(of_table, table, clients) if typical else added(of_table)
            opened[name] = floored(total, floor)
        if federation.policy.masked:
            exchanges, size = protocol.cost(opened)
            federation.count_skipped(exchanges - 1, size * len(called))
        return opened

    def _masked(
        self, task: Task, question: Question, called: list[int], protocol: MaskedFloor
    ) -> dict[str, Opened]:
        release = secrets.token_hex(16)
        self.agree_key(called, {})

        def ask(step: Step) -> Arrays:
            words = protocol.words(step)
            expects = {name: Expected((size,), dtype=np.uint64) for name, size in words.items()}
            asked = replace(with_step(question, step, release), expects=expects)
            return self.total(task, [(asked, called)])

        try:
            return protocol.open(ask)
        except UnsoundSum as error:
            raise ClientsLost(str(error)) from error

    def _handed_over(self, task: Task, call: Call) -> Iterator[dict[str, Entries]]:
        federation, tables = self.federation, call[0].tables
        for clients, reply in federation.exchange(task, [call]):
            if federation.policy.masked:  # a node has pooled its clients
                owners = [clients]
            else:
                owners = [[client] for client in clients]
                federation.traffic.bytes_up += sum(
                    a.nbytes for p in reply.entries for e in p.values() for a in e
                )
            if len(reply.entries) != len(owners):
                federation.lose(clients, "it sent a wrong number of uploads")
                continue
            for owner, part in zip(owners, reply.entries, strict=True):
                if part.keys() == tables.keys() and all(part[n].fits(t) for n, t in tables.items()):
                    yield part
                else:
                    federation.lose(owner, "it sent a wrong shape or a huge value")


def _typical(parts: Sequence[Entries], table: Table, clients: int) -> Entries:
    dense = np.zeros((len(parts), 1 + len(table.bounds), table.keys), np.float32)
    for row, part in zip(dense, parts, strict=True):
        row[:, part.keys] = np.vstack([part.users, part.values])
    return Entries.of_counts(*np.rint(clients * np.median(dense, axis=0)))
