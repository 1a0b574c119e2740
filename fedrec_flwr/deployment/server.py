"""Running a prepared server: its sites, its runs, and a `flwr run` that can fail."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from fedrec_flwr.config import read_toml
from fedrec_flwr.data.text import printable
from fedrec_flwr.deployment.flower_internals import SuperLink, key_bytes
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.privacy.partners import read_public_keys
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.promotion import RunState, state_of

_LAST_WORDS_SECONDS = 30  # from the end of a run's log to its status


class Server:
    """The folder that `fedrec prepare` wrote for it, on its own machine."""

    def __init__(self, folder: Path) -> None:
        config = folder / "flwr/config.toml"
        if not config.is_file() or not (folder / "ca.crt").is_file():
            raise FedrecError(f"{folder} is not a server's folder as fedrec prepare writes it.")
        self._folder = folder
        self._address = read_toml(config)["superlink"]["federation"]["address"]
        self._link = SuperLink(self._address, folder / "ca.crt")

    def _sites(self) -> dict[bytes, str]:
        keys = read_public_keys(self._folder / "nodes")
        return {key_bytes(key): name for name, key in keys.items()}

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise FedrecError(
                f"The SuperLink at {self._address} does not answer ({error})."
            ) from error

    def admit(self, wait: float) -> list[str]:
        """Make the SuperLink accept the keys in `nodes/` and no others. Gives what changed."""
        sites, deadline = self._sites(), time.time() + wait
        while time.time() < deadline:
            with suppress(httpx.TransportError):
                self._link.nodes()
                break
            time.sleep(0.2)
        with self._calling():
            nodes = self._link.nodes()
            for key in (removed := nodes.keys() - sites.keys()):
                self._link.unregister(nodes[key])
            for key in (added := [key for key in sites if key not in nodes]):
                self._link.register(key)
        changes = [f"{sites[key]} may join." for key in added]
        return changes + ["A site that is no longer in nodes/ is shut out."] * len(removed)

    def describe_sites(self) -> list[str]:
        """One line a site."""
        with self._calling():
            nodes, sites = self._link.nodes(), self._sites()
        states = {name: "not admitted yet: see fedrec admit" for name in sites.values()}
        for key, node in nodes.items():
            name = sites.get(key, f"a removed site (node {node.id}; see fedrec admit)")
            states[name] = "connected" if node.online else "not connected"
        width = max(map(len, states), default=0)
        return [printable(f"{name:{width}}  {state}") for name, state in states.items()]

    def runs(self) -> list[RunState]:
        """The latest first. Those outside `runs/` are known while the SuperLink lasts."""
        paths = {path.parent for path in self._folder.glob("runs/*/summary.json")}
        with suppress(httpx.HTTPError):
            for run in self._link.runs().values():
                named = (str(run.override_config.get(key, "")) for key in ("out", "resume"))
                paths |= {self._folder / os.path.expanduser(path) for path in named if path}
        states = filter(None, map(state_of, {RunFolder(path.resolve()) for path in paths}))
        return sorted(states, key=lambda state: state.finish_order, reverse=True)

    def submit(self, arguments: Sequence[str]) -> str:
        """`flwr run --stream`, which exits with 0 however it ends: completed, stopped or failed."""
        number, environment = None, os.environ | {"PYTHONUNBUFFERED": "1"}
        with subprocess.Popen(
            ["flwr", *arguments], stdout=subprocess.PIPE, env=environment, encoding="utf-8"
        ) as flwr:
            for line in flwr.stdout or ():
                print(line, end="", flush=True)
                if started := re.search(r'(?:started run |"run-id": ")(\d+)', line):
                    number = number or int(started[1])
        if flwr.returncode or number is None:
            return "failed" if flwr.returncode else "completed"
        deadline = time.time() + _LAST_WORDS_SECONDS
        with self._calling():
            while (run := self._link.runs().get(number)) and run.status.status != "finished":
                if time.time() > deadline:
                    raise FedrecError(f"The log broke off, and run {number} is still going.")
                time.sleep(0.2)
        return run.status.sub_status if run else "failed"
