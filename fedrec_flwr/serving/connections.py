"""A client that stalls, while it sends or while it reads, loses its connection."""

from __future__ import annotations

import asyncio
import json
import os
from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

PATIENCE = 10.0  # seconds for a whole request to arrive, and for more of a reply to be taken
LAST_PATIENCE = 2.0  # once the service is stopping
_LOOK = 0.5
_MOST_HEAD_BYTES = 2**17
# The others are for reading runs and data.
_MOST_CONNECTIONS = min(os.sysconf("SC_OPEN_MAX") * 3 // 4 if os.name == "posix" else 384, 2048)


class Connection(HttpToolsProtocol):
    """uvicorn's own limits neither the time nor the size of a request's head, nor a body's time."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._since, self._patience = self.loop.time(), PATIENCE
        self._in_head, self._head_bytes = False, 0
        self._watch = self.loop.call_later(_LOOK, self._look)
        if len(self.connections) > _MOST_CONNECTIONS:
            waiting = (c for c in self.connections if isinstance(c, Connection) and c._is_waiting)
            oldest = min(waiting, key=lambda connection: connection._since)
            self.connections.discard(oldest)
            oldest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        was_in_head = self._in_head
        super().data_received(data)
        # A read that begins with another request does not count, since most may be that one's.
        if was_in_head and self._in_head:
            self._head_bytes += len(data)
            if self._head_bytes > _MOST_HEAD_BYTES:
                self._refuse(431, f"The address and headers may have {_MOST_HEAD_BYTES:,} bytes.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._in_head, self._head_bytes = True, 0
        if not self.flow.write_paused:
            self._since = self.loop.time()

    def on_headers_complete(self) -> None:
        self._in_head = False
        super().on_headers_complete()

    def resume_writing(self) -> None:
        self._since = self.loop.time()
        super().resume_writing()

    def shutdown(self) -> None:
        self._patience = min(PATIENCE, self.loop.time() - self._since + LAST_PATIENCE)
        super().shutdown()

    @property
    def _is_waiting(self) -> bool:
        """For the client, and not for the service."""
        cycle = self.cycle
        idle = cycle is None or cycle.response_complete
        return idle or cycle.more_body or self.flow.write_paused

    def _look(self) -> None:
        self._watch = self.loop.call_later(_LOOK, self._look)
        if not self._is_waiting:
            self._since = self.loop.time()
        elif self.loop.time() - self._since > self._patience:
            if self.transport.is_closing():  # which waits for the client to read
                self.transport.abort()
            else:
                self._refuse(408, f"A request must arrive within {PATIENCE:g} seconds.")

    def _refuse(self, status: int, error: str) -> None:
        unanswered = self._in_head or (self.cycle is not None and not self.cycle.response_started)
        if unanswered and not self.transport.is_closing():
            body = json.dumps({"error": error, "field": None})
            head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nconnection: close\r\n"
            head += f"content-type: application/json\r\ncontent-length: {len(body)}\r\n"
            self.transport.write(f"{head}\r\n{body}".encode())
        self.transport.close()
