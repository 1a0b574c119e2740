"""`train` and `load`: pandas in, pandas out."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import pandas as pd

from fedrec_flwr.config import parse, read_toml
from fedrec_flwr.config.mod_names import mods_setting
from fedrec_flwr.data.reading.loading import Input
from fedrec_flwr.models.registry import is_module
from fedrec_flwr.runs.recommender import Recommender
from fedrec_flwr.system.plugins import reference_to
from fedrec_flwr.system.progress import Progress, ProgressBar


def train(
    data: Input | None = None,
    *,
    users: pd.DataFrame | None = None,
    items: pd.DataFrame | None = None,
    config: str | os.PathLike[str] | None = None,
    runtime: str = "local",
    progress: bool = True,
    on_round: Callable[[int, dict[str, float]], object] | None = None,
    **settings: Any,
) -> Recommender:
    """Train in a simulation, and return the loaded run.

    `settings` are those of `fedrec train`, with underscores; they win over the TOML file `config`.
    `strategy` and `model` may also be classes or instances, and `model` a `torch.nn.Module`.
    `mods` may be a list of names and callables. `on_round(number, figures)` is called for each
    FedAvg round, once its validation is in.
    """
    from fedrec_flwr.simulation.launch import launch  # and with it Flower, which `load` spares

    frames = {"interactions": data, "users": users, "items": items}
    tables = {name: frame for name, frame in frames.items() if isinstance(frame, pd.DataFrame)}
    if data is not None and "interactions" not in tables:
        settings["data"] = data
    strategy, model = (settings.get(key, "") for key in ("strategy", "model"))
    for key, value in (("strategy", strategy), ("model", model)):
        if not isinstance(value, str):
            settings[key] = reference_to(value if isinstance(value, type) else type(value))
    instance = None if isinstance(strategy, str | type) else strategy
    with ExitStack() as stack:
        if mods := stack.enter_context(mods_setting(settings.pop("mods", None))):
            settings["mods"] = mods
        parsed = parse(read_toml(os.fspath(config)) if config else {}, settings)
        if is_module(type(model)):
            from fedrec_flwr.models.module.instance import arguments_of, starting_from

            parsed = parsed.changed(model_options=arguments_of(model) | parsed.model_options)
            stack.enter_context(starting_from(model))
        shown = stack.enter_context(closing(ProgressBar() if progress else Progress()))
        shown.on_round = on_round
        folder, dataset = launch(parsed, runtime, shown, strategy=instance, tables=tables)
    return Recommender(folder.path, dataset, items=items)


def load(
    run: str | os.PathLike[str],
    data: Input | None = None,
    users: pd.DataFrame | None = None,
    items: pd.DataFrame | None = None,
) -> Recommender:
    """Open a run folder. `data`, `users` and `items` replace the files that the run recorded."""
    return Recommender(run, data, users, items)
