import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pandas as pd
import pytest

import fedrec_flwr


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
def serving(tmp_path_factory):
    """Start `fedrec serve` on a free loopback port. The client has its `pid` and its `log`."""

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
                    client.pid, client.log = server.pid, log
                    yield client
            finally:
                server.terminate()

    return start


@pytest.fixture(scope="session")
def http(serving, shop):
    with serving(shop.path) as client:
        yield client
