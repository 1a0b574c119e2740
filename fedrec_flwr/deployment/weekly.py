"""The weekly run of a prepared server. It needs no checkout, and nobody to watch it."""

from __future__ import annotations

import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import tomli_w

from fedrec_flwr.config import parse, read_toml
from fedrec_flwr.deployment.files import WEEKLY_HOUR, WEEKLY_SETTINGS
from fedrec_flwr.deployment.server import Server
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.runs.promotion import RunState, runs_in
from fedrec_flwr.version import VERSION

_PAUSE_SECONDS = 120  # Flower takes a minute to let a killed node in again
# Flower takes only an app with a module of its own. This one names the installed code.
_MODULE = """\
from client_app.app import app as client
from server_app.app import app as server

__all__ = ["client", "server"]
"""


def run_weekly(folder: Path) -> int:
    """This week's run, tried twice more if it fails in a way that may pass."""
    server, settings = Server(folder), _settings(folder)
    for change in server.admit(wait=_PAUSE_SECONDS):  # after a boot, the SuperLink is starting too
        print(change)
    runs = runs_in(folder / "runs")
    # Sites refuse a new run until the one that began their log is complete.
    is_first = not any(run.status == "completed" for run in runs)
    if is_first and (run := _resumable(runs)) and _resume(server, run) == "completed":
        return 0
    earlier, outcome = {run.folder for run in runs}, _submit(server, settings)
    # A resumed run waits for the same sites. A new one begins with those that are still there.
    for resumes in (True, is_first):
        new = [run for run in runs_in(folder / "runs") if run.folder not in earlier]
        if outcome != "failed" or not (run := _resumable(new)):  # a stop is somebody's wish
            break
        print(f"{run.name} has failed. Trying again in {_PAUSE_SECONDS} s.", flush=True)
        time.sleep(_PAUSE_SECONDS)
        outcome = _resume(server, run) if resumes else _submit(server, settings)
    return int(outcome != "completed")


def run_every_week(folder: Path) -> None:
    """In place of systemd's timer, for a container. Like that, it makes up for a missed week."""
    _settings(folder)
    last = max((run.finished for run in runs_in(folder / "runs")), default=time.time())
    while True:
        due = next_start(datetime.fromtimestamp(last))
        print(f"The next run is due at {due:%Y-%m-%d %H:%M}.", flush=True)
        while datetime.now() < due:  # in short steps, since a clock may be set
            time.sleep(30)
        try:
            run_weekly(folder)
        except FedrecError as error:
            print(f"Error: {error}", flush=True)
        last = time.time()


def next_start(after: datetime) -> datetime:
    """The first Monday at `WEEKLY_HOUR` that is later."""
    monday = after - timedelta(after.weekday())
    start = monday.replace(hour=WEEKLY_HOUR, minute=0, second=0, microsecond=0)
    return start if start > after else start + timedelta(weeks=1)


def _settings(folder: Path) -> dict[str, Any]:
    """Checked, and in the flat form that Flower takes."""
    given = {k.replace("_", "-"): v for k, v in read_toml(folder / WEEKLY_SETTINGS).items()}
    if own := sorted(given.keys() & {"out", "resume"}):
        raise FedrecError(f"{WEEKLY_SETTINGS}: {own[0]} would be the same each week. Remove it.")
    if odd := [key for key, value in given.items() if not isinstance(value, str | int | float)]:
        raise FedrecError(f'{WEEKLY_SETTINGS}: write {odd[0]} as text, such as "a=1, b=2".')
    parse(given)
    return given


def _resumable(runs: list[RunState]) -> RunState | None:
    """The last of them, if it can go on."""
    last = runs[0].summary if runs else {}
    unfinished = "run" in last and last["status"] != "completed"
    return runs[0] if unfinished and last.get("resumable", True) else None


def _resume(server: Server, run: RunState) -> str:
    return _submit(server, {"resume": str(run.folder.path)})


def _submit(server: Server, settings: dict[str, Any]) -> str:
    components = {"serverapp": "installed:server", "clientapp": "installed:client"}
    app = {"publisher": "fedrec", "components": components, "config": settings}
    project = {"name": "fedrec-weekly", "version": VERSION, "description": "", "license": "MIT"}
    with tempfile.TemporaryDirectory() as temporary:
        (path := Path(temporary, "fedrec-weekly")).mkdir()
        (path / "installed.py").write_text(_MODULE)
        described = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
        (path / "pyproject.toml").write_text(described, "utf-8")
        (given := Path(temporary, WEEKLY_SETTINGS)).write_text(tomli_w.dumps(settings), "utf-8")
        return server.submit(["run", str(path), "--stream", "-c", str(given)])
