"""Sending requests over Flower's Grid and waiting, for a bounded time, for what comes back."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from flwr.app import ArrayRecord, Message
from flwr.serverapp import Grid

from fedrec_flwr.data.text import printable
from fedrec_flwr.protocol import Greeting, Reply, Request, Task, held, to_record

NO_REPLY = "no reply before the timeout"
_UNREADABLE = (KeyError, TypeError, ValueError, EOFError, AttributeError, MemoryError)
_EXPIRED, _NODE_OFFLINE = 3, 5  # Flower's error codes


@dataclass
class Traffic:
    """Totals over the run and all clients; bytes are those of arrays, shares and the catalogue."""

    exchanges: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: dict[str, float] = field(default_factory=dict)  # by what was asked


class Transport:
    """It leaves out of a message the large arrays that its node has said it holds."""

    def __init__(self, grid: Grid, traffic: Traffic, poll: float) -> None:
        self._grid, self._traffic, self._poll = grid, traffic, poll
        self._holds: dict[int, list[str]] = {}  # by node
        self._digests = held.SentDigests()

    def deliver(
        self, requests: Sequence[tuple[int, Request]]
    ) -> Iterator[tuple[Request, Reply | str]]:
        """Each node's reply, or why there is none, in the order of the requests."""
        for (node, request), reply in zip(requests, self._replies(requests), strict=True):
            if isinstance(reply, str) and reply.endswith(held.NOT_HELD):
                self._holds.pop(node, None)
                (reply,) = self._replies([(node, request)])
            if isinstance(reply, Reply):
                self._holds[node] = reply.holds
                each = reply.uploads[0].nbytes if reply.uploads else 0
                self._traffic.bytes_up += each * len(request.clients) + sum(map(len, reply.shares))
            yield request, reply

    def _messages(self, requests: Sequence[tuple[int, Request]], deadline: float) -> list[Message]:
        records: dict[tuple[int, frozenset[str]], ArrayRecord] = {}
        messages = []
        for node, request in requests:
            arrays, public = request.question.arrays, request.setting.public
            holds, digests = self._holds.get(node, []), self._digests.of(arrays)
            left_out = {name: digest for name, digest in digests.items() if digest in holds}
            sent = {name: array for name, array in arrays.items() if name not in left_out}
            if (key := (id(arrays), frozenset(left_out))) not in records:
                records[key] = to_record(sent)
            held_public = digest if (digest := held.public_digest(public)) in holds else None
            size = sum(array.nbytes for array in sent.values()) + len(held_public or public)
            self._traffic.bytes_down += size * len(request.clients)
            content = request.pack(records[key], left_out, held_public)
            ttl = max(deadline - time.time(), 1)
            messages.append(Message(content, node, request.task.message_type, ttl=ttl))
        return messages

    def _replies(self, requests: Sequence[tuple[int, Request]]) -> Iterator[Reply | str]:
        grid, deadline = self._grid, max(request.roster.deadline for _, request in requests)
        messages = self._messages(requests, deadline)
        sent = list(grid.push_messages(messages))
        if len(sent) != len(messages):
            sent = [message.metadata.message_id for message in messages]
        waiting = {name for name in sent if name}
        del messages
        arrived: dict[str, Message] = {}
        for name, (_, request) in zip(sent, requests, strict=True):
            while name in waiting:
                pulled = {m.metadata.reply_to_message_id: m for m in grid.pull_messages(waiting)}
                arrived |= pulled
                waiting -= pulled.keys()
                if not pulled:
                    if time.time() > deadline:
                        waiting.clear()
                    time.sleep(self._poll)
            yield _opened(request, arrived.pop(name, None)) if name else "not online"


def _opened(request: Request, message: Message | None) -> Reply | str:
    if message is None:
        return NO_REPLY
    if message.has_error():
        error = message.error
        if error.code == _NODE_OFFLINE:
            return "its node went offline"
        if error.code == _EXPIRED:
            return NO_REPLY
        return shortened(error.reason or f"error {error.code}")
    try:
        reply = Reply.unpack(message.content)
    except _UNREADABLE:
        return "its reply is unreadable"
    greetings = len(request.clients) if request.task == Task.HELLO else 0
    if greetings and reply.failures:
        return "its reply is unreadable"
    if len(reply.greetings) != greetings or not all(map(_well_formed, reply.greetings)):
        return "its reply is unreadable"
    return reply


def shortened(reason: str) -> str:
    """A client's own words, fit for a log line."""
    return printable(reason[:300]).rstrip(".")


def _well_formed(greeting: Greeting) -> bool:
    """A malformed key would make every other client fail."""
    texts = greeting.identity, greeting.name, greeting.key, greeting.signature
    typed = all(isinstance(text, str) for text in texts) and isinstance(greeting.standing, dict)
    return typed and bool(re.fullmatch(r"([0-9a-f]{64})?", greeting.key))
