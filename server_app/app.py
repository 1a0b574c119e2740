"""The ServerApp that `flwr run` starts."""

from __future__ import annotations

from contextlib import suppress

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedrec_flwr.config import parse
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.progress import LoggedProgress
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.text import describe_run, how_to_resume
from server_app.plan import make_plan
from server_app.run import open_folder, record_failure, run

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """`flwr run` exits with 0 whatever happens, so the folder and the log must tell."""
    progress, folder = LoggedProgress(), None
    try:
        plan = make_plan(parse(context.run_config))
        folder = open_folder(plan, progress)
        progress.say(describe_run(run(grid, plan, folder, progress), folder.path))
    except Exception as error:
        advice = f" {how_to_resume(folder.path)}" if folder else ""
        if folder is None:
            _record_refusal(context, error)
        raise RuntimeError(f"The run failed: {error}{advice}") from error


def _record_refusal(context: Context, error: Exception) -> None:
    """Leave a folder for a run that never began, unless that would touch an earlier one."""
    if context.run_config.get("resume"):
        return
    with suppress(FedrecError):
        folder = RunFolder.create(str(context.run_config.get("out", "")) or None, "refused")
        folder.checkpoints.rmdir()
        record_failure(folder, {"config": dict(context.run_config)}, error)
