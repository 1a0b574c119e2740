"""Timing `flwr run` under a SuperLink of our own, and an app that does nothing for comparison."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from measure import Measured, measure

from fedrec_flwr.privacy import masks
from fedrec_flwr.system.offline import SWITCHES

_IDLE_PROJECT = """
[project]
name = "idle"
version = "1.0"
[tool.flwr.app]
publisher = "fedrec"
[tool.flwr.app.components]
serverapp = "idle:server"
clientapp = "idle:client"
[tool.flwr.app.config]
exchanges = 1
"""
_IDLE_APP = """
import time
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

server = ServerApp()
client = ClientApp()

@client.query()
def answer(message, context):
    return Message(RecordDict(), reply_to=message)

@server.main()
def main(grid, context):
    while len(nodes := list(grid.get_node_ids())) < 2:
        time.sleep(0.01)
    for _ in range(context.run_config["exchanges"]):
        grid.send_and_receive([Message(RecordDict(), node, "query") for node in nodes])
"""


@contextmanager
def superlink(home: Path) -> Iterator[dict[str, str]]:
    """The environment in which `flwr run` finds a SuperLink on loopback that calls nobody."""
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    own = {
        "HOME": str(home),
        "FLWR_HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    env = os.environ | SWITCHES | own
    connection = f'address = "127.0.0.1:{port}"\ninsecure = true\n'
    (home / "config.toml").write_text(
        f'[superlink]\ndefault = "own"\n[superlink.own]\n{connection}'
    )
    command = f"flower-superlink --insecure --simulation --host 127.0.0.1 --port {port}".split()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    link = subprocess.Popen(command, env=env, cwd=home, start_new_session=True, **quiet)
    try:
        while link.poll() is None and not _listens(port):
            time.sleep(0.2)
        yield env
    finally:
        os.killpg(link.pid, signal.SIGTERM)
        link.wait()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def flwr_run(app: Path, settings: str, env: dict[str, str]) -> Measured:
    return Measured(measure("flwr", "run", app, "--stream", "-c", settings, env=env).seconds)


def idle_app(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "pyproject.toml").write_text(_IDLE_PROJECT)
    (folder / "idle.py").write_text(_IDLE_APP)
    return folder


def masking(clients: int, exchanges: int, bytes_per_client: int) -> Measured:
    """What one core needs to mask all of a run's uploads."""
    keys = [masks.new_private_key() for _ in range(clients)]
    roster = [masks.public_key(key) for key in keys]
    words = np.zeros(bytes_per_client // exchanges // 4, np.int32)
    started = time.perf_counter()
    for key in keys * exchanges:
        masks.add_masks(words, key, roster, b"nonce")
    return Measured(time.perf_counter() - started)
