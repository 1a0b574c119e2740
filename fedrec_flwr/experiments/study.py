"""Many trials over seeds, in a folder that remembers each finished one under its identity."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from filelock import FileLock, Timeout

from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.description import describe
from fedrec_flwr.data.text import listed, printable
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.experiments.results import Result
from fedrec_flwr.experiments.trials import Trial, Within, digest, identity, train_once
from fedrec_flwr.storage import read_json, write_json
from fedrec_flwr.system.progress import Progress

Name = TypeVar("Name")
_MARKER = "experiment.json"
_FORMAT = 1


@dataclass(frozen=True)
class Study(Generic[Name]):
    """A trial that failed on any seed has no result, so all results cover the same seeds."""

    folder: Path
    dataset: Dataset
    seeds: Sequence[int]
    results: dict[Name, Result]
    failures: dict[str, str]  # the cause, by the run's label


def conduct(
    kind: str,
    dataset: Dataset,
    trials: Mapping[Name, Trial],
    seeds: Sequence[int],
    out: str | None,
    progress: Progress,
) -> Study[Name]:
    """Check every trial, then run those that the folder does not hold yet."""
    progress.say(describe(dataset, short=True))
    progress.step("checking the settings")
    keys: dict[Name, list[str]] = {name: [] for name in trials}
    runs: dict[str, tuple[Trial, dict[str, Any]]] = {}
    for seed in seeds:
        for name, trial in trials.items():
            seeded = replace(trial, config=trial.config.changed(seed=seed))
            facts = _identity(seeded, dataset)
            keys[name].append(key := digest(facts))
            runs.setdefault(key, (seeded, facts))
    # By default the same command finds the same folder again.
    path = Path(out or f"runs/{kind}-{digest(sorted(runs))[:8]}").expanduser().absolute()
    with _Folder(path).claimed(kind) as folder:
        folder.refuse_others({key: facts for key, (_, facts) in runs.items()})
        failures = _run_missing(folder, runs, dataset, progress)
        results = {
            name: Result([folder.read(key)["outcome"] for key in own])
            for name, own in keys.items()
            if all(map(folder.holds, own))
        }
    return Study(path, dataset, seeds, results, failures)


def seeds_from(first: int, count: int) -> range:
    """Consecutive seeds."""
    if count < 1:
        raise FedrecError(f"seeds={count}: give at least 1.")
    return range(first, first + count)


def _identity(trial: Trial, dataset: Dataset) -> dict[str, Any]:
    try:
        return identity(trial, dataset)
    except FedrecError as error:
        raise FedrecError(f"{printable(trial.label)}: {error}") from None


def _run_missing(
    folder: _Folder,
    runs: Mapping[str, tuple[Trial, dict[str, Any]]],
    dataset: Dataset,
    progress: Progress,
) -> dict[str, str]:
    missing, failures = [key for key in runs if not folder.holds(key)], {}
    done = len(runs) - len(missing)
    progress.say(f"{len(missing)} runs to do, {done} done already, in {folder.path}")
    for number, key in enumerate(missing, done + 1):
        trial, facts = runs[key]
        label = f"{trial.label}, seed {trial.config.seed}"
        shown = printable(f"[{number}/{len(runs)}] {label}")
        try:
            record = train_once(trial.config, dataset, folder.work / key, Within(progress, shown))
        except FedrecError as error:
            failures[label] = str(error)
            progress.say(f"{shown} failed: {printable(str(error))}")
        except KeyboardInterrupt:
            progress.say("Interrupted. The same command goes on from this run.")
            raise
        else:
            write_json(folder.file(key), {"label": label, "identity": facts, "outcome": record})
            progress.say(f"{shown}: {record['train-seconds']:.1f} s")
    shutil.rmtree(folder.work, ignore_errors=True)
    return failures


@dataclass(frozen=True)
class _Folder:
    path: Path

    @property
    def work(self) -> Path:
        return self.path / "unfinished"

    def file(self, key: str) -> Path:
        return self.path / "trials" / f"{key}.json"

    def holds(self, key: str) -> bool:
        return self.file(key).is_file()

    def read(self, key: str) -> dict[str, Any]:
        stored = read_json(self.file(key))
        if not isinstance(stored, dict) or digest(stored.get("identity")) != key:
            raise FedrecError(
                f"{self.file(key)} is damaged. Delete it, and that run is done again."
            )
        return stored

    @contextmanager
    def claimed(self, kind: str) -> Iterator[_Folder]:
        marker, expected = self.path / _MARKER, {"format": _FORMAT, "experiment": kind}
        if not self.path.exists() or (self.path.is_dir() and not any(self.path.iterdir())):
            write_json(marker, expected)
        if not marker.is_file() or read_json(marker) != expected:
            raise FedrecError(
                f"out: {self.path} is neither empty nor the folder of an earlier fedrec {kind}, "
                "and nothing is overwritten. Choose another."
            )
        try:
            with FileLock(self.path / ".lock", timeout=0):
                yield self
        except Timeout:
            raise FedrecError(f"{self.path} is in use by another fedrec {kind}.") from None

    def refuse_others(self, wanted: Mapping[str, dict[str, Any]]) -> None:
        """An experiment may grow, but its new tables must not drop what the old ones held."""
        for path in sorted(self.path.glob("trials/*.json")):
            if path.stem not in wanted:
                stored = self.read(path.stem)
                nearest = min(
                    (_differences(stored["identity"], w) for w in wanted.values()), key=len
                )
                raise FedrecError(
                    f"out: {self.path} holds a run that this command does not ask for "
                    f"({printable(stored['label'])}; it differs in: {listed(nearest)}). Results "
                    "are neither mixed nor overwritten: ask for the same runs or more, or choose "
                    "another folder."
                )


def _differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    return [key for key in {**one, **other} if one.get(key) != other.get(key)]
