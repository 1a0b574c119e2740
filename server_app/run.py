"""A run from its plan to its folder, which tells how it ended."""

from __future__ import annotations

import shutil
from contextlib import suppress
from typing import Any

from flwr.serverapp import Grid

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data import partitioned
from fedrec_flwr.data.report import describe
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.memory import check_memory
from fedrec_flwr.plugins import describe_failure
from fedrec_flwr.progress import Progress
from fedrec_flwr.reports.run import write_report
from fedrec_flwr.runs.folder import PRIVATE, RunFolder
from server_app.plan import Plan, new_run_name
from server_app.training import Training


def open_folder(plan: Plan, progress: Progress) -> RunFolder:
    """Say what was read, refuse what cannot fit, and claim the run folder."""
    if plan.partitioned:
        progress.say(describe(plan.partitioned.dataset, short=True))
    if not plan.config.rounds and plan.config.strategy != RunConfig().strategy:
        progress.say("This run has rounds=0, so its strategy is never called.")
    elif plan.robust and plan.config.propagation_rounds:
        progress.say("Propagation uses plain sums, which the robust strategy does not protect.")
    progress.say(check_memory(plan.config, plan.public, plan.partitioned))
    return plan.folder or RunFolder.create(plan.config.out, plan.config.model)


def run(grid: Grid, plan: Plan, folder: RunFolder, progress: Progress) -> dict[str, Any]:
    """Train, and return the summary. A failure is recorded in the folder and raised again."""
    name = plan.earlier.get("run") or new_run_name(folder)
    summary = {
        "status": "running",
        "run": name,
        "held-by": "simulation" if plan.partitioned else "server",
        "data": plan.partitioned.dataset.name if plan.partitioned else plan.config.data,
        "fingerprint": plan.fingerprint,
        "clients": plan.config.clients,
        "config": plan.config.settings(),
    }
    with folder.locked():
        folder.write_summary(summary)
        folder.reserve_space()
        if plan.partitioned:
            partitioned.loaded_by_run[name] = plan.partitioned
        try:
            training = Training(grid, plan, folder, name, progress)
            results = training.run() | training.traffic() | {"status": "completed"}
            folder.write_summary(summary | results)
        except BaseException as error:
            record_failure(folder, summary, error)
            raise
        finally:
            partitioned.loaded_by_run.pop(name, None)
    _tidy(folder)
    try:
        write_report(folder)
    except FedrecError as error:
        progress.say(f"The run is complete but for its report; fedrec report writes it. {error}")
    return summary | results


def record_failure(folder: RunFolder, summary: dict[str, Any], error: BaseException) -> None:
    """If even this cannot be written, the summary still says `running`, never `completed`."""
    ending = {"status": "interrupted", "error": "it was interrupted."}
    if isinstance(error, Exception):
        ending = {"status": "failed", "error": cause_of(error)}
    with suppress(FedrecError, OSError):
        folder.release_space()
        folder.write_summary(summary | ending)


def cause_of(error: Exception) -> str:
    """A failure in words."""
    return str(error) if isinstance(error, FedrecError) else f"{describe_failure(error)}."


def _tidy(folder: RunFolder) -> None:
    """Only resuming needed the checkpoints and the simulated clients' keys."""
    shutil.rmtree(folder.checkpoints, ignore_errors=True)
    for path in list(folder.path.glob(".*.partial")):  # left by a server that was killed
        path.unlink()
    for path in list(folder.path.glob("clients/*/*")):
        if path.name not in (PRIVATE, "ledger.json"):
            path.unlink()
    for path in [*folder.path.glob("clients/*"), folder.path / "clients"]:
        with suppress(OSError):
            path.rmdir()
