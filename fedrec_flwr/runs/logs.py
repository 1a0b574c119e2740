"""Where logs lie: in a hidden folder beside the runs, so that removing a run destroys none."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fedrec_flwr.errors import FedrecError
from fedrec_flwr.privacy.log.store import HEAD, Log
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.summary import log_name

FOLDER = ".fedrec-logs"
SUMS, RECORDS = "sums", "records"  # in a log's folder: the server's, and simulated clients'


@dataclass(frozen=True)
class Logs:
    """Those beside one run. Each is named after the run that began it."""

    path: Path

    @classmethod
    def beside(cls, run: RunFolder) -> Logs:
        """A link to a run leads to that run's."""
        return cls(run.path.resolve().parent / FOLDER)

    def all(self) -> Iterator[Log]:
        """Of runs that have finished."""
        heads = sorted(self.path.glob(f"*/{SUMS}/{HEAD}"))
        logs = (Log(head.parts[-3], head.parent) for head in heads)
        return (log for log in logs if log.notes.get("finished"))

    def named(self, name: str) -> Log | None:
        """The log of that name, or the one that a later run on the same rows put in its place."""
        if name and Path(name).name == name and (self.path / name / SUMS / HEAD).exists():
            return Log(name, self.path / name / SUMS)
        return next((log for log in self.all() if name in log.notes.get("replaces", ())), None)

    def of_run(self, run: RunFolder) -> Log:
        """One that lies elsewhere is linked into this folder, where later runs will find it."""
        name = log_name(run.read_summary())
        if (log := self.named(name) or Logs.beside(run).named(name)) is None or not log.folder:
            why = f"its log {name} is not in {Logs.beside(run).path}" if name else "it has no log"
            raise FedrecError(f"continue-from={run.path}: {why}.")
        if not (link := self.path / log.name).exists():
            self.path.mkdir(0o700, exist_ok=True)
            link.symlink_to(log.folder.parent.resolve(), target_is_directory=True)
        return log

    def remove(self, log: Log) -> None:
        """With the simulated clients' records."""
        if (folder := self.path / log.name).is_symlink():
            folder.unlink()
        else:
            shutil.rmtree(folder, ignore_errors=True)
