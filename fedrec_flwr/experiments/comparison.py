"""The figures of a comparison."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from functools import partial
from statistics import fmean
from typing import Any

import pandas as pd
from scipy.special import stdtrit

from fedrec_flwr.budget import Budget
from fedrec_flwr.config import parse
from fedrec_flwr.data.partitions import deals_by_id
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.evaluation.gain import LEAD_INTERVALS, verdict_of
from fedrec_flwr.experiments.publishing import frame_of
from fedrec_flwr.experiments.results import BEFORE_FEDAVG, SHARED_ONLY, Result
from fedrec_flwr.experiments.study import Study
from fedrec_flwr.experiments.trials import RunRecord
from fedrec_flwr.reports.content import Spread
from fedrec_flwr.reports.leads import Lead, half_width, user_margin
from fedrec_flwr.reports.wording import gain_text

_SMALLEST_LEAD = 0.01  # relative
_TRAFFIC = ("exchanges", "bytes-up-per-client", "bytes-down-per-client")


class Setup(StrEnum):
    """Who trains with whom."""

    BASELINE = "baseline"
    ALONE = "each client alone"
    FEDERATED = "federated"
    CENTRALISED = "centralised"


@dataclass(frozen=True)
class Entry:
    """One row of a comparison. `strategy` is empty where it goes without saying."""

    setup: Setup
    model: str = ""
    strategy: str = ""
    budget: Budget | None = None
    baseline: str = ""
    dealt_by_id: bool = False  # of clients alone: they have the users that a budget deals them

    @property
    def setup_name(self) -> str:
        """A baseline goes by its own name."""
        return self.baseline or str(self.setup) + (" as dealt under ε" if self.dealt_by_id else "")

    @property
    def noise(self) -> str:
        """The budget without its epsilon."""
        if not self.budget:
            return ""
        if self.budget.mechanism == "laplace":
            return f"trust={self.budget.trust}, laplace"
        return f"trust={self.budget.trust}"

    @property
    def label(self) -> str:
        """All that tells it from the others."""
        epsilon = f"ε={self.budget.epsilon:g}" if self.budget else ""
        parts = (self.model, self.setup_name, self.strategy, epsilon, self.noise)
        return ", ".join(filter(None, parts))


class Comparison:
    """`metric` decides which entry is best."""

    def __init__(self, study: Study[Entry], metric: str) -> None:
        self.study, self.metric = study, metric
        self.results: dict[Entry, Result] = {}
        for entry, result in study.results.items():
            # Without rounds no strategy runs, and the entries that differ in it alone are one.
            entry = entry if result.first.get("rounds") else replace(entry, strategy="")
            if entry.setup == Setup.FEDERATED:
                self._add_alone(entry, result)
            if result.metric(metric):
                self.results.setdefault(entry, result)
        self._add_baselines()
        if not any(entry.setup == Setup.FEDERATED for entry in self.results):
            cause = next(iter(study.failures.values()), "a seed left no test rows.")
            raise FedrecError(f"No federated run gave a result: {cause}")

    def _add_alone(self, entry: Entry, result: Result) -> None:
        """The clients of a federated run have trained alone too."""
        alone = Entry(Setup.ALONE, entry.model, dealt_by_id=_dealt_by_id(result))
        if gap := next(filter(None, (record.get("alone-gap") for record in result.records)), None):
            self.study = replace(self.study, failures=self.study.failures | {alone.label: gap})
        elif result.metric(self.metric, "metrics-alone"):
            records: list[RunRecord] = [
                {"metrics": record["metrics-alone"], "train-seconds": record["alone-seconds"]}
                for record in result.records
            ]
            self.results.setdefault(alone, Result(records))

    def _add_baselines(self) -> None:
        """Those that the runs measured beside their models, each from the first run that has it.

        A model's run without noise or pseudo-interactions comes first, since its validation rows
        pick the window of `trending`. The baselines' own run has none, and comes next.
        """
        runs = {entry: run for entry, run in self.results.items() if entry.setup != Setup.ALONE}
        validated = [
            run
            for entry, run in runs.items()
            if entry.model not in ("", "popularity")
            and not (entry.budget or run.first["config"].get("pseudo-ratio"))
        ]
        for result in [*validated, *runs.values()]:
            for name in result.first.get("baselines", {}):
                if result.values("baselines", name, self.metric):
                    measured = Result([{"metrics": r["baselines"][name]} for r in result.records])
                    self.results.setdefault(Entry(Setup.BASELINE, baseline=name), measured)
        self.results = dict(sorted(self.results.items(), key=lambda row: not row[0].baseline))

    def score(self, entry: Entry) -> Spread:
        """The deciding metric."""
        return Spread.of(self.results[entry].values("metrics", self.metric))

    def best(self, setup: Setup, budgeted: bool = False) -> Entry | None:
        """Among the entries with a budget, or among those without."""
        entries = [
            entry
            for entry in self.results
            if entry.setup == setup and bool(entry.budget or entry.dealt_by_id) == budgeted
        ]
        return max(entries, key=lambda entry: self.score(entry).mean, default=None)

    def alone_beside(self, entry: Entry) -> Entry | None:
        """The best that the clients reach alone, on the partition of this entry."""
        return self.best(Setup.ALONE, entry.dealt_by_id or _dealt_by_id(self.results[entry]))

    def gain(self, entry: Entry, reference: Entry | None) -> str:
        """As a percentage, if there is a reference."""
        if reference in (None, entry):
            return ""
        assert reference is not None
        return gain_text(self.score(entry).mean, self.score(reference).mean)

    def lead(self, entry: Entry, rival: Entry, key: str, words: str) -> Lead:
        """A clear one is not tiny, and outlasts the chance in both the test users and the seeds."""
        ours, theirs = (self.results[one].values("metrics", key) for one in (entry, rival))
        our_mean, their_mean = fmean(ours), fmean(theirs)
        margins = [_SMALLEST_LEAD * their_mean, self._user_margin(entry, rival, key)]
        if deviation := Spread.of([a - b for a, b in zip(ours, theirs, strict=True)]).deviation:
            margins.append(stdtrit(len(ours) - 1, 0.975) * deviation / math.sqrt(len(ours)))
        return Lead(key, our_mean, their_mean, max(margins), words)

    def _user_margin(self, entry: Entry, rival: Entry, key: str) -> float:
        """By a paired interval, if the entry's own runs measured the rival too."""
        ours, theirs = self.results[entry], self.results[rival]
        means = fmean(ours.values("metrics", key)), fmean(theirs.values("metrics", key))
        margin = partial(user_margin, key, *means, fmean(ours.values("metrics", "users")))
        if rival.baseline:
            return margin(_half_width(ours, LEAD_INTERVALS.get(key, ""), rival.baseline))
        if rival.setup == Setup.ALONE and rival.model == entry.model:
            return margin(_half_width(ours, "gain-interval", key))
        # The noise in two runs' difference is at most the sum of that in their leads over one list.
        first, second = (
            _half_width(result, LEAD_INTERVALS.get(key, ""), "popularity")
            for result in (ours, theirs)
        )
        if first is None or second is None:
            return margin(None)
        return min(margin(None), margin(first + second))

    @property
    def leader(self) -> Entry:
        """The best federated entry; one without a budget if there is any."""
        federated = self.best(Setup.FEDERATED) or self.best(Setup.FEDERATED, budgeted=True)
        assert federated is not None
        return federated

    def means(self) -> pd.DataFrame:
        """One row an entry, with every metric and cost."""
        return frame_of(
            _described(entry)
            | {"seeds": len(result.records)}
            | {name: result.spread(*path) for name, path in _figures(result).items()}
            for entry, result in self.results.items()
        )

    def runs(self) -> pd.DataFrame:
        """The same for each seed."""
        return pd.DataFrame(
            _described(entry)
            | {"seed": seed}
            | {name: result.values(*path)[place] for name, path in _figures(result).items()}
            for entry, result in self.results.items()
            for place, seed in enumerate(self.study.seeds)
        )

    def clients(self) -> pd.DataFrame:
        """The deciding metric of each client in each federated entry, with its gain."""
        rows, key = [], self.metric
        for entry, result in self.results.items():
            for name, own in result.per_client.items():
                row = {"client": name, "users": own["users"], key: own["metrics"][key]}
                if "gain" in own:
                    low, high = interval = own["gain-interval"][key]
                    row |= {"alone": own["alone"][key], "gain": own["gain"][key]}
                    row |= {"gain low": low, "gain high": high, "verdict": verdict_of(interval)}
                rows.append(_described(entry) | row)
        return pd.DataFrame(rows)


