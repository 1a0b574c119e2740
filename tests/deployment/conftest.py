import shutil
import sys
import time
from pathlib import Path

import pytest
from sites import SiteGrid, model_of

from fedrec_flwr.cli.data import partition
from fedrec_flwr.deployment.node import read_node_config

sys.path.append(str(Path(__file__).parents[2] / "examples"))


class SkippingClock:
    """The server's, on which waiting takes no real time."""

    perf_counter, skipped = time.perf_counter, 0.0

    def time(self):
        return time.time() + self.skipped

    def sleep(self, seconds):
        self.skipped += seconds


@pytest.fixture(scope="session")
def _partitioned(small_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("partitioned") / "sites"
    partition.__wrapped__(str(small_data), folder, {"clients": 4})
    return folder


@pytest.fixture
def sites(_partitioned, tmp_path, monkeypatch):
    """`public` and four sites that have not taken part in any run."""
    clock = SkippingClock()
    for module in ("federation", "lobby", "transport"):
        monkeypatch.setattr(f"server_app.exchange.{module}.time", clock)
    return shutil.copytree(_partitioned, tmp_path / "sites")


@pytest.fixture(scope="session")
def unbroken(_partitioned, tmp_path_factory):
    """The model of a run without faults."""
    folder = tmp_path_factory.mktemp("unbroken")
    SiteGrid(shutil.copytree(_partitioned, folder / "sites")).train(folder / "run")
    return model_of(folder / "run")


@pytest.fixture
def grid(sites, fedrec):
    """Four nodes with the settings that `fedrec node` reads from a prepared folder."""
    fedrec("prepare", "keys", *sorted(sites.glob("site-*")), "--host", "127.0.0.1")
    grid = SiteGrid(sites)
    grid.configs = [read_node_config(path) for path in sorted(Path("keys").glob("*/node.toml"))]
    return grid
