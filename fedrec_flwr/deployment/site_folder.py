"""Finding a node's state from any path by which a person may name a site."""

from __future__ import annotations

import sys
import time
from pathlib import Path

from fedrec_flwr.config import read_toml
from fedrec_flwr.data.reading.folders import located
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.runs.promotion import promoted_among, runs_in

_OF_A_NODE = ("identity.json", "identity", "disclosures")


def state_at(path: Path) -> Path | None:
    """From a site's prepared folder, its `node.toml`, its data or the state folder itself."""
    path = path.expanduser().absolute()
    if (config := path if path.name == "node.toml" else path / "node.toml").is_file():
        return _state_by(config)
    places = (path, path / "fedrec", Path(f"{path}.fedrec"))
    return next((p for p in places if any((p / name).exists() for name in _OF_A_NODE)), None)


def runs_at(path: Path) -> Path:
    """The folder of runs of a site or a server; any other path as it is."""
    if state := state_at(path):
        return state / "runs"
    return path / "runs" if is_server(path) else path


def wait_for_first_run(path: Path, seconds: float) -> None:
    """A prepared site's service starts with its node, maybe a week before there is a run."""
    if (path / "node.toml").is_file() and not promoted_among(runs_in(runs := runs_at(path))):
        print(f"Waiting for a promoted run in {runs}.", file=sys.stderr, flush=True)
        while not promoted_among(runs_in(runs)):
            time.sleep(seconds)


def is_server(path: Path) -> bool:
    """Whether `fedrec prepare` wrote this folder for the server."""
    return (path / "flwr/config.toml").is_file() and (path / "server.crt").is_file()


def _state_by(config: Path) -> Path:
    """Without the node's key, which a service has no need to read."""
    from client_app.terms import NodeConfig

    given = read_toml(config)
    if "data" not in given:
        raise FedrecError(f"{config} lacks data, the path of this site's rows.")
    data = located(str(given["data"]), config.parent)
    state = given.get("state", "fedrec" if isinstance(data, str) else None)
    if state:
        return config.parent / Path(str(state)).expanduser()
    return NodeConfig(data=str(data)).places()[1]
