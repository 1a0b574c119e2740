"""The ServerApp that `flwr run` starts."""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedrec_flwr.config import RunConfig, parse
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.text import describe_run
from fedrec_flwr.system.offline import switch_off_reports
from fedrec_flwr.system.progress import LoggedProgress, Progress
from server_app.daemon import check_working_directory
from server_app.flower_internals import on_exit, overridden_keys, simulates_nodes
from server_app.run import ServerRun, cause_of, open_run, record_failure

switch_off_reports()
app = ServerApp()
# What Flower's tutorials call these settings.
TUTORIAL_KEYS = {
    "num-server-rounds": "rounds",
    "fraction-train": "client-fraction",
    "lr": "learning-rate",
}


@dataclass
class _Ending:
    """`flwr run` exits with 0 whatever happens, so the folder and the last log line must tell."""

    run: ServerRun | None = None
    completed: bool = False
    failure: str | None = None

    def advice(self, error: BaseException) -> str:
        return f" {self.run.stopped_by(error)}".rstrip() if self.run else ""

    def announce(self) -> None:
        """The last line of the log, unless the run is complete."""
        if self.completed:
            return
        if self.failure is None and self.run:
            with suppress(FedrecError):  # the server's thread may still hold the lock
                if (summary := self.run.folder.read_summary())["status"] == "running":
                    record_failure(self.run.folder, summary, KeyboardInterrupt())
        text = self.failure or (
            f"The run failed: Flower stopped it before its end.{self.advice(KeyboardInterrupt())}"
        )
        logging.getLogger("flwr").error("%s", " ".join(text.splitlines()))


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Train as the run config says."""
    progress, ending = LoggedProgress(), _Ending()
    on_exit(ending.announce)
    try:
        if simulated := simulates_nodes(grid):
            check_working_directory(Path(__file__).parent.parent)
        config = given_settings(grid, context)
        ending.run = run = open_run(
            config, progress, simulated=simulated, flower_run=context.run_id
        )
        progress.say(f"The run goes to {run.folder.path}")
        if simulated:
            _compare_nodes(grid, run.plan.config.clients, progress)
        summary = run.serve(grid)
    except Exception as error:
        if ending.run is None:
            _record_refusal(context, error)
        ending.failure = f"The run failed: {cause_of(error)}{ending.advice(error)}"
        raise RuntimeError(ending.failure) from None if isinstance(error, FedrecError) else error
    ending.completed = True
    progress.say(describe_run(summary, run.folder.path))


def given_settings(grid: Grid, context: Context) -> RunConfig:
    """Flower passes every key. Only those that were overridden, or edited, count as given."""
    ours = {key: value for key, value in context.run_config.items() if key not in TUTORIAL_KEYS}
    usual = RunConfig().settings()
    edited = {key for key, value in parse(ours).settings().items() if value != usual[key]}
    overridden = overridden_keys(grid)
    given = {key: value for key, value in ours.items() if key in overridden | edited}
    for theirs, key in TUTORIAL_KEYS.items():
        value = context.run_config.get(theirs, "")
        if value == "" or (key in overridden and theirs not in overridden):
            continue
        if given.get(key, "") not in ("", value) and (key in overridden) == (theirs in overridden):
            raise FedrecError(f"{theirs} is another name for {key}, and they differ. Give one.")
        given[key] = value
    return parse(given)


def _compare_nodes(grid: Grid, clients: int, progress: Progress) -> None:
    """Flower registers its simulated nodes while the server starts."""
    nodes, deadline = 0, time.monotonic() + 30
    while nodes != (nodes := len(list(grid.get_node_ids()))) or not nodes:
        if time.monotonic() > deadline:
            return
        time.sleep(0.1)
    if nodes != clients:
        progress.say(
            f"num-supernodes is {nodes}, and the run has {clients} clients, which share those "
            "nodes. The settings clients and partition decide how many clients there are."
        )


def _record_refusal(context: Context, error: Exception) -> None:
    """Leave a folder for a run that never began, unless that would touch an earlier one."""
    if context.run_config.get("resume"):
        return
    with suppress(FedrecError, OSError):
        folder = RunFolder.create(str(context.run_config.get("out", "")) or None, "refused")
        folder.release()
        record_failure(folder, {"config": dict(context.run_config)}, error)
