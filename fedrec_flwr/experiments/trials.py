"""One training inside an experiment: checked, named by all that decides its result, and run."""

from __future__ import annotations

import hashlib
import importlib
import inspect
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

from fedrec_flwr.config import RunConfig, parse
from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.partitioned import decided, lowest_liked
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.registry import model_class, without_unused
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.simulation.launch import launch
from fedrec_flwr.summary import SummaryWithHistory
from fedrec_flwr.system.progress import Progress, round_text
from server_app.plan import Plan, make_plan

RunRecord: TypeAlias = SummaryWithHistory
# They decide the test rows and how they are ranked, so all runs on one seed share them.
PROTOCOL = (
    "split",
    "split_date",
    "goal",
    "repeats",
    "use_time",
    "test_fraction",
    "min_rating",
    "sampled_negatives",
    "seed",
)
# The data enters a trial's key through its fingerprint instead.
_NOT_IN_THE_KEY = {*ReadOptions.model_fields, "data", "test_file", "out", "device", "timeout"}


@dataclass(frozen=True)
class Trial:
    """One run of an experiment, before it has its seed."""

    label: str
    config: RunConfig

    def __post_init__(self) -> None:
        object.__setattr__(self, "config", without_unused(self.config))


def experiment_config(settings: Mapping[str, Any]) -> RunConfig:
    """The settings that an experiment's runs start from."""
    config = parse(settings)
    if config.resume:
        raise FedrecError("resume is for one run. To go on with an experiment, start it again.")
    return config.changed(out=None, train_alone=False)


def pinned(config: RunConfig, dataset: Dataset) -> RunConfig:
    """With the split decided here, so that no model's defaults give it other test rows."""
    lowest = lowest_liked(dataset, config)
    rated = (site for site in dataset.sites if "rating" in site.columns)
    if all(site.min_rating == lowest for site in rated):  # or each keeps its own scale's
        config = config.changed(min_rating="none" if lowest is None else lowest)
    return decided(config, dataset)


def reset(config: RunConfig, names: Iterable[str], **changes: Any) -> RunConfig:
    """A copy with these settings back at their defaults."""
    return config.changed(**{n: RunConfig.model_fields[n].default for n in names} | changes)


def popularity(config: RunConfig) -> RunConfig:
    """The most popular items, on the same test rows."""
    protocol = {name: getattr(config, name) for name in PROTOCOL}
    return parse(protocol, {"model": "popularity", "clients": 1})


def checked_plan(config: RunConfig, dataset: Dataset) -> Plan:
    """The server's plan for a run, which refuses whatever it would refuse at the start."""
    plan = make_plan(config, None, {"interactions": dataset})
    if plan.config.rounds and model_class(plan.config).trains_with_torch:
        importlib.import_module("torch")  # now, or it counts towards the first run's seconds
    return plan


def identity(trial: Trial, dataset: Dataset) -> dict[str, Any]:
    """All that decides a trial's result: settings, data, partition and code."""
    plan = checked_plan(trial.config, dataset)
    assert plan.partitioned is not None
    unused = set() if plan.config.rounds else {"strategy", "strategy_options"}
    classes: list[type] = [model_class(plan.config)]
    if plan.config.rounds:
        classes.append(type(plan.strategy))
    return plan.config.model_dump(by_alias=True, exclude=_NOT_IN_THE_KEY | unused) | {
        "data": dataset.fingerprint,
        "users of each client": hashlib.sha256(
            plan.partitioned.client_of_user.tobytes()
        ).hexdigest(),
        "code": digest([_version(), *(_source(base) for kind in classes for base in kind.__mro__)]),
    }


def digest(value: Any) -> str:
    """A short name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:20]


def _version() -> str:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("fedrec-flwr")
    return ""


def _source(kind: type) -> str:
    """Of the whole file: someone who edits their strategy must not get its old results back."""
    with suppress(OSError, TypeError):
        return Path(inspect.getfile(kind)).read_text(encoding="utf-8", errors="replace")
    return kind.__qualname__


def train_once(config: RunConfig, dataset: Dataset, folder: Path, progress: Progress) -> RunRecord:
    """Train in `folder`, which is removed before and after: only the figures are kept."""
    RunFolder(folder).remove()
    try:
        run, _ = launch(
            config.changed(out=folder),
            "local",
            progress,
            tables={"interactions": dataset},
            serves=False,
        )
        summary = run.read_summary()
        return {**(run.with_source(summary) or summary), "history": run.read_history()}
    except FedrecError as error:
        # Without the launcher's advice to resume a folder that is about to go.
        raise error.__cause__ if isinstance(error.__cause__, FedrecError) else error from None
    finally:
        RunFolder(folder).remove()


class Within(Progress):
    """Shows one of many runs on the experiment's bar, and keeps its other lines back."""

    def __init__(self, outer: Progress, label: str) -> None:
        self._outer, self._label = outer, label

    def step(self, name: str) -> None:
        self._outer.step(f"{self._label}: {name}")

    def round(self, history: list[dict[str, Any]], rounds: int) -> None:
        self.step(round_text(history, rounds))
