"""Starting a simulation from this process, in either runtime."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flwr.serverapp.strategy import Strategy

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.simulation.local import Handler, LocalGrid
from fedrec_flwr.simulation.ray import check_device, require_ray, run_on_ray
from fedrec_flwr.system.offline import switch_off_reports
from fedrec_flwr.system.progress import Progress
from server_app.run import open_run

RUNTIMES = ("local", "ray")


def launch(
    config: RunConfig,
    runtime: str = "local",
    progress: Progress | None = None,
    *,
    strategy: Strategy | None = None,
    tables: dict[str, Any] | None = None,
    client_app: Handler | None = None,
    serves: bool = True,
) -> tuple[RunFolder, Dataset | None]:
    """Train, and return the run's folder and any data read here. `client_app` replaces ours.

    Unless it `serves`, only the run's figures are wanted: it keeps no log, and ends with its test.
    """
    if runtime not in RUNTIMES:
        raise FedrecError(f"runtime={runtime!r}: choose {' or '.join(RUNTIMES)}.")
    if runtime == "ray" and tables:
        raise FedrecError("runtime='ray' reads its data from files; save the DataFrames first.")
    if runtime == "ray":
        require_ray()
        check_device(config)
    switch_off_reports()
    progress = progress or Progress()
    local = runtime == "local"
    run = open_run(
        config,
        progress,
        simulated=True,
        in_process=local,
        strategy=strategy,
        tables=tables,
        serves=serves,
    )
    folder, partitioned = run.folder, run.plan.partitioned
    try:
        with _quiet_flower(run.plan.config):
            if runtime == "ray":
                run_on_ray(run.plan.config, run.serve)
            else:
                run.serve(LocalGrid(client_app))
    except KeyboardInterrupt as error:
        progress.say(f"Interrupted. {run.stopped_by(error)}")
        raise
    except FedrecError as error:
        raise FedrecError(f"The run failed: {error}\n{run.stopped_by(error)}".strip()) from error
    return folder, partitioned.dataset if partitioned else None


@contextmanager
def _quiet_flower(config: RunConfig) -> Iterator[None]:
    """Flower's strategies log several lines a round. Its size mods have no other output."""
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(level if "size_mod" in (config.mods or "") else logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
