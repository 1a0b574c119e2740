"""Starting a simulation from this process, in either runtime."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.offline import switch_off_reports
from fedrec_flwr.plugins import load_object
from fedrec_flwr.progress import Progress
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.text import how_to_resume

RUNTIMES = ("local", "ray")


def launch(
    config: RunConfig,
    runtime: str = "local",
    progress: Progress | None = None,
    *,
    strategy: Any = None,
    tables: dict[str, Any] | None = None,
    client_app: Any = None,
) -> tuple[RunFolder, Dataset]:
    """Train, and return the run's folder and its data. `client_app` replaces ours in process."""
    if runtime not in RUNTIMES:
        raise FedrecError(f"runtime={runtime!r}: choose {' or '.join(RUNTIMES)}.")
    if runtime == "ray" and tables:
        raise FedrecError("runtime='ray' reads its data from files; save the DataFrames first.")
    switch_off_reports()
    progress = progress or Progress()
    plan = load_object("server_app.plan:make_plan", "serverapp")(config, strategy, tables)
    if plan.partitioned is None:
        raise FedrecError(
            f"{plan.config.data} holds no interactions: it is a deployment's public folder. Start "
            "that run with flwr run, or simulate on the whole data."
        )
    folder = load_object("server_app.run:open_folder", "serverapp")(plan, progress)
    serve = partial(load_object("server_app.run:run", "serverapp"), plan=plan, folder=folder)
    try:
        with _quiet_flower():
            if runtime == "ray":
                from fedrec_flwr.simulation.ray import run_on_ray

                run_on_ray(plan.config, partial(serve, progress=progress))
            else:
                from fedrec_flwr.simulation.local import LocalGrid

                serve(LocalGrid(client_app), progress=progress)
    except KeyboardInterrupt:
        progress.say(f"Interrupted. {how_to_resume(folder.path)}")
        raise
    except FedrecError as error:
        raise FedrecError(f"The run failed: {error}\n{how_to_resume(folder.path)}") from error
    return folder, plan.partitioned.dataset


@contextmanager
def _quiet_flower() -> Iterator[None]:
    """Flower's strategies log several lines a round."""
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
