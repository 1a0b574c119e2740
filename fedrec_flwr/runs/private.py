"""The folder beside a run that holds what must not be handed over with it."""

from __future__ import annotations

import hmac
import itertools
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedrec_flwr.config.database_url import without_password
from fedrec_flwr.errors import Damaged
from fedrec_flwr.runs.ledger_file import LEDGER, read_ledger
from fedrec_flwr.storage import Arrays, read_arrays, read_object, stored_checksum, write_json

FINAL_STATE = "private.safetensors"  # in a client's folder
_PATHS = ("data", "users-file", "items-file", "test-file", "out", "continue-from")


@dataclass(frozen=True)
class PrivateFolder:
    """Clients' state, the server's checkpoints, and where the data lies. For its owner alone."""

    path: Path

    @classmethod
    def beside(cls, run: Path) -> PrivateFolder:
        """A link to a run leads to that run's."""
        return cls(Path(f"{run.resolve()}.private"))

    @property
    def checkpoints(self) -> Path:
        """Exact sums, until the run is complete."""
        return self.path / "checkpoints"

    @property
    def source_file(self) -> Path:
        """Whose folder this is, and where the data lies."""
        return self.path / "source.json"

    @property
    def has_final_state(self) -> bool:
        """Whether any client has kept something that its users' lists need."""
        return any(self.path.glob(f"clients/*/{FINAL_STATE}"))

    def client(self, client: int | str) -> Path:
        """What one client keeps."""
        return self.path / "clients" / str(client)

    def create(self) -> None:
        """Unless it is there."""
        self.path.mkdir(0o700, parents=True, exist_ok=True)

    def set_aside(self) -> None:
        """That of an earlier run, which may only have been moved."""
        if self.path.exists() and not (self.path.is_dir() and not any(self.path.iterdir())):
            names = (Path(f"{self.path}-{number}") for number in itertools.count(2))
            self.path.rename(next(name for name in names if not name.exists()))

    def keep_source(self, run: str, settings: dict[str, Any], fingerprint: str) -> str:
        """Store the data's paths and hash. Gives a keyed hash, which tests no guess at the rows."""
        key = (self.source(run) or {}).get("key") or secrets.token_hex(32)
        paths = {name: settings[name] for name in _PATHS if name in settings}
        source = {"run": run, "paths": paths, "fingerprint": fingerprint, "key": key}
        write_json(self.source_file, source, private=True)
        return hmac.digest(bytes.fromhex(key), fingerprint.encode(), "sha256").hex()

    def source(self, run: str) -> dict[str, Any] | None:
        """What `keep_source` stored; `None` if this folder is missing, or another run's."""
        if not os.access(self.source_file, os.R_OK):
            return None
        source = read_object(self.source_file, "run", "paths", "fingerprint", "key")
        return source if source["run"] == run else None

    def record_final_state(self, run: str) -> None:
        """So that a client's file that goes missing, or is another run's, will be noticed."""
        if source := self.source(run):
            paths = sorted(self.path.glob(f"clients/*/{FINAL_STATE}"))
            final = {path.parent.name: stored_checksum(path) for path in paths}
            write_json(self.source_file, source | {"final-state": final}, private=True)

    def read_final_state(self, run: str, only: str | None = None) -> list[Arrays]:
        """Of each client that has one, or of `only` this one."""
        states = []
        for client, recorded in (self.source(run) or {}).get("final-state", {}).items():
            if only not in (None, client):
                continue
            if stored_checksum(path := self.client(client) / FINAL_STATE) != recorded:
                raise Damaged(f"{path} is damaged, or belongs to another run or client.")
            states.append(read_arrays(path)[0])
        return states

    def verify(self, run: str) -> None:
        """Before resuming: a client with damaged state would only drop out of the run."""
        for pattern in ("checkpoints/**/*.safetensors", "clients/*/*.safetensors"):
            for path in sorted(self.path.glob(pattern)):
                read_arrays(path, run)
        for path in sorted(self.path.glob("clients/*/*.json")):
            if path.name != LEDGER:
                read_object(path)
        for client in sorted(self.path.glob("clients/*")):
            read_ledger(client / LEDGER)

    def tidy(self) -> None:
        """Drop the clients' files that only resuming needed."""
        for path in list(self.path.glob("clients/*/*")):
            if path.name not in (FINAL_STATE, LEDGER):
                path.unlink()
        for path in [*self.path.glob("clients/*"), self.path / "clients"]:
            with suppress(OSError):
                path.rmdir()


def without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings with only the last part of each path."""
    paths = (name for name in _PATHS if isinstance(settings.get(name), str))
    return settings | {name: Path(without_password(settings[name])).name for name in paths}
