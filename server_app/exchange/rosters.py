"""The clients to whom a question was put. They would refuse it among others."""

from __future__ import annotations

from collections.abc import Sequence

from server_app.checkpoints import Checkpoints


class Rosters:
    """Of each kind of topic, only the latest can come up again."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self._checkpoints = checkpoints
        self._latest = checkpoints.load("rosters") or {}  # topic, clients, and then the survivors

    def of(self, topic: str) -> list[int] | None:
        """Who was asked; `None` if nobody was. Empty if it can never be asked again."""
        asked, clients, *survivors = self._latest.get(_kind(topic), (None, None))
        if asked != topic:
            return None
        return clients if survivors in ([], [clients]) else []

    def is_whole(self, topic: str) -> bool:
        """Whether it was to be opened over all who were asked. They allow no other sum then."""
        return bool(self.of(topic)) and len(self._latest[_kind(topic)]) > 2

    def record(self, topic: str, clients: list[int]) -> None:
        """Before the question goes out: a reply may still come after its sum was given up."""
        if self.of(topic) is None:
            self._latest[_kind(topic)] = topic, sorted(clients)
            self._checkpoints.save("rosters", self._latest)

    def settle(self, topics: Sequence[str], survivors: list[int]) -> None:
        """Before any client learns over whom the sum of these recorded topics is opened."""
        if unsettled := [kind for kind in map(_kind, topics) if len(self._latest[kind]) == 2]:
            self._latest |= {kind: (*self._latest[kind], survivors) for kind in unsettled}
            self._checkpoints.save("rosters", self._latest)


def _kind(topic: str) -> str:
    return topic.partition("-")[0]
