"""What every request passes first: its host name, its token and its size. It is counted too."""

from __future__ import annotations

import hmac
import ipaddress
import json
import re
import time
from collections.abc import Collection, Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedrec_flwr.serving.schemas import MOST_BYTES

DOCS_FILES = "/docs-files"
_OPEN_PATHS = ("/", "/docs", "/openapi.json", "/health")  # they hold no data without the token
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach the address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def problem(
    status: int, error: str, field: str | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    """In ASCII, since it may quote text that is no valid Unicode."""
    return Response(
        json.dumps({"error": error, "field": field}), status, headers, "application/json"
    )


class Guard:
    """`hosts` keeps out a web page whose own name has been pointed at this machine."""

    def __init__(
        self,
        app: ASGIApp,
        hosts: Collection[str] | None,
        token: str | None,
        metrics: CollectorRegistry,
    ) -> None:
        self._app, self._token = app, token and token.encode()
        self._hosts = hosts and re.compile(f"({'|'.join(map(re.escape, hosts))})(:\\d+)?".encode())
        self._count = Counter("fedrec_requests", "Replies.", ["route", "status"], registry=metrics)
        self._seconds = Histogram(
            "fedrec_request_seconds",
            "Time to reply.",
            ["route"],
            registry=metrics,
            buckets=_SECONDS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            refusal = self._refusal(scope)
            if refusal is None and scope["method"] == "POST":
                receive, refusal = await _read_ahead(receive)
            await (refusal or self._app)(scope, receive, noting)
        finally:
            route = getattr(scope.get("route"), "path", "other")  # never text that a client chose
            self._count.labels(route, status).inc()
            self._seconds.labels(route).observe(time.perf_counter() - started)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, path = dict(scope["headers"]), scope["path"]
        if self._hosts and not self._hosts.fullmatch(headers.get(b"host", b"").lower()):
            return problem(400, "This service answers only to localhost and its address.", "Host")
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        scope["trusted"] = trusted = not self._token or (
            scheme.lower() == b"bearer" and hmac.compare_digest(given, self._token)
        )
        if trusted or path in _OPEN_PATHS or path.startswith(f"{DOCS_FILES}/"):
            return None
        challenge = {"WWW-Authenticate": "Bearer"}
        return problem(401, "Send Authorization: Bearer TOKEN.", "Authorization", challenge)


async def _read_ahead(receive: Receive) -> tuple[Receive, Response | None]:
    """The bytes are counted, since a chunked body declares no length."""
    messages, size = list[Message](), 0
    while not messages or messages[-1].get("more_body"):
        messages.append(await receive())
        if (size := size + len(messages[-1].get("body", b""))) > MOST_BYTES:
            return receive, problem(413, f"A body may have {MOST_BYTES:,} bytes at most.", "body")
    messages.reverse()

    async def again() -> Message:
        return messages.pop() if messages else await receive()

    return again, None
