"""Deleting old runs. Whatever says that something was released or spent stays."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from fedrec_flwr.errors import FedrecError
from fedrec_flwr.runs.private import PrivateFolder
from fedrec_flwr.runs.promotion import RunState, promoted_among, runs_of_folder
from fedrec_flwr.storage import read_json, write_json

_SUMMARIES = ".fedrec-pruned"  # beside the runs
# In a run's private folder, or in a run of format 1.
_RECORDS = (
    "clients/*/ledger*.json",
    "clients/*/asked-*.json",  # by which a site knows a question that it has answered
    "clients/*/pinned-*.json",
    "checkpoints/spent.safetensors",
    "log/**/*",  # of a first run that never finished
)


def prune(path: Path, keep: int) -> Iterator[str]:
    """Keep the last `keep` completed runs. Gives a line for each older run, as it is dealt with."""
    runs, path = runs_of_folder(path), path.expanduser().resolve()
    completed = [run for run in runs if run.status == "completed"]
    if not completed:
        return
    oldest_kept = completed[:keep][-1]
    for run in runs:
        if run.finished >= oldest_kept.finished and run.status != "completed":
            continue
        if run not in completed[:keep]:
            why = _why_it_stays(run, runs, path) or _delete(run)
            yield f"Kept {run.name}: {why}." if why else f"Deleted {run.name}."
    for private in map(PrivateFolder, sorted(path.glob("[!.]*.private"))):
        if _is_abandoned(private, oldest_kept.finished) and _delete_all_but_records(private.path):
            yield f"Deleted what the unfinished run {private.path.stem} left."


def pruned_runs(path: Path) -> list[dict[str, Any]]:
    """The summaries of the runs that were deleted from a folder."""
    return [read_json(file) for file in sorted((path / _SUMMARIES).glob("*.json"))]


def _why_it_stays(run: RunState, runs: list[RunState], path: Path) -> str | None:
    exact = (one for one in runs if one.status == "completed" and not one.summary["privacy"])
    linked = {link.resolve() for link in path.iterdir() if link.is_symlink()}
    if run is promoted_among(runs):
        return "it is the promoted run"
    if run.folder.path in linked:
        return "a link points to it"
    if run.status == "damaged":
        return "its summary or its decision cannot be read"
    # A later run learns from it that these rows were released, and so adds noise.
    if run is next(exact, None):
        return "it is the last run without a budget"
    return None


def _is_abandoned(private: PrivateFolder, before: float) -> bool:
    """At a site, a run that never finished has only this folder."""
    if private.source_file.exists() or private.path.with_suffix("").exists():
        return False
    return all(file.stat().st_mtime < before for file in private.path.rglob("*"))


def _delete(run: RunState) -> str | None:
    """Why it could not be, if so. The summary goes first, so that nobody opens half a run."""
    folder = run.folder
    with ExitStack() as held:
        try:
            if run.status != "completed":
                held.enter_context(folder.locked())
        except FedrecError:
            return "it is still going"
        name = f"{run.name}-{run.finished:.0f}.json"
        write_json(folder.path.parent / _SUMMARIES / name, run.summary)
        folder.summary_file.unlink()
    for part in (folder.path, folder.private.path):
        _delete_all_but_records(part)
    return None


def _delete_all_but_records(folder: Path) -> bool:
    """Whether there was a file to delete."""
    records = {file for pattern in _RECORDS for file in folder.glob(pattern)}
    deleted = False
    for path in sorted({*folder.rglob("*"), folder} - records, reverse=True):
        if path.is_dir() and not path.is_symlink():
            with suppress(OSError):  # it holds a record
                path.rmdir()
        elif os.path.lexists(path):
            path.unlink()
            deleted = True
    return deleted
