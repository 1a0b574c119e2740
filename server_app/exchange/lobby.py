"""The nodes that serve no client: who of them is online, and what they answer to a hello."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from flwr.serverapp import Grid

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.text import printable
from fedrec_flwr.errors import Resumable
from fedrec_flwr.privacy.masks import FEWEST_CLIENTS
from fedrec_flwr.protocol import Greeting, Reply, split_site
from fedrec_flwr.system.progress import Progress
from server_app.exchange.transport import NO_REPLY

_GRACE = 20  # seconds since the last node came; nodes that start together arrive about so far apart


@dataclass
class _Rest:
    """A node that is online but no use. Each hello to it holds up the run, so they thin out."""

    cause: str
    hellos: int
    until: float


@dataclass
class Lobby:
    """`say_hello` gives these nodes' replies in a run of so many clients, or why there is none."""

    grid: Grid
    say_hello: Callable[[Sequence[int], int], list[Reply | str]]
    progress: Progress
    timeout: float
    poll: float
    left_out: dict[int, str] = field(default_factory=dict)  # why, by node, in the roll call
    _names: dict[int, str] = field(default_factory=dict)
    _rests: dict[int, _Rest] = field(default_factory=dict)

    def roll_call(self, config: RunConfig) -> dict[int, Greeting]:
        """The sites with which a run begins, by node."""
        expected = None if config.whoever_is_online else config.clients
        needed = _fewest_to_begin(config)
        nodes = self._wait_for_nodes(needed, expected)
        if expected and len(nodes) > expected:
            raise Resumable(
                f"{len(nodes)} nodes are online, but clients={expected}. Match them, or give "
                "clients='auto'."
            )
        rebuilds = config.continue_from == "none"  # that takes every site's consent
        while True:  # a site's terms depend on the number of its partners
            answers = self._greet(nodes, len(nodes))
            met = {node: answer for node, answer in answers.items() if isinstance(answer, Greeting)}
            refused = {node: answer for node, answer in answers.items() if isinstance(answer, str)}
            if not rebuilds and len(nodes) > needed:
                refused |= _with_another_log(met)
            if not refused:
                break
            self.left_out |= {node: self._about(node, cause) for node, cause in refused.items()}
            nodes = [node for node in nodes if node not in refused]
            if rebuilds or len(nodes) < needed:
                causes = " ".join(sorted(set(self.left_out.values())))
                raise Resumable(f"Not every node can take part. {causes}")
        for cause in self.left_out.values():
            self.progress.say(f"The run goes on without {cause}")
        return met

    def _wait_for_nodes(self, needed: int, expected: int | None) -> list[int]:
        """Where nodes are still arriving, or some are expected, the others get a moment."""
        deadline, grace, count = time.time() + self.timeout, None, None
        while True:
            nodes = sorted(self.grid.get_node_ids())
            if len(nodes) >= (expected or needed) and (expected or grace is None):
                return nodes
            if grace is None or len(nodes) != count:
                grace, count = min(time.time() + _GRACE, deadline), len(nodes)
                of = f"of {expected}" if expected else f"of at least {needed}"
                self.progress.say(f"Waiting: {count} {of} nodes are online.")
            if len(nodes) >= needed and time.time() > grace:
                return nodes
            if time.time() > deadline:
                raise Resumable(
                    f"Only {len(nodes)} of {expected or needed} nodes came online in time, and "
                    f"min-clients is {needed}."
                )
            time.sleep(self.poll)

    def _greet(self, nodes: Sequence[int], clients: int) -> dict[int, Greeting | str]:
        answers: dict[int, Greeting | str] = {}
        for node, reply in zip(nodes, self.say_hello(nodes, clients), strict=True):
            if isinstance(reply, str):
                name, answers[node] = split_site(reply)
            else:
                name, answers[node] = reply.greetings[0].name, reply.greetings[0]
            if name:
                self._names[node] = printable(name[:60])
        return answers

    def _about(self, node: int, cause: str) -> str:
        """Only a node that has never said a word goes by its number."""
        return f"{self._names.get(node, f'Node {node}')}: {cause}."

    def _free(self, busy: Collection[int]) -> list[int]:
        return sorted(set(self.grid.get_node_ids()) - {*busy, *self.left_out})

    def admit(
        self, busy: Collection[int], clients: int, seat: Callable[[int, Greeting], str | None]
    ) -> None:
        """Greet the free nodes. `seat` says why a node cannot serve, or `None` if it now does."""
        free, started = self._free(busy), time.time()
        rests = self._rests = {node: rest for node, rest in self._rests.items() if node in free}
        if not (due := [n for n in free if n not in rests or rests[n].until <= started]):
            return
        for node, answer in self._greet(due, clients).items():
            earlier = rests.pop(node, None)
            if cause := answer if isinstance(answer, str) else seat(node, answer):
                hellos, now = earlier.hellos + 1 if earlier else 1, time.time()
                rests[node] = _Rest(cause, hellos, now + (now - started + self.poll) * 2**hellos)
                if hellos == 1:
                    self.progress.say(f"A node cannot join. {self._about(node, cause)}")

    def latecomers(self, busy: Collection[int], clients: int) -> dict[int, Greeting]:
        """The free nodes that greet. One that has been silent would only hold up the run."""
        silent = {node for node, rest in self._rests.items() if rest.cause == NO_REPLY}
        nodes = self._free({*busy, *silent})
        answers = self._greet(nodes, clients) if nodes else {}
        return {node: answer for node, answer in answers.items() if isinstance(answer, Greeting)}

    def explain(self) -> str:
        """Why the free nodes serve no client."""
        return " ".join(self._about(node, rest.cause) for node, rest in self._rests.items())


def _fewest_to_begin(config: RunConfig) -> int:
    """A given number of clients is awaited in full, unless `min-clients` is given too."""
    if not (config.whoever_is_online or config.min_clients):
        return config.clients
    return max(config.min_clients or 0, FEWEST_CLIENTS if config.masked else min(config.clients, 2))


def _with_another_log(met: dict[int, Greeting]) -> dict[int, str]:
    """A site that has missed a rebuild must not stop the others."""
    logs = {node: log for node, greeting in met.items() if (log := greeting.standing.get("log"))}
    common = Counter(map(str, logs.values())).most_common(1)
    if not common or 2 * common[0][1] <= len(logs):
        return {}
    cause = f"it keeps another log than {common[0][0]}, and can join again with a rebuild"
    return {node: cause for node, log in logs.items() if log != common[0][0]}