def _half_width(result: Result, *path: str) -> float | None:
    """Of an interval in the records. It is a mean, since more seeds bring no more users."""
    intervals: list[Any] = result.values(*path)
    return fmean(map(half_width, intervals)) if intervals else None


def _dealt_by_id(result: Result) -> bool:
    config = result.first.get("config", {})
    return deals_by_id(
        parse({key: config[key] for key in config.keys() & {"epsilon", "partition"}})
    )


def _described(entry: Entry) -> dict[str, Any]:
    budget = asdict(entry.budget) if entry.budget else {}
    named = {"setup": entry.setup_name, "model": entry.model, "strategy": entry.strategy}
    return named | {key: budget.get(key) for key in ("epsilon", "trust", "mechanism")}


def _figures(result: Result) -> dict[str, tuple[str, ...]]:
    """Where each column's values lie in a record."""
    paths: dict[str, tuple[str, ...]] = {key: ("metrics", key) for key in result.first["metrics"]}
    paths |= {key: (key,) for key in ("rounds", "train-seconds")}
    if result.first.get("config", {}).get("clients", 1) > 1:
        paths |= {key: (key,) for key in _TRAFFIC}
    shared = [key for key in result.first.get(SHARED_ONLY, {}) if key != "users"]
    paths |= {f"shared-only {key}": (SHARED_ONLY, key) for key in shared}
    before = [key for key in result.first.get(BEFORE_FEDAVG, {}) if key != "users"]
    paths |= {f"before-fedavg {key}": (BEFORE_FEDAVG, key) for key in before}
    return {name: path for name, path in paths.items() if result.values(*path)}
