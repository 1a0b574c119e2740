"""A simulated run that an audit listens to. It leaves no folder behind."""

from __future__ import annotations

import tempfile
from pathlib import Path

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.models.base import Scorer
from fedrec_flwr.models.registry import without_unused
from fedrec_flwr.runs.recommender import Recommender
from fedrec_flwr.simulation.launch import launch
from fedrec_flwr.simulation.local import Handler
from fedrec_flwr.storage import Arrays


def overheard_run(
    config: RunConfig, dataset: Dataset, listener: Handler | None
) -> tuple[Arrays, Scorer]:
    """The saved model's arrays, and its scorer. `listener` stands in for the ClientApp."""
    with tempfile.TemporaryDirectory(prefix="fedrec-audit-") as folder:
        config = config.changed(out=Path(folder, "run"), resume=None, train_alone=False)
        config = without_unused(config)
        run, _ = launch(config, tables={"interactions": dataset}, client_app=listener, serves=False)
        return run.read_model(), Recommender(run.path).shared
