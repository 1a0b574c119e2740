"""The parts of Flower's Grid that follow from listing nodes, pushing and pulling."""

from __future__ import annotations

from collections.abc import Iterable

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from server_app.flower_internals import Run, empty_run


class SimpleGrid(Grid):
    """For grids whose `pull_messages` gives at least one reply as long as any is due."""

    def __init__(self) -> None:
        self._run = empty_run()

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        sent = list(self.push_messages(messages))
        return [reply for name in sent for reply in self.pull_messages([name])]
