"""The clients of a run: who they are, which node serves each, and who is present.

In a simulation any node serves any client, so the number of clients is not tied to Flower's.
"""

from __future__ import annotations

import math
import secrets
import time
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from flwr.serverapp import Grid

from fedrec_flwr.data.text import listed, printable
from fedrec_flwr.errors import FedrecError, Resumable
from fedrec_flwr.models.base import Question
from fedrec_flwr.privacy.group_key import Envelopes
from fedrec_flwr.privacy.policy import UploadPolicy
from fedrec_flwr.progress import Progress
from fedrec_flwr.protocol import (
    HELD_BACK,
    Greeting,
    Reply,
    Request,
    Roster,
    Setting,
    Task,
    split_site,
)
from server_app.checkpoints import Checkpoints
from server_app.exchange.transport import deliver, shortened

Call = tuple[Question, list[int]]  # what is asked, and of which clients
_HELLO = Question("hello", {})
_MOST_FAILURES = 3  # with no completed round between them; such a client would spoil every round
_UNSUMMED_CLIENTS = 64  # in one message, where each client's upload comes back apart


class ClientsLost(Resumable):
    """An exchange cannot be completed without these clients."""


@dataclass
class Traffic:
    """Totals over the run and all clients; bytes are those of arrays and the catalogue."""

    exchanges: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: dict[str, float] = field(default_factory=dict)  # by what was asked


@dataclass
class _Rest:
    """A node that is online but no use. Each hello to it holds up the run, so they thin out."""

    cause: str
    hellos: int
    until: float


