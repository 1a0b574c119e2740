"""Which run a folder of runs stands for: the one that was promoted last.

A run's summary says when it finished, and whether it promoted itself. A person's decision lies in
a file beside the summary, and overrules it.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from pathlib import Path

from fedrec_flwr.data.reading.stamps import Stamp, file_stamp
from fedrec_flwr.errors import Damaged, FedrecError
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.storage import read_object, write_json
from fedrec_flwr.summary import Summary

_DECISION = "decision.json"
_TICK = 1e-3  # seconds


class Cause(StrEnum):
    """Why a run is not promoted."""

    RESEARCH_SPLIT = "research-split"
    LOST_DATA = "lost-data"
    WORSE_THAN_PREDECESSOR = "worse-than-predecessor"
    WORSE_THAN_SIMPLE_LIST = "worse-than-simple-list"
    ROLLED_BACK = "rolled-back"


@dataclass(frozen=True)
class Hold:
    """`reason` is a sentence."""

    cause: str
    reason: str


@dataclass(frozen=True)
class RunState:
    """A run in any status. Times are epoch seconds."""

    folder: RunFolder
    summary: Summary  # it is shared, and must not be changed
    finished: float
    decided: float  # when it was promoted, or held back
    recorded: bool  # runs of 0.2.0 have only their file's time, and come before all others
    hold: Hold | None = None

    @property
    def name(self) -> str:
        """Of its folder."""
        return self.folder.path.name

    @property
    def status(self) -> str:
        """The summary's, or `damaged`."""
        return self.summary["status"]

    @property
    def promoted(self) -> bool:
        """Whether it is served, or was, until a later one took over."""
        return self.status == "completed" and self.hold is None

    @property
    def finish_order(self) -> tuple[bool, float, Path]:
        """A key to sort by."""
        return "finished" in self.summary or self.status != "completed", self.finished, self._path

    @property
    def decision_order(self) -> tuple[bool, float, Path]:
        """A key to sort by."""
        return self.recorded, self.decided, self._path

    @property
    def _path(self) -> Path:
        return self.folder.path


def state_of(folder: RunFolder) -> RunState | None:
    """`None` without a summary. A service asks every second, so unchanged files are not read."""
    stamp = file_stamp([folder.summary_file, folder.path / _DECISION])
    try:
        written = folder.summary_file.stat().st_mtime
    except OSError:
        return None
    return _read_state(folder.path, written, stamp)


@lru_cache(1024)
def _read_state(path: Path, written: float, _: Stamp) -> RunState:
    folder = RunFolder(path)
    try:
        summary = folder.read_summary()
        finished = _seconds(summary["finished"]) if "finished" in summary else written
        recorded = "finished" in summary or summary["status"] == "running"
        state = RunState(
            folder, summary, finished, finished, recorded, _hold_of(summary.get("held-back"))
        )
        if (file := path / _DECISION).exists():
            decision = read_object(file, "run", "decided", "held-back")
            if decision["run"] != summary.get("run"):
                raise Damaged(f"{file} belongs to another run.")
            decided = _seconds(decision["decided"])
            state = replace(
                state, decided=decided, recorded=True, hold=_hold_of(decision["held-back"])
            )
    except FedrecError as error:
        return RunState(folder, {"status": "damaged", "error": str(error)}, written, written, True)
    return state


def _hold_of(stored: dict[str, str] | None) -> Hold | None:
    return Hold(**stored) if stored else None


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


def runs_in(path: Path) -> list[RunState]:
    """The runs inside a folder, the last to finish first."""
    folders = {file.parent.resolve() for file in path.glob("[!.]*/summary.json")}
    states = filter(None, (state_of(RunFolder(folder)) for folder in folders))
    return sorted(states, key=lambda state: state.finish_order, reverse=True)


def not_held_back(runs: list[RunState]) -> list[RunState]:
    """In any status, the last to be promoted first."""
    free = (run for run in runs if run.hold is None)
    return sorted(free, key=lambda run: run.decision_order, reverse=True)


def promoted_among(runs: list[RunState]) -> RunState | None:
    """The one that is served."""
    return next((run for run in not_held_back(runs) if run.promoted), None)


def last_held_back(runs: list[RunState]) -> RunState | None:
    """The completed run on which the latest decision was taken, if that holds it back."""
    completed = (run for run in runs if run.status == "completed")
    last = max(completed, key=lambda run: run.decision_order, default=None)
    return last if last and last.hold else None


def run_at(path: Path) -> RunFolder:
    """The run there or, in a folder of runs, the promoted one."""
    folder = RunFolder(path.expanduser().absolute())
    runs = [] if folder.summary_file.exists() else runs_in(folder.path)
    for run in not_held_back(runs):
        if run.status == "damaged":  # it may be the promoted one
            raise Damaged(run.summary["error"])
        if run.promoted:
            return run.folder
    if (held := last_held_back(runs)) and held.hold:
        raise FedrecError(
            f"No run in {folder.path} is promoted. {held.name} was held back: {held.hold.reason} "
            f"Name that run itself, or overrule this with fedrec promote {held.folder.path}"
        )
    return folder


def moment_after(runs: list[RunState]) -> str:
    """Now, unless a clock has been set back since these runs: the order must hold all the same."""
    times = (run.decided + _TICK for run in runs if run.recorded and run.status == "completed")
    return datetime.fromtimestamp(max([time.time(), *times]), UTC).isoformat()


def promote(path: Path) -> RunFolder:
    """Make its folder stand for this run, once its files have been read."""
    folder = RunFolder(path.expanduser().resolve())
    _decide(_whole(folder), None)
    return folder


def roll_back(path: Path) -> tuple[RunState, RunState]:
    """Withdraw the promoted run. Gives it, and the one that was served before it."""
    promoted = [run for run in not_held_back(runs_of_folder(path)) if run.promoted]
    if len(promoted) < 2:
        raise FedrecError(
            f"{path} holds no earlier promoted run to go back to. fedrec promote RUN chooses any."
        )
    _whole(promoted[1].folder)
    _decide(promoted[0].folder, Hold(Cause.ROLLED_BACK, "It was rolled back."))
    return promoted[0], promoted[1]


def runs_of_folder(path: Path) -> list[RunState]:
    """`runs_in`, for a path that a person gave."""
    if RunFolder(path := path.expanduser()).summary_file.exists():
        raise FedrecError(f"{path} is one run. Give the folder that holds the runs.")
    if not (runs := runs_in(path)):
        raise FedrecError(f"{path} holds no runs.")
    return runs


def _whole(folder: RunFolder) -> RunFolder:
    folder.read_finished()
    folder.read_model()
    folder.read_public()
    return folder


def _decide(folder: RunFolder, hold: Hold | None) -> None:
    decision = {"run": folder.read_summary()["run"], "held-back": vars(hold) if hold else None}
    decision["decided"] = moment_after(runs_in(folder.path.parent))
    write_json(folder.path / _DECISION, decision)
