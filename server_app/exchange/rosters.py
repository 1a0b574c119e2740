"""The clients to whom a question was put. They would refuse it among others."""

from __future__ import annotations

from server_app.checkpoints import Checkpoints


class Rosters:
    """Of each kind of topic, only the latest can come up again."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self._checkpoints = checkpoints
        self._latest = checkpoints.load("rosters") or {}

    def of(self, topic: str) -> list[int] | None:
        """Who was asked; `None` if nobody was."""
        asked, clients = self._latest.get(_kind(topic), (None, None))
        return clients if asked == topic else None

    def record(self, topic: str, clients: list[int]) -> None:
        """Before the question goes out: a reply may still come after its sum was given up."""
        if self.of(topic) is None:
            self._latest[_kind(topic)] = topic, sorted(clients)
            self._checkpoints.save("rosters", self._latest)


def _kind(topic: str) -> str:
    return topic.partition("-")[0]
