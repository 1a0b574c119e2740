"""`train` and `load`: pandas in, pandas out."""

from __future__ import annotations

import os
from contextlib import closing
from typing import Any

import pandas as pd

from fedrec_flwr.config import parse, read_toml
from fedrec_flwr.data.reading.loading import Input
from fedrec_flwr.progress import Progress, ProgressBar
from fedrec_flwr.runs.recommender import Recommender


def train(
    data: Input | None = None,
    *,
    users: pd.DataFrame | None = None,
    items: pd.DataFrame | None = None,
    config: str | os.PathLike[str] | None = None,
    runtime: str = "local",
    progress: bool = True,
    **settings: Any,
) -> Recommender:
    """Train in a simulation, and return the loaded run.

    `settings` are those of `fedrec train`, with underscores; they win over the TOML file `config`.
    `strategy` and `model` may also be classes, and `strategy` an instance.
    """
    from fedrec_flwr.simulation.launch import launch  # and with it Flower, which `load` spares

    frames = {"interactions": data, "users": users, "items": items}
    tables = {name: frame for name, frame in frames.items() if isinstance(frame, pd.DataFrame)}
    if data is not None and "interactions" not in tables:
        settings["data"] = data
    instance = None
    for key in ("strategy", "model"):
        if not isinstance(value := settings.get(key, ""), str):
            kind = value if isinstance(value, type) else type(value)
            instance = value if key == "strategy" and value is not kind else instance
            settings[key] = f"{kind.__module__}:{kind.__name__}"
    parsed = parse(read_toml(os.fspath(config)) if config else {}, settings)
    with closing(ProgressBar() if progress else Progress()) as shown:
        folder, dataset = launch(parsed, runtime, shown, strategy=instance, tables=tables)
    return Recommender(folder.path, dataset)


def load(
    run: str | os.PathLike[str], data: Input | None = None, users: pd.DataFrame | None = None
) -> Recommender:
    """Open a run folder. `data` and `users` replace the users' rows that the run recorded."""
    return Recommender(run, data, users)
