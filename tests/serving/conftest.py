import asyncio
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest

import fedrec_flwr
from fedrec_flwr.serving.app import build_app


@pytest.fixture(scope="session")
def shop(small_data, tmp_path_factory):
    """A run on `small_data`, in which item 12 has markup for a title."""
    folder = tmp_path_factory.mktemp("shop")
    shutil.copytree(small_data, folder / "data")
    items = pd.read_csv(folder / "data/items.csv", dtype=str)
    items.loc[items["item"] == "12", "title"] = (
        "<b>Bold</b> <img src=x onerror=alert(1)>" + "W" * 70
    )
    items.to_csv(folder / "data/items.csv", index=False)
    settings = {"clients": 3, "rounds": 1, "split": "none", "progress": False}
    return fedrec_flwr.train(folder / "data", out=folder / "run", **settings)


@pytest.fixture(scope="session")
def write_store():
    """A shop of 60 items in four kinds, whose customers keep to a kind and buy some again."""

    def write(folder, prefix="i", seed=0):
        generator, kinds = np.random.default_rng(seed), ["kettle", "lamp", "rug", "tent"]
        items = pd.DataFrame({"item": [f"{prefix}{n}" for n in range(60)]})
        items["title"] = [f"{kinds[n // 15]} model {n}" for n in range(60)]
        items["kind"], items["in_stock"] = np.repeat(kinds, 15), "yes"
        items["price"] = [f"{2 + 1.5 * (7 * n % 60):.2f}" for n in range(60)]
        chance = (chance := 1 / np.arange(1, 16)) / chance.sum()
        rows = [
            (f"u{user}", f"{prefix}{15 * (user % 4) + n}", generator.integers(180))
            for user in range(200)
            for n in generator.choice(15, 6, p=chance)
        ]
        rows = pd.DataFrame(rows, columns=["user", "item", "date"])
        rows["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows["date"], "D")
        Path(folder).mkdir(parents=True)
        rows.to_csv(Path(folder, "interactions.csv"), index=False)
        items.to_csv(Path(folder, "items.csv"), index=False)
        return Path(folder)

    return write


@pytest.fixture(scope="session")
def train():
    def quickly(data, **settings):
        quick = {"clients": 3, "rounds": 0, "split": "none", "progress": False}
        if settings.get("partition") == "sites":
            del quick["clients"]
        return fedrec_flwr.train(data, **quick | settings)

    return quickly


@pytest.fixture(scope="session")
def store(write_store, train, tmp_path_factory):
    """A run on `write_store`, whose folder `data` lies beside it."""
    folder = tmp_path_factory.mktemp("store")
    return train(write_store(folder / "data"), out=folder / "week-1")


@pytest.fixture(scope="session")
def rewrite():
    """Change a CSV file as a careful shop does."""

    def change(file, how):
        how(pd.read_csv(file, dtype=str, keep_default_na=False)).to_csv("next.csv", index=False)
        Path("next.csv").replace(file)

    return change


@pytest.fixture(scope="session")
def ask():
    """A request to a follower's service, without a socket."""

    def request(follower, path, body=None):
        transport = httpx.ASGITransport(build_app(follower, None, None))
        client = httpx.AsyncClient(transport=transport, base_url="http://localhost")
        return asyncio.run(
            client.get(path) if body is None else client.post(path, json=body)
        ).json()

    return request


@pytest.fixture(scope="session")
def serving(tmp_path_factory):
    """Start `fedrec serve` on a free loopback port. The client has its `process` and `log`."""

    @contextmanager
    def start(*arguments, **environment):
        log = tmp_path_factory.mktemp("server") / "log"
        command = [sys.executable, "-m", "fedrec_flwr", "serve", "--port=0", *map(str, arguments)]
        with (
            log.open("w") as errors,
            subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=errors, env=os.environ | environment
            ) as server,
        ):
            try:
                url = server.stdout.readline().decode().strip()
                assert url.startswith("http://127.0.0.1:"), log.read_text()
                with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                    client.process, client.log = server, log
                    yield client
            finally:
                server.terminate()

    return start


@pytest.fixture(scope="session")
def http(serving, shop):
    with serving(shop.path) as client:
        yield client
