"""Which runs may be served, and whether they have changed."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from fedrec_flwr.data.reading.stamps import Stamp, file_stamp
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.promotion import RunState, last_held_back, not_held_back, runs_in


@dataclass(frozen=True)
class FoundRun:
    """A folder with a summary, in any status."""

    path: Path
    stamp: Stamp


def runs_to_try(path: Path) -> list[FoundRun]:
    """The run at a path or a link; or else those inside it, the promoted one before older ones."""
    own = RunFolder(path.resolve())
    folders = [run.folder for run in not_held_back(_inside(own))] or [own]
    stamps = (file_stamp([f.summary_file, f.model_file, f.public_file]) for f in folders)
    return [FoundRun(f.path, stamp) for f, stamp in zip(folders, stamps, strict=True) if stamp]


def held_back_at(path: Path) -> RunState | None:
    """In a folder of runs, the one that is not served although nothing was decided after it."""
    return last_held_back(_inside(RunFolder(path.resolve())))


def _inside(folder: RunFolder) -> list[RunState]:
    return [] if folder.summary_file.exists() else runs_in(folder.path)
