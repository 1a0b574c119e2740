"""The clients of a run: who they are, which node serves each, and who is present.

In a simulation any node serves any client, so the number of clients is not tied to Flower's.
"""

from __future__ import annotations

import math
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.serverapp import Grid

from fedrec_flwr.data.text import listed, printable
from fedrec_flwr.errors import FedrecError, Resumable
from fedrec_flwr.models.base import Question
from fedrec_flwr.privacy.group_key import Envelopes
from fedrec_flwr.privacy.policy import UploadPolicy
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
from fedrec_flwr.system.progress import Progress
from server_app.checkpoints import Checkpoints
from server_app.exchange.lobby import Lobby
from server_app.exchange.transport import Traffic, Transport, shortened

Call = tuple[Question, list[int]]  # what is asked, and of which clients
_HELLO = Question("hello", {})
_MOST_FAILURES = 3  # with no completed round between them; such a client would spoil every round
_UNSUMMED_CLIENTS = 64  # in one message, where each client's upload comes back apart


class ClientsLost(Resumable):
    """An exchange cannot be completed without these clients."""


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
        self.names: list[str] = []  # a simulation may give them before `greet`
        self.apart = False  # whether each simulated client gets a message of its own
        self.envelopes: Envelopes | None = None
        self._greetings: dict[int, Greeting] = {}  # of those who are present
        self._node_of: dict[int, int] = {}
        self._failures: Counter[int] = Counter()
        self._causes: dict[int, str] = {}
        self._closing: list[tuple[Question, set[str]]] = []  # each with the identities that had it
        self._timeout = setting.config.timeout or (86_400 if self.simulated else 600)
        self._poll = 0.005 if self.simulated else 0.25
        self._transport = Transport(grid, self.traffic, self._poll)
        self._lobby = Lobby(grid, self._say_hello, progress, self._timeout, self._poll)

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

    @property
    def left_out(self) -> list[str]:
        """The sites that were online at the start and take no part, each with its reason."""
        return sorted(self._lobby.left_out.values())

    def greet(self) -> list[Greeting]:
        """Meet the clients; when resuming, those of `identities` who come in time."""
        if self.simulated:
            self.identities = [str(client) for client in self.everyone]
            self.names = self.names or [f"client {client}" for client in self.everyone]
            self._wait_for_a_node()
            self.gather(len(self.everyone))
        elif self.identities:
            self._settle_count()
            self._wait_for_clients(len(self.everyone))
        else:
            self._found()
        return [self._greetings[client] for client in self.present]

    def _found(self) -> None:
        greetings = self._lobby.roll_call(self.setting.config)
        # Shorter names first, so that site-10 follows site-9 as client 10 follows client 9.
        met = sorted(greetings.values(), key=lambda one: (len(one.name), one.name, one.identity))
        self.identities = [greeting.identity for greeting in met]
        names = [printable(greeting.name[:60]) for greeting in met]
        self.names = [f"{n} ({c})" if names.count(n) > 1 else n for c, n in enumerate(names)]
        if len(set(self.identities)) < len(met):
            raise Resumable(
                "Two nodes share one state folder, or a copy of it. Each needs its own."
            )
        self._settle_count()
        for node, greeting in greetings.items():
            self._seat(node, greeting)
        self._progress.say(f"{len(met)} sites take part: {listed(self.names, 20)}.")

    def _settle_count(self) -> None:
        self.change(config=self.setting.config.changed(clients=len(self.identities)))
        self.policy = replace(self.policy, clients=len(self.identities))

    def _wait_for_a_node(self) -> None:
        deadline = time.time() + min(self._timeout, 600)
        while not list(self.grid.get_node_ids()):
            if time.time() > deadline:
                raise Resumable("No simulated node came online in time.")
            time.sleep(self._poll)

    def _say_hello(self, nodes: Sequence[int], clients: int) -> list[Reply | str]:
        setting = replace(self.setting, config=self.setting.config.changed(clients=clients))
        hello = Request(Task.HELLO, setting, self._roster({}), _HELLO, [0])
        return [reply for _, reply in self._deliver([(node, hello) for node in nodes])]

    def _seat(self, node: int, greeting: Greeting) -> str | None:
        """Why the node cannot serve an absent client; `None` if it now does."""
        if greeting.identity not in self.identities:
            return "it is not one of this run's sites, or has lost its state folder"
        client = self.identities.index(greeting.identity)
        if client not in self._awaited():
            return f"{self.names[client]} is present already, or has failed too often"
        self._greetings[client], self._node_of[client] = greeting, node
        return None

    @property
    def _busy_nodes(self) -> list[int]:
        return [self._node_of[client] for client in self._greetings]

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
            self._lobby.admit(self._busy_nodes, len(self.everyone), self._seat)
        for client in awaited:
            if client in self._greetings and client in self._causes:
                del self._causes[client]
                self._progress.say(f"{self.names[client]} has rejoined.")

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

    def wait_for(self, clients: Sequence[int], wait: bool = True) -> None:
        """Until these very clients are present. Fails if they do not come in time."""
        self._wait_for_clients(len(clients) if wait else 0, clients)
        self.require(len(clients))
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
            raise ClientsLost(
                f"{len(self._greetings)} of {len(self.everyone)} clients are left, and {count} are "
                f"needed. {self.explain(absent)} {self._lobby.explain()}".rstrip()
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
        self,
        task: Task,
        calls: Sequence[Call],
        dropped: Set[int] = frozenset(),
        param_of: Callable[[int], str] | None = None,
    ) -> Iterator[tuple[list[int], Reply]]:
        """Replies in the order of the calls. Clients that give none are lost.

        The `dropped` ones of a simulation are on the roster, but their message never arrives.
        With `param_of`, a question's parameters are what it gives for each client, by number.
        """
        called = [] if task == Task.HELLO else [client for _, of in calls for client in of]
        roster = self._roster({client: self._greetings[client] for client in sorted(called)})
        setting, requests = self.setting, []
        if task == Task.UNMASK and not self.simulated:  # a site needs no catalogue for it
            setting = replace(setting, public=b"")
        for question, clients in calls:
            for node, part in self._routes([c for c in clients if c not in dropped]):
                params = {str(c): param_of(c) for c in part} if param_of else question.params
                asked = replace(question, params=params)
                requests.append((node, Request(task, setting, roster, asked, part)))
        for request, reply in self._deliver(requests):
            if isinstance(reply, str):
                self.lose(request.clients, split_site(reply)[1])
                continue
            for client in reply.failures.keys() & request.clients:
                self.lose([client], shortened(reply.failures[client]))
            if answered := [client for client in request.clients if client not in reply.failures]:
                yield answered, reply

    def catch_up(self, question: Question, served: Sequence[int] = (), last: bool = True) -> None:
        """With the `last` of a run's closing questions, each site that is online gets all of them.

        That includes the sites that the run began without. They test the model, and send no sum.
        """
        self._closing.append((replace(question, expects={}), {self.identities[c] for c in served}))
        if self.simulated or not last:
            return
        self.readmit()
        sites = {self._node_of[c]: (c, greeting) for c, greeting in self._greetings.items()}
        for node, greeting in self._lobby.latecomers(list(sites), len(self.everyone)).items():
            self._progress.say(f"{printable(greeting.name[:60])} came too late for the run.")
            sites[node] = len(self.everyone), greeting
        for asked, had in self._closing:
            requests = []
            for node, (client, greeting) in sites.items():
                if greeting.identity not in had:  # a site answers only among its partners
                    roster = self._roster(self._greetings | {client: greeting})
                    request = Request(Task.FINISH, self.setting, roster, asked, [client])
                    requests.append((node, request))
            replies = [reply for _, reply in self._deliver(requests)] if requests else []
            for (node, _), reply in zip(requests, replies, strict=True):
                if isinstance(reply, str):
                    name = printable(sites.pop(node)[1].name[:60])
                    self._progress.say(f"{name} lacks the model: {split_site(reply)[1]}.")

    def count_skipped(self, exchanges: int, bytes_up: int, bytes_down: int = 0) -> None:
        """Add what the masks would take that one process skips."""
        self.traffic.exchanges += exchanges
        self.traffic.bytes_up += bytes_up
        self.traffic.bytes_down += bytes_down
        self._checkpoints.save("traffic", vars(self.traffic))

    def _roster(self, greetings: Mapping[int, Greeting]) -> Roster:
        members = [] if self.simulated else list(greetings)
        return Roster(
            len(greetings),
            [greeting.key for greeting in greetings.values() if greeting.key],
            secrets.token_hex(16),
            time.time() + self._timeout,
            self.envelopes,
            [greetings[client].signature for client in members],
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
        yield from self._transport.deliver(requests)
        name = requests[0][1].question.name
        traffic.seconds[name] = traffic.seconds.get(name, 0.0) + time.perf_counter() - started
        self._checkpoints.save("traffic", vars(traffic))
