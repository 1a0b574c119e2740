"""Clients that stop halfway, against a service on loopback that the test starts."""

import asyncio
import socket
import time
from contextlib import ExitStack, suppress

import psutil
import pytest
import uvicorn

from fedrec_flwr.serving import answers, connections
from fedrec_flwr.serving.app import build_app
from fedrec_flwr.serving.following import Follower
from fedrec_flwr.serving.schemas import MOST_BYTES

POST = b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


def test_stalled_uploads_hold_up_neither_memory_nor_health_nor_the_end(serving, store):
    upload = POST + b"Content-Length: %d\r\n\r\n" % MOST_BYTES + b" " * (MOST_BYTES - 1)
    with serving(store.path) as http, ExitStack() as stack:
        assert http.get("/recommend").status_code == 200
        memory = psutil.Process(http.process.pid).memory_info
        before = memory().rss
        for _ in range(100):
            client = stack.enter_context(
                socket.create_connection(("127.0.0.1", http.base_url.port))
            )
            with suppress(ConnectionError):
                client.sendall(upload)
        assert http.get("/health").json()["status"] == "ok"
        assert http.post("/recommend", json={"liked": ["i1"]}).status_code == 200
        assert memory().rss - before < 100 * 2**20  # of the 400 MiB that were sent
        http.process.terminate()
        http.process.wait(10)
        assert "Traceback" not in http.log.read_text()


@pytest.fixture
def talk(store, monkeypatch):
    """Run a coroutine, which gets a way to connect, beside a service with little patience."""
    monkeypatch.setattr(connections, "PATIENCE", 0.2)
    monkeypatch.setattr(connections, "_LOOK", 0.02)
    app = build_app(Follower(store.path), None, None)
    config = uvicorn.Config(app, http=connections.Connection, ws="none", log_config=None)
    server = uvicorn.Server(config)

    async def beside(conversation):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            serving = asyncio.create_task(server.serve([listener]))
            try:
                async with asyncio.timeout(60):
                    address = listener.getsockname()
                    await conversation(lambda: asyncio.open_connection(*address), server)
            finally:
                server.should_exit = True
                await serving

    return lambda conversation: asyncio.run(beside(conversation))


def test_a_request_that_stalls_at_any_point_is_ended(talk):
    async def conversation(connect, _):
        for sent, start in (
            (b"", b""),
            (POST, b"HTTP/1.1 408"),
            (POST + b"Content-Length: 9\r\n\r\n{", b"HTTP/1.1 408"),
            (POST + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n", b"HTTP/1.1 408"),
            (POST + b"Content-Length: %d\r\n\r\n" % (MOST_BYTES + 1), b"HTTP/1.1 413"),
            (HEALTH + b"GET /hea", b"HTTP/1.1 200"),
        ):
            reader, writer = await connect()
            writer.write(sent)
            assert (await reader.read())[:12] == start
            writer.close()

    talk(conversation)


def test_a_client_that_never_reads_or_never_ends_its_headers_is_dropped(talk, monkeypatch):
    async def dropped(connect, server, sent):
        _, writer = await connect()
        writer.transport.pause_reading()
        while not server.server_state.connections:
            await asyncio.sleep(0)
        writer.write(sent)
        while server.server_state.connections:
            await asyncio.sleep(0.01)
        writer.transport.abort()

    async def conversation(connect, server):
        large = b"GET /docs-files/swagger-ui-bundle.js HTTP/1.1\r\nHost: localhost\r\n\r\n"
        await dropped(connect, server, large * 30)
        assert server.server_state.total_requests < 30
        monkeypatch.setattr(connections, "PATIENCE", 1000)
        await dropped(connect, server, POST + b"Long: " + b"x" * 2**21)

    talk(conversation)


def test_idle_connections_make_room_and_a_slow_list_is_waited_for(talk, monkeypatch):
    replies = answers._replies
    monkeypatch.setattr(answers, "_replies", lambda *given: time.sleep(0.5) or replies(*given))
    monkeypatch.setattr(connections, "_MOST_CONNECTIONS", 5)

    async def conversation(connect, server):
        reader, writer = await connect()
        writer.write(HEALTH.replace(b"health", b"recommend"))
        assert (await reader.readline()).startswith(b"HTTP/1.1 200")
        monkeypatch.setattr(connections, "PATIENCE", 1000)
        idle = [await connect() for _ in range(20)]
        reader, writer = await connect()
        writer.write(HEALTH)
        assert (await reader.readline()).startswith(b"HTTP/1.1 200")
        assert len(server.server_state.connections) <= 5 and await idle[0][0].read() == b""

    talk(conversation)
