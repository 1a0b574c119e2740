"""What every request passes first: its host name, its token and its size. It is counted too."""

from __future__ import annotations

import hmac
import ipaddress
import json
import re
import time
from collections.abc import Collection, Mapping

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedrec_flwr.runs.request import BadField
from fedrec_flwr.serving.following import log
from fedrec_flwr.serving.lists import ROUTES, ListRoutes, Unreadable
from fedrec_flwr.serving.metrics import Metrics
from fedrec_flwr.serving.schemas import MOST_BYTES

DOCS_FILES, PAGE_FILES = "/docs-files", "/page"
FAILED = "The request failed; the service's log says why."
_OPEN_PATHS = ("/", "/docs", "/openapi.json", "/health")  # they hold no data without the token
_OPEN_FOLDERS = (f"{DOCS_FILES}/", f"{PAGE_FILES}/")
_JSON = re.compile(rb"application/([\w.-]+\+)?json\s*(;.*)?", re.IGNORECASE)
_MOST_HELD = 8 * MOST_BYTES  # of all bodies that are being read or answered
_SMALL_BODY = 2**16  # is taken all the same, so that stalled uploads stop no ordinary request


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
        lists: ListRoutes,
        hosts: Collection[str] | None,
        token: str | None,
        metrics: Metrics,
    ) -> None:
        self._app, self._lists, self._metrics = app, lists, metrics
        self._token, self._held = token and token.encode(), 0
        self._hosts = hosts and re.compile(f"({'|'.join(map(re.escape, hosts))})(:\\d+)?".encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, headers = time.perf_counter(), 500, dict(scope["headers"])

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            reply = self._refusal(scope, headers)
            if reply is None and scope["path"] in ROUTES:
                reply = await self._list(scope, headers, receive)
            await (reply or self._app)(scope, receive, noting)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            route = scope["path"] if scope["path"] in ROUTES else route
            self._metrics.replied(route, status, time.perf_counter() - started)

    def _refusal(self, scope: Scope, headers: dict[bytes, bytes]) -> Response | None:
        if self._hosts and not self._hosts.fullmatch(headers.get(b"host", b"").lower()):
            cause = "Without a token, this service answers only to localhost and its address."
            return problem(400, cause, "Host")
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        scope["trusted"] = trusted = not self._token or (
            scheme.lower() == b"bearer" and hmac.compare_digest(given, self._token)
        )
        if trusted or scope["path"] in _OPEN_PATHS or scope["path"].startswith(_OPEN_FOLDERS):
            return None
        wrong = scheme.lower() == b"bearer" and given
        cause = "The token is wrong." if wrong else "Send Authorization: Bearer TOKEN."
        return problem(401, cause, "Authorization", {"WWW-Authenticate": "Bearer"})

    async def _list(self, scope: Scope, headers: dict[bytes, bytes], receive: Receive) -> Response:
        """The body's bytes are counted, since a chunked one declares no length."""
        if scope["method"] not in ("GET", "POST"):
            return problem(405, "Method Not Allowed.", None, {"Allow": "GET, POST"})
        body, more = bytearray(), scope["method"] == "POST"
        refusal = self._too_large(int(headers.get(b"content-length", 0)))
        try:
            while more and not refusal:
                if (message := await receive())["type"] == "http.disconnect":
                    return problem(408, "The body did not arrive.", "body")
                body += (part := message.get("body", b""))
                self._held += len(part)
                more, refusal = message.get("more_body", False), self._too_large(len(body))
            # A web page can send any other type to loopback without the browser asking first.
            if not refusal and body and not _JSON.fullmatch(headers.get(b"content-type", b"")):
                refusal = problem(415, "Send Content-Type: application/json.", "Content-Type")
            return refusal or await self._lists.reply(scope, bytes(body))
        except BadField as error:
            return problem(400 if isinstance(error, Unreadable) else 422, str(error), error.name)
        except Exception:
            log.exception("A request for %s failed.", scope["path"])
            return problem(500, FAILED)
        finally:
            self._held -= len(body)

    def _too_large(self, size: int) -> Response | None:
        if size > MOST_BYTES:
            return problem(413, f"A body may have {MOST_BYTES:,} bytes at most.", "body")
        if size > _SMALL_BODY and self._held > _MOST_HELD:
            cause = "Too many large bodies are arriving at once. Try again."
            return problem(503, cause, "body", {"Retry-After": "1"})
        return None