class Federation:
    """Clients are numbered from 0, in the order of their names."""

    def __init__(
        self,
        grid: Grid,
        setting: Setting,
        policy: UploadPolicy,
        checkpoints: Checkpoints,
        progress: Progress,
    ) -> None:
        self.grid, self.setting, self.policy = grid, setting, policy
        self._checkpoints, self._progress = checkpoints, progress
        self.simulated = setting.folder is not None
        self.traffic = Traffic(**checkpoints.load("traffic") or {})
        self.identities: list[str] = []
        self.names: list[str] = []  # a simulation may give them before `convene`
        self.apart = False  # whether each simulated client gets a message of its own
        self.envelopes: Envelopes | None = None
        self._greetings: dict[int, Greeting] = {}  # of those who are present
        self._node_of: dict[int, int] = {}
        self._node_names: dict[int, str] = {}
        self._failures: Counter[int] = Counter()
        self._causes: dict[int, str] = {}
        self._rests: dict[int, _Rest] = {}  # by node
        self._timeout = setting.config.timeout or (86_400 if self.simulated else 600)
        self._poll = 0.005 if self.simulated else 0.25

    def change(self, **changes: Any) -> None:
        """The setting that later requests carry."""
        self.setting = replace(self.setting, **changes)

    @property
    def everyone(self) -> list[int]:
        """All clients."""
        return list(range(self.setting.config.clients))

    @property
    def present(self) -> list[int]:
        """The clients that have said hello and not failed since."""
        return sorted(self._greetings)

    def keys(self, clients: Sequence[int]) -> list[str]:
        """Present clients' public keys; none where nothing is really masked."""
        return [key for client in clients if (key := self._greetings[client].key)]

    @property
    def quorum(self) -> int:
        """How many clients the run needs to go on."""
        config = self.setting.config
        wanted = config.min_clients or config.clients // 2 + 1
        return max(wanted, self.policy.fewest_clients)

    def convene(self) -> list[Greeting]:
        """Meet all clients; when resuming, those of `identities` who come in time."""
        if self.simulated:
            self.identities = [str(client) for client in self.everyone]
            self.names = self.names or [f"client {client}" for client in self.everyone]
            self._wait_for_nodes(1)
            self.gather(len(self.everyone))
        elif self.identities:
            self._wait_for_clients(len(self.everyone))
        else:
            self._found()
        return [self._greetings[client] for client in self.present]

    def _found(self) -> None:
        nodes = self._wait_for_nodes(wanted := len(self.everyone))
        if len(nodes) > wanted:
            raise Resumable(f"{len(nodes)} nodes are online, but clients={wanted}. Match them.")
        greetings = self._greet_nodes(nodes)
        if refused := {self._about(n, g) for n, g in greetings.items() if isinstance(g, str)}:
            raise Resumable(f"Not every node can take part. {' '.join(sorted(refused))}")
        met = [greeting for greeting in greetings.values() if isinstance(greeting, Greeting)]
        # Shorter names first, so that site-10 follows site-9 as client 10 follows client 9.
        met.sort(key=lambda greeting: (len(greeting.name), greeting.name, greeting.identity))
        self.identities = [greeting.identity for greeting in met]
        names = [printable(greeting.name[:60]) for greeting in met]
        self.names = [f"{n} ({c})" if names.count(n) > 1 else n for c, n in enumerate(names)]
        if len(set(self.identities)) < wanted:
            raise Resumable(
                "Two nodes share one state folder, or a copy of it. Each needs its own."
            )
        for node, greeting in greetings.items():
            self._seat(node, greeting)

    def _wait_for_nodes(self, count: int) -> list[int]:
        deadline = time.time() + min(self._timeout, 600 if self.simulated else math.inf)
        told = None
        while len(nodes := sorted(self.grid.get_node_ids())) < count:
            if told != len(nodes) and not self.simulated:
                self._progress.say(f"Waiting: {(told := len(nodes))} of {count} nodes are online.")
            if time.time() > deadline:
                raise Resumable(f"Only {len(nodes)} of {count} nodes came online in time.")
            time.sleep(self._poll)
        return nodes

    def _greet_nodes(self, nodes: Sequence[int]) -> dict[int, Greeting | str]:
        roster = self._roster([])
        requests = [(n, Request(Task.HELLO, self.setting, roster, _HELLO, [0])) for n in nodes]
        greetings: dict[int, Greeting | str] = {}
        for node, (_, reply) in zip(nodes, list(self._deliver(requests)), strict=True):
            if isinstance(reply, str):
                name, greetings[node] = split_site(reply)
            else:
                name, greetings[node] = reply.greetings[0].name, reply.greetings[0]
            if name:
                self._node_names[node] = printable(name[:60])
        return greetings

    def _about(self, node: int, cause: str) -> str:
        """Only a node that has never said a word goes by its number."""
        return f"{self._node_names.get(node, f'Node {node}')}: {cause}."

    def _seat(self, node: int, greeting: Greeting | str) -> str | None:
        """Why the node cannot serve an absent client; `None` if it now does."""
        if isinstance(greeting, str):
            return greeting
        if greeting.identity not in self.identities:
            return "it is not one of this run's sites, or has lost its state folder"
        client = self.identities.index(greeting.identity)
        if client not in self._awaited():
            return f"{self.names[client]} is present already, or has failed too often"
        self._greetings[client], self._node_of[client] = greeting, node
        return None

    def _awaited(self) -> list[int]:
        absent = (client for client in self.everyone if client not in self._greetings)
        return [client for client in absent if self._failures[client] < _MOST_FAILURES]

    def readmit(self) -> None:
        """Let absent clients rejoin, with new keys, if their nodes are online."""
        if not (awaited := self._awaited()):
            return
        if self.simulated:
            for clients, reply in self.exchange(Task.HELLO, [(_HELLO, awaited)]):
                self._greetings |= zip(clients, reply.greetings, strict=True)
        else:
            self._greet_free_nodes()
        for client in awaited:
            if client in self._greetings and client in self._causes:
                del self._causes[client]
                self._progress.say(f"{self.names[client]} has rejoined.")

    def _greet_free_nodes(self) -> None:
        free = set(self.grid.get_node_ids()) - {self._node_of[c] for c in self._greetings}
        rests = self._rests = {node: rest for node, rest in self._rests.items() if node in free}
        started = time.time()
        if not (due := sorted(n for n in free if n not in rests or rests[n].until <= started)):
            return
        for node, greeting in self._greet_nodes(due).items():
            earlier = rests.pop(node, None)
            if cause := self._seat(node, greeting):
                hellos, now = earlier.hellos + 1 if earlier else 1, time.time()
                rests[node] = _Rest(cause, hellos, now + (now - started + self._poll) * 2**hellos)
                if hellos == 1:
                    self._progress.say(f"A node cannot join. {self._about(node, cause)}")

    def _wait_for_clients(self, count: int, among: Sequence[int] | None = None) -> None:
        """Until so many are present, too few can come back, or the timeout."""
        deadline, told = time.time() + self._timeout, False
        wanted = set(self.everyone if among is None else among)
        self.readmit()
        while (missing := count - len(wanted & self._greetings.keys())) > 0:
            awaited = sorted(wanted.intersection(self._awaited()))
            if missing > len(awaited) or time.time() > deadline:
                return
            if not told and not self.simulated:
                names = listed(self.names[client] for client in awaited)
                self._progress.say(f"Waiting up to {self._timeout:g} s for {names}.")
            told = True
            time.sleep(self._poll)
            self.readmit()

    def gather(self, count: int, wait: bool = True) -> None:
        """Readmit whoever is back, and wait for more if fewer than `count` are present."""
        self._wait_for_clients(count if wait else 0)
        self.require(count)

    def wait_for(self, clients: Sequence[int]) -> None:
        """Until these very clients are present. Fails if they do not come in time."""
        self._wait_for_clients(len(clients), clients)
        self.require_all(clients)

    def require(self, count: int) -> None:
        """Fail unless this many clients are present."""
        if len(self._greetings) < count:
            if not self._greetings and set(self._causes.values()) == {HELD_BACK}:
                raise FedrecError(
                    f"On every client, {HELD_BACK}. If training has diverged, lower learning-rate "
                    "or, under epsilon, server-step."
                )
            absent = [client for client in self.everyone if client not in self._greetings]
            nodes = "".join(f" {self._about(n, rest.cause)}" for n, rest in self._rests.items())
            raise ClientsLost(
                f"{len(self._greetings)} of {len(self.everyone)} clients are left, and {count} are "
                f"needed. {self.explain(absent)}{nodes}"
            )

    def require_all(self, called: Sequence[int]) -> None:
        """Fail if any of these clients has been lost."""
        if lost := sorted(set(called) - set(self.present)):
            raise ClientsLost(f"Lost {self.explain(lost)}")

    def lose(self, clients: Sequence[int], cause: str) -> None:
        """Count clients as absent until they say hello again."""
        for client in clients:
            self._greetings.pop(client, None)
            self._failures[client] += 1
            self._causes[client] = cause

    def forgive(self, clients: Sequence[int]) -> None:
        """Forget the failures of clients that have since completed a round."""
        for client in clients:
            del self._failures[client]

    def explain(self, clients: Sequence[int]) -> str:
        """Why these clients are absent."""
        by_cause: dict[str, list[str]] = {}
        for client in clients:
            cause = self._causes.get(client, "not online")
            by_cause.setdefault(cause, []).append(self.names[client])
        return " ".join(f"{listed(names, 4)}: {cause}." for cause, names in by_cause.items())

    def exchange(
        self, task: Task, calls: Sequence[Call], dropped: Set[int] = frozenset()
    ) -> Iterator[tuple[list[int], Reply]]:
        """Replies in the order of the calls. Clients that give none are lost.

        The `dropped` ones of a simulation are on the roster, but their message never arrives.
        """
        roster = self._roster([] if task == Task.HELLO else [c for _, of in calls for c in of])
        requests = [
            (node, Request(task, self.setting, roster, question, part))
            for question, clients in calls
            for node, part in self._routes([client for client in clients if client not in dropped])
        ]
        for request, reply in self._deliver(requests):
            if isinstance(reply, str):
                self.lose(request.clients, split_site(reply)[1])
                continue
            for client in reply.failures.keys() & request.clients:
                self.lose([client], shortened(reply.failures[client]))
            if answered := [client for client in request.clients if client not in reply.failures]:
                yield answered, reply

    def _roster(self, clients: list[int]) -> Roster:
        members = [] if self.simulated else clients
        return Roster(
            len(clients),
            self.keys(clients),
            secrets.token_hex(16),
            time.time() + self._timeout,
            self.envelopes,
            [self._greetings[client].signature for client in members],
            members,
        )

    def _routes(self, clients: list[int]) -> list[tuple[int, list[int]]]:
        if not self.simulated or not clients:
            return [(self._node_of[client], [client]) for client in clients]
        nodes = sorted(self.grid.get_node_ids())
        fewest = 1 if self.policy.masked else math.ceil(len(clients) / _UNSUMMED_CLIENTS)
        fewest = len(clients) if self.apart else fewest
        parts = np.array_split(clients, min(len(clients), max(len(nodes), fewest)))
        return [(nodes[place % len(nodes)], part.tolist()) for place, part in enumerate(parts)]

    def _deliver(
        self, requests: list[tuple[int, Request]]
    ) -> Iterator[tuple[Request, Reply | str]]:
        traffic, started = self.traffic, time.perf_counter()
        traffic.exchanges += 1
        for request, reply in deliver(self.grid, requests, self._poll):
            sent = sum(array.nbytes for array in request.question.arrays.values())
            traffic.bytes_down += (sent + len(self.setting.public)) * len(request.clients)
            if isinstance(reply, Reply) and reply.uploads:
                traffic.bytes_up += reply.uploads[0].nbytes * len(request.clients)
            yield request, reply
        name = requests[0][1].question.name
        traffic.seconds[name] = traffic.seconds.get(name, 0.0) + time.perf_counter() - started
        self._checkpoints.save("traffic", vars(traffic))
