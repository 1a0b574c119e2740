"""Where things lie in a run folder, and its summary."""

from __future__ import annotations

import itertools
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from fedrec_flwr.data.public import Public
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.runs.format_1 import converted_arrays, converted_summary
from fedrec_flwr.runs.private import FINAL_STATE, PrivateFolder, without_paths
from fedrec_flwr.storage import (
    Arrays,
    read_arrays,
    read_json,
    write_arrays,
    write_bytes,
    write_json,
)

FORMAT = 2
_RESERVE_BYTES = 2**15


@dataclass(frozen=True)
class RunFolder:
    """A run as the server, or a site, stores it. It may be handed over; `private` may not."""

    path: Path

    @classmethod
    def create(cls, out: str | None, label: str) -> RunFolder:
        """Claim `out`, or a new folder under `runs/`. Nothing is ever overwritten."""
        stem = f"runs/{datetime.now():%Y%m%d-%H%M%S}-{re.sub(r'[^a-zA-Z0-9-]+', '-', label)[-40:]}"
        numbered = (f"{stem}-{number}" for number in itertools.count(2))
        for name in [out] if out else itertools.chain([stem], numbered):
            folder = cls(Path(name).expanduser().absolute())
            try:
                folder.path.mkdir(parents=True, exist_ok=True)
                if folder._holds_nothing():
                    folder._claim.mkdir()  # fails for the second of two runs that race
                    folder._start_private()
                    return folder
            except FileExistsError:
                continue
            except OSError as error:
                raise FedrecError(f"{name}: cannot be written ({error.strerror}).") from error
        raise FedrecError(
            f"out={out!r} is not an empty folder, and nothing is overwritten. Choose another, or "
            "go on with an unfinished run there through resume."
        )

    def _holds_nothing(self) -> bool:
        """The note that settings were refused does not bar the corrected run."""
        if (names := [path.name for path in self.path.iterdir()]) != [self.summary_file.name]:
            return not names
        try:
            summary = self.read_summary()
        except FedrecError:
            return False
        return summary["status"] == "failed" and "run" not in summary

    def _start_private(self) -> None:
        try:
            self.private.set_aside()
            self.private.create()
        except OSError as error:
            self._claim.rmdir()
            raise FedrecError(
                f"{self.private.path} cannot be written ({error.strerror}). A run keeps its "
                f"private state there, beside itself; set out to a folder inside {self.path}."
            ) from error

    @cached_property
    def private(self) -> PrivateFolder:
        """What belongs to the run's owner alone."""
        return PrivateFolder.beside(self.path)

    @property
    def checkpoints(self) -> Path:
        """Exists until the run is complete."""
        return self.private.checkpoints

    @property
    def _claim(self) -> Path:
        return self.path / "unfinished"

    @property
    def model_file(self) -> Path:
        """The shared arrays."""
        return self.path / "model.safetensors"

    @property
    def public_file(self) -> Path:
        """The catalogue and the schema."""
        return self.path / "public.bin"

    @property
    def summary_file(self) -> Path:
        """Settings, status and results."""
        return self.path / "summary.json"

    @property
    def history_file(self) -> Path:
        """One entry a FedAvg round."""
        return self.path / "history.json"

    @property
    def report_file(self) -> Path:
        """The page for people."""
        return self.path / "report.html"

    def read_private(self, summary: dict[str, Any]) -> list[Arrays]:
        """The final private state of each client that has one."""
        holder = self.path if summary.get("holds-own-state") else self.private.path
        paths = sorted(holder.glob(f"clients/*/{FINAL_STATE}"))
        return [converted_arrays(read_arrays(path)[0]) for path in paths]

    def read_model(self) -> Arrays:
        """The shared arrays."""
        return converted_arrays(read_arrays(self.model_file)[0])

    def write_model(self, arrays: Arrays, public: bytes) -> None:
        """Store all that a recommender needs besides users' rows."""
        write_bytes(self.public_file, public)
        write_arrays(self.model_file, arrays, {"format": str(FORMAT)})

    def read_public(self) -> Public:
        """The catalogue and the schema that the model was trained with."""
        if not self.public_file.is_file():
            raise FedrecError(f"{self.public_file} is missing.")
        return Public.from_bytes(self.public_file.read_bytes())

    def write_summary(self, summary: dict[str, Any]) -> None:
        """Replace `summary.json`."""
        config = without_paths(summary["config"])
        write_json(self.summary_file, {"format": FORMAT} | summary | {"config": config})

    def read_summary(self) -> dict[str, Any]:
        """The summary, in any status."""
        if not self.summary_file.is_file():
            raise FedrecError(f"{self.path} is not a run folder: it has no summary.json.")
        summary = read_json(self.summary_file)
        if not isinstance(summary, dict) or not {"format", "status", "config"} <= summary.keys():
            raise FedrecError(f"{self.summary_file} is not the summary of a fedrec run.")
        if summary["format"] == 1:
            converted = converted_summary(summary, self.path / "checkpoints")
            return converted | {"format": FORMAT, "holds-own-state": True}
        if summary["format"] != FORMAT:
            raise FedrecError(
                f"{self.path} has format {summary['format']!r}, and this version of fedrec reads "
                f"formats up to {FORMAT}. Upgrade fedrec."
            )
        return summary

    def with_source(self, summary: dict[str, Any]) -> dict[str, Any] | None:
        """The summary with the data's paths and plain hash; `None` without the private folder."""
        if summary.get("holds-own-state"):
            return summary
        if (source := self.private.source(summary["run"])) is None:
            return None
        config = summary["config"] | source["paths"]
        return summary | {"config": config, "fingerprint": source["fingerprint"]}

    def lacks_private(self) -> str:
        """What to say when `with_source` finds nothing."""
        return f"This run's private folder is missing, or is not yours: {self.private.path}."

    def move_state_out(self) -> None:
        """Format 1 kept it inside the run folder."""
        self.private.create()
        for name in ("clients", "checkpoints"):
            if (self.path / name).is_dir():
                shutil.move(self.path / name, self.private.path)

    def release(self) -> None:
        """Drop what only resuming needed."""
        for folder in (self.checkpoints, self._claim):
            shutil.rmtree(folder, ignore_errors=True)
        for path in list(self.path.glob(".*.partial")):  # left by a server that was killed
            path.unlink()
        self.private.tidy()
        with suppress(OSError):  # a run that never began has nothing there
            self.private.path.rmdir()

    def remove(self) -> None:
        """Delete the run and its private folder."""
        for folder in (self.private.path, self.path):
            shutil.rmtree(folder, ignore_errors=True)

    def read_finished(self) -> dict[str, Any]:
        """The summary of a run that has its model."""
        summary = self.read_summary()
        if summary["status"] != "completed":
            cause = summary.get("error", "it is still going, or was cut off.")
            raise FedrecError(f"{self.path} holds no finished model: {cause}")
        return summary

    def reserve_space(self) -> None:
        """So that a run which fills the disk can still say that it failed."""
        with suppress(FedrecError):  # the next write will fail too, and be recorded
            write_bytes(self._claim / "reserve", os.urandom(_RESERVE_BYTES))

    def release_space(self) -> None:
        """Undo `reserve_space`."""
        (self._claim / "reserve").unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second server out of this run."""
        from filelock import FileLock, Timeout

        lock = FileLock(self._claim / "lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise FedrecError(f"{self.path} is in use: its run is still going.") from None
        except OSError as error:
            raise FedrecError(f"{self.path}: cannot be written ({error.strerror}).") from error
        try:
            if self.summary_file.exists() and self.read_summary()["status"] == "completed":
                raise FedrecError(f"{self.path} has been completed in the meantime.")
            yield
        finally:
            lock.release()
