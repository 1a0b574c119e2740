"""The ServerApp that `flwr run` starts."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.exit import add_exit_handler
from flwr.superlink.grid import InMemoryGrid

from fedrec_flwr.config import parse
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.progress import LoggedProgress
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.text import describe_run, how_to_resume
from server_app.daemon import check_working_directory
from server_app.plan import Plan, make_plan
from server_app.run import cause_of, open_folder, record_failure, run

app = ServerApp()


@dataclass
class _Ending:
    """`flwr run` exits with 0 whatever happens, so the folder and the last log line must tell."""

    folder: RunFolder | None = None
    deployed: bool = False
    completed: bool = False
    failure: str | None = None

    def advice(self) -> str:
        return f" {how_to_resume(self.folder.path, self.deployed)}" if self.folder else ""

    def announce(self) -> None:
        """Flower calls this after its own last words, also on a stop or if its engine dies."""
        if self.completed:
            return
        if self.failure is None and self.folder:
            with suppress(FedrecError):
                if (summary := self.folder.read_summary())["status"] == "running":
                    record_failure(self.folder, summary, KeyboardInterrupt())
        text = self.failure or f"The run failed: Flower stopped it before its end.{self.advice()}"
        logging.getLogger("flwr").error("%s", " ".join(text.splitlines()))


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Train as the run config says."""
    progress, ending = LoggedProgress(), _Ending()
    add_exit_handler(ending.announce)
    try:
        plan = _plan(context, simulated=isinstance(grid, InMemoryGrid))
        ending.folder, ending.deployed = (
            (folder := open_folder(plan, progress)),
            not plan.partitioned,
        )
        progress.say(f"The run goes to {folder.path}")
        summary = run(grid, plan, folder, progress)
    except Exception as error:
        if ending.folder is None:
            _record_refusal(context, error)
        ending.failure = f"The run failed: {cause_of(error)}{ending.advice()}"
        raise RuntimeError(ending.failure) from None if isinstance(error, FedrecError) else error
    ending.completed = True
    progress.say(describe_run(summary, folder.path))


def _plan(context: Context, simulated: bool) -> Plan:
    if simulated:
        check_working_directory(Path(__file__).parent.parent)
    plan = make_plan(parse(context.run_config))
    if simulated and not plan.partitioned:
        raise FedrecError(
            f"{plan.config.data} is a deployment's public folder, but this SuperLink simulates its "
            "nodes. Submit the run to the federation's SuperLink, or simulate on the whole data."
        )
    if plan.partitioned and not simulated:
        raise FedrecError(
            f"data={plan.config.data!r} holds users' rows, but this SuperLink has real nodes. Set "
            "data to the public folder, which holds items.csv and schema.toml."
        )
    return plan


def _record_refusal(context: Context, error: Exception) -> None:
    """Leave a folder for a run that never began, unless that would touch an earlier one."""
    if context.run_config.get("resume"):
        return
    with suppress(FedrecError, OSError):
        folder = RunFolder.create(str(context.run_config.get("out", "")) or None, "refused")
        folder.checkpoints.rmdir()
        record_failure(folder, {"config": dict(context.run_config)}, error)
