"""Requests a second of `fedrec serve`, beside a plain FastAPI wrapper around `implicit` ALS.

    python benchmarks/serving.py DATA [--run RUN] [--where JSON]

DATA is a folder with interactions.csv. Each server gets the same random users over 32 loopback
connections, in turns. fedrec's replies also hold titles and three reasons an item. It is measured
as it runs by default, once it has prepared its lists; with `--cache-mib 0`; and with a basket of
two random items and the filter `--where` in each request. CPU time is the server's alone.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import quote

import numpy as np
import pandas as pd
import psutil
import uvloop

CONNECTIONS = 32


def users_rows(data: str) -> pd.DataFrame:
    """Without guests' rows."""
    return pd.read_csv(f"{data}/interactions.csv", usecols=["user", "item"], dtype=str).dropna()


def serve_als(data: str) -> None:
    import uvicorn
    from fastapi import FastAPI
    from implicit.als import AlternatingLeastSquares
    from scipy import sparse
    from threadpoolctl import threadpool_limits

    rows = users_rows(data)
    (user, users), (item, items) = (pd.factorize(rows[column]) for column in ("user", "item"))
    matrix = sparse.csr_matrix((np.ones(len(rows), np.float32), (user, item)))
    threadpool_limits(1, "blas")  # as implicit asks
    # How long it is fitted changes nothing in the time of a request.
    model = AlternatingLeastSquares(128, regularization=40, iterations=1, use_gpu=False)
    model.fit(matrix, show_progress=False)
    number_of, ids, app = {name: n for n, name in enumerate(users)}, list(items), FastAPI()

    @app.get("/recommend")
    def recommend(user: str, k: int = 20) -> dict:
        best, scores = model.recommend(number_of[user], matrix[number_of[user]], N=k)
        pairs = zip(best.tolist(), scores.tolist(), strict=True)
        return {"items": [{"item": ids[n], "score": score} for n, score in pairs]}

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


@contextmanager
def started(*command: str) -> Iterator[tuple[psutil.Process, int]]:
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield psutil.Process(server.pid), int(server.stdout.readline().rpartition(":")[2])
        finally:
            server.terminate()


def get(path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode()


def post(**fields: object) -> bytes:
    body = json.dumps(fields)
    head = "POST /recommend HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json"
    return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


async def load(port: int, requests: list[bytes], seconds: float) -> list[float]:
    """Each reply's seconds. The client is bare, since it shares the machine."""
    times, end = [], time.perf_counter() + seconds

    async def connection(first: int) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (sent := time.perf_counter()) < end:
            writer.write(requests[first % len(requests)])
            first += CONNECTIONS
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            assert head.startswith(b"HTTP/1.1 200"), head + body
            times.append(time.perf_counter() - sent)
        writer.close()

    await asyncio.gather(*map(connection, range(CONNECTIONS)))
    return times


def measure(server: psutil.Process, port: int, requests: list[bytes], seconds: float) -> dict:
    cpu = sum(server.cpu_times()[:2])
    times = np.array(uvloop.run(load(port, requests, seconds))) * 1000
    return {
        "requests/s": len(times) / seconds,
        "median ms": np.median(times),
        "p99 ms": np.percentile(times, 99),
        "CPU ms": 1000 * (sum(server.cpu_times()[:2]) - cpu) / len(times),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--run", help="trained on DATA; by default one is trained")
    parser.add_argument("--where", type=json.loads, default={"genres": ["Drama", "Comedy"]})
    parser.add_argument("--k", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--serve-als", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve_als:
        return serve_als(given.data)
    pairs = users_rows(given.data)
    generator = np.random.default_rng(0)
    users = generator.permutation(pairs["user"].unique()).tolist()
    plain = [get(f"/recommend?user={quote(user)}&k={given.k}") for user in users]
    baskets = generator.choice(pairs["item"].to_numpy(), (len(users), 2)).tolist()
    asked = [
        {"user": user, "liked": basket, "where": given.where, "k": given.k}
        for user, basket in zip(users, baskets, strict=True)
    ]
    with ExitStack() as stack:
        fedrec, run = ("-m", "fedrec_flwr"), given.run
        if run is None:
            run = stack.enter_context(tempfile.TemporaryDirectory()) + "/run"
            train = "train", "--data", given.data, "--split", "none", "--out", run
            subprocess.run([sys.executable, *fedrec, *train], check=True, stdout=sys.stderr)
        als = stack.enter_context(started(__file__, given.data, "--serve-als"))
        serve = *fedrec, "serve", run, "--port", "0"
        ours = stack.enter_context(started(*serve, "--cache-mib", "0"))
        caching = stack.enter_context(started(*serve))
        began = time.perf_counter()
        while caching[0].cpu_percent(1) > 5:
            pass
        print(f"fedrec prepared its lists within {time.perf_counter() - began:.0f} s")
        entrants = {
            "implicit ALS": (*als, plain),
            "fedrec": (*caching, plain),
            "fedrec, no cache": (*ours, plain),
            "fedrec, basket and filter": (*caching, [post(**one) for one in asked]),
            "the same without reasons": (*caching, [post(**one, reasons=0) for one in asked]),
        }
        for entrant in entrants.values():
            measure(*entrant, 0.5)
        rows = [
            {"server": name} | measure(*entrant, given.seconds)
            for _ in range(given.turns)
            for name, entrant in entrants.items()
        ]
    print(pd.DataFrame(rows).groupby("server", sort=False).median().round(2).to_string())


if __name__ == "__main__":
    main()
