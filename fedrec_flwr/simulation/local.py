"""The in-process runtime: a Grid that calls the ClientApp directly."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable

from flwr.app import Context, Message, RecordDict

from client_app.app import app
from fedrec_flwr.protocol import IN_PROCESS, WITH_MASKS
from server_app.exchange.grid import SimpleGrid
from server_app.flower_internals import allow_messages, set_message_id

_NODE = 2
Handler = Callable[[Message, Context], Message]


def with_masks(message: Message, context: Context) -> Message:
    """The ClientApp as on other machines: it masks, and the server runs the whole floored sum."""
    return app(message, Context(1, context.node_id, {IN_PROCESS: WITH_MASKS}, RecordDict(), {}))


class LocalGrid(SimpleGrid):
    """One node, which answers a message when its reply is pulled: few replies are held at once."""

    def __init__(self, client_app: Handler | None = None) -> None:
        super().__init__()
        allow_messages()
        self._client_app: Handler = client_app or app
        self._context = Context(1, _NODE, {IN_PROCESS: True}, RecordDict(), {})
        self._pending: dict[str, Message] = {}
        self._names = map(str, itertools.count())

    def get_node_ids(self) -> list[int]:
        return [_NODE]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        names = []
        for message in messages:
            set_message_id(message, name := next(self._names))
            self._pending[name] = message
            names.append(name)
        return names

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        wanted = set(message_ids)
        name = next((name for name in self._pending if name in wanted), None)
        return [] if name is None else [self._client_app(self._pending.pop(name), self._context)]
