"""Where things lie in a run folder, and its summary."""

from __future__ import annotations

import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from fedrec_flwr.config.read_options import as_recorded
from fedrec_flwr.data.public import Public
from fedrec_flwr.errors import Damaged, FedrecError
from fedrec_flwr.runs import format_2
from fedrec_flwr.runs.format_1 import (
    add_checksums,
    converted_arrays,
    converted_model,
    converted_summary,
)
from fedrec_flwr.runs.private import FINAL_STATE, PrivateFolder, without_paths
from fedrec_flwr.storage import (
    Arrays,
    checksum,
    json_checksum,
    read_arrays,
    read_bytes,
    read_json,
    stored_checksum,
    write_arrays,
    write_bytes,
    write_json,
)
from fedrec_flwr.summary import Summary

FORMAT = 3
_RESERVE_BYTES = 2**15


@dataclass(frozen=True)
class RunFolder:
    """A run as the server, or a site, stores it. It may be handed over; `private` may not."""

    path: Path

    @classmethod
    def at(cls, typed: str) -> RunFolder:
        """From a path in the settings."""
        return cls(Path(typed).expanduser().absolute())

    @classmethod
    def create(
        cls, out: str | None, label: str, begin: Callable[[RunFolder], object] = lambda _: None
    ) -> RunFolder:
        """Claim `out`, or a new folder under `runs/`. It is taken once `begin` writes a summary."""
        stem = f"runs/{datetime.now():%Y%m%d-%H%M%S}-{re.sub(r'[^a-zA-Z0-9-]+', '-', label)[-40:]}"
        numbered = (f"{stem}-{number}" for number in itertools.count(2))
        for name in [out] if out else itertools.chain([stem], numbered):
            folder = cls.at(name)
            try:
                folder.path.mkdir(parents=True, exist_ok=bool(out))
                if folder._holds_nothing():
                    with folder.locked():
                        if folder._holds_nothing():  # another run may have been quicker
                            folder._start_private()
                            begin(folder)
                            return folder
            except FileExistsError:
                continue
            except OSError as error:
                raise FedrecError(f"{name}: cannot be written ({error.strerror}).") from error
        advice = "Choose another"
        with suppress(FedrecError):
            if folder.read_summary()["status"] != "completed":
                advice += ", or go on with the unfinished run there through resume"
        raise FedrecError(
            f"out={out!r} is not an empty folder, and nothing is overwritten. {advice}."
        )

    def _holds_nothing(self) -> bool:
        """A run that never began, or that cannot go on, does not bar the corrected run."""
        found = {*self.path.iterdir(), *self._claim.glob("*")} - {*self.path.glob(".*.partial")}
        found -= {self._claim / "lock"} | ({self._claim} if self._claim.is_dir() else set())
        if found != {self.summary_file}:
            return not found
        try:
            summary = self.read_summary()
        except FedrecError:
            return False
        refused = summary["status"] == "failed" and "run" not in summary
        return refused or summary.get("resumable") is False

    def _start_private(self) -> None:
        try:
            if self.summary_file.exists() and "run" in self.read_summary():
                with suppress(FileNotFoundError):  # the failed run's, with its settings
                    shutil.copy(self.summary_file, self.private.path / self.summary_file.name)
            self.private.set_aside()
            self.private.create()
        except OSError as error:
            shutil.rmtree(self._claim, ignore_errors=True)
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

    def read_private(self, summary: Summary) -> list[Arrays]:
        """The final private state of each client that has one."""
        if not summary.get("holds-own-state"):
            return [*map(format_2.converted_arrays, self.private.read_final_state(summary["run"]))]
        paths, public = sorted(self.path.glob(f"clients/*/{FINAL_STATE}")), self.read_public()
        return [converted_arrays(read_arrays(p, may_lack_checksum=True)[0], public) for p in paths]

    def read_model(self) -> Arrays:
        """The shared arrays."""
        summary = self.read_summary()
        old = bool(summary.get("holds-own-state"))
        arrays, _ = read_arrays(self.model_file, may_lack_checksum=old)
        if old:
            return converted_model(self.model_file, arrays, summary, self.read_public())
        self._compare(self.model_file, stored_checksum(self.model_file))
        return format_2.converted_arrays(arrays)

    def write_model(self, arrays: Arrays, public: bytes) -> None:
        """Store all that a recommender needs besides users' rows."""
        write_bytes(self.public_file, public)
        # No metadata but the checksum: safetensors writes several keys in a random order.
        write_arrays(self.model_file, arrays)

    def read_public(self) -> Public:
        """The catalogue and the schema that the model was trained with."""
        self._compare(self.public_file, checksum(content := read_bytes(self.public_file)))
        try:
            public = Public.from_bytes(content)
        except FedrecError as error:
            raise Damaged(f"{self.public_file}: {error}") from error
        if self.read_summary()["config"]["read-as"]:
            return replace(public, catalogue=replace(public.catalogue, spaced_only=True))
        return public

    def read_history(self) -> list[dict[str, Any]]:
        """One entry a FedAvg round."""
        history = read_json(self.history_file)
        self._compare(self.history_file, json_checksum(history))
        if not isinstance(history, list) or not all(
            isinstance(entry, dict) and "round" in entry for entry in history
        ):
            raise Damaged(f"{self.history_file} is not the history of a fedrec run.")
        return history

    def _compare(self, path: Path, found: str | None) -> None:
        if self.read_summary().get("checksums", {}).get(path.name, found) != found:
            raise Damaged(
                f"{path} is damaged, or is from another run than {self.summary_file}: its checksum "
                "is not the one recorded there."
            )

    def write_summary(self, summary: Summary) -> None:
        """Replace `summary.json`. That of a completed run records the other files' checksums."""
        stored: Summary = {"format": FORMAT, **summary, "config": without_paths(summary["config"])}
        if summary["status"] == "completed":
            self.private.record_final_state(summary["run"])
            readers: dict[Path, Callable[[Path], str | None]] = {
                self.model_file: stored_checksum,
                self.public_file: lambda path: checksum(read_bytes(path)),
                self.history_file: lambda path: json_checksum(read_json(path)),
            }
            stored["checksums"] = {p.name: read(p) for p, read in readers.items() if p.exists()}
        write_json(self.summary_file, stored)

    def read_summary(self) -> Summary:
        """The summary, in any status."""
        if not self.summary_file.is_file():
            raise FedrecError(f"{self.path} is not a run folder: it has no summary.json.")
        summary = read_json(
            self.summary_file, lambda s: not _is_summary(s) or s["format"] not in (2, FORMAT)
        )
        wrong = f"{self.summary_file} is not the summary of a fedrec run"
        if not _is_summary(summary) or (summary["format"] == 1 and "checksums" in summary):
            raise Damaged(f"{wrong}.")
        summary["config"] = as_recorded(summary["config"])
        if summary["format"] == 1:
            try:
                converted = converted_summary(summary, self.path / "checkpoints")
            except (KeyError, TypeError, AttributeError) as error:
                raise Damaged(f"{wrong} ({error!r}).") from error
            return cast(Summary, converted) | {"format": FORMAT, "holds-own-state": True}
        if summary["format"] not in (2, FORMAT):
            raise FedrecError(
                f"{self.summary_file} has format {summary['format']!r}, and this version of fedrec "
                f"reads formats up to {FORMAT}. Upgrade fedrec."
            )
        summary.pop("popularity", None)  # format 2 repeated this entry of `baselines`
        return summary | {"format": FORMAT}

    def with_source(self, summary: Summary) -> Summary | None:
        """The summary with the data's paths and plain hash; `None` without the private folder."""
        if summary.get("holds-own-state"):
            return summary
        if (source := self.private.source(summary["run"])) is None:
            return None
        config = summary["config"] | source["paths"]
        return summary | {"config": config, "fingerprint": source["fingerprint"]}

    def lacks_private(self) -> str:
        """What to say when `with_source` finds nothing."""
        if os.access(source := self.private.source_file, os.R_OK):
            return (
                f"This run's private folder is missing: "
                f"{source} belongs to another run than {self.summary_file.name}."
            )
        return f"This run's private folder is missing, or is not yours: {self.private.path}."

    def move_state_out(self) -> None:
        """Format 1 kept it inside the run folder."""
        self.private.create()
        for name in ("clients", "checkpoints"):
            if (self.path / name).is_dir():
                add_checksums(self.path / name)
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

    def read_finished(self) -> Summary:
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


def _is_summary(stored: Any) -> bool:
    has_keys = isinstance(stored, dict) and {"format", "status", "config"} <= stored.keys()
    return has_keys and isinstance(stored["config"], dict)
