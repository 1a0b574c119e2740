"""Starting the service on an address, safely."""

from __future__ import annotations

import gc
import logging
import socket
import threading
from pathlib import Path

import uvicorn
from threadpoolctl import threadpool_limits

from fedrec_flwr.errors import FedrecError
from fedrec_flwr.serving.app import build_app
from fedrec_flwr.serving.connections import LAST_PATIENCE, Connection
from fedrec_flwr.serving.following import Follower, log
from fedrec_flwr.serving.guard import is_loopback

SHORTEST_TOKEN = 16


def serve(
    run: Path,
    *,
    host: str,
    port: int,
    token: str | None,
    data: str | None,
    site: str | None,
    new_items: Path | None,
    poll: float,
    cache_mib: int,
    access_log: bool,
) -> None:
    """Until the process is told to stop."""
    _check_token(host, token)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    gc.freeze()  # the libraries' objects, which each swap's collection would walk while all waits
    threadpool_limits(1, "blas")  # its idle threads spin, and take the core that speaks HTTP
    follower = Follower(run, data, new_items, cache_mib * 2**20, site)
    name = f"[{host}]" if ":" in host else host
    # A token keeps other web pages out too, and a proxy passes the public name on.
    hosts = None if token else ("localhost", "127.0.0.1", "[::1]", name)
    app = build_app(follower, hosts, token)
    level = "info" if access_log else "warning"
    config = uvicorn.Config(
        app,
        http=Connection,
        log_level=level,
        access_log=access_log,
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=int(3 * LAST_PATIENCE),
    )
    stop = threading.Event()
    with _listening(host, port) as listener:
        threading.Thread(target=follower.follow, args=(stop, poll), daemon=True).start()
        print(f"http://{name}:{listener.getsockname()[1]}", flush=True)
        try:
            uvicorn.Server(config).run([listener])
        finally:
            stop.set()


def _check_token(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise FedrecError(
            f"--host {host!r} can be reached from other machines, and a user's list reveals their "
            "history. Give a secret with --token-file or FEDREC_TOKEN."
        )
    if token is not None and not (
        len(token) >= SHORTEST_TOKEN and token.isascii() and token.isprintable()
    ):
        raise FedrecError(
            f"The token must be one line of {SHORTEST_TOKEN} or more ASCII characters. Make one "
            "with: openssl rand -hex 32"
        )


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise FedrecError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
