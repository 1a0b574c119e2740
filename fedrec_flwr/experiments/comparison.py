"""The figures of a comparison, and its answer to whether federating is worth it."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any

import pandas as pd
from scipy.special import stdtrit

from fedrec_flwr.budget import Budget
from fedrec_flwr.config import parse
from fedrec_flwr.data.partitions import deals_by_id
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.evaluation.gain import verdict_of
from fedrec_flwr.experiments.publishing import frame_of
from fedrec_flwr.experiments.results import BEFORE_FEDAVG, SHARED_ONLY, Result
from fedrec_flwr.experiments.study import Study
from fedrec_flwr.reports.content import Spread
from fedrec_flwr.reports.wording import baseline_text, gain_text, metric_name
from fedrec_flwr.runs.gain_text import describe_verdicts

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
        return f"trust={self.budget.trust}" + ", laplace" * (self.budget.mechanism == "laplace")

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
            records = [
                {"metrics": record["metrics-alone"], "train-seconds": record["alone-seconds"]}
                for record in result.records
            ]
            self.results.setdefault(alone, Result(records))

    def _add_baselines(self) -> None:
        """Those that the runs measured beside their models, each from the first run that has it.

        The baselines' own run comes first, and has no noise and no pseudo-interactions.
        """
        for result in [r for entry, r in self.results.items() if entry.setup != Setup.ALONE]:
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

    def lead(self, entry: Entry, rival: Entry) -> int:
        """1 or -1 for a clear difference: not tiny, and significant in a paired t-test at 5%."""
        ours, theirs = (self.results[e].values("metrics", self.metric) for e in (entry, rival))
        difference, seeds = Spread.of([a - b for a, b in zip(ours, theirs, strict=True)]), len(ours)
        margin = _SMALLEST_LEAD * self.score(rival).mean
        if difference.deviation:
            error = difference.deviation / math.sqrt(seeds)
            margin = max(margin, stdtrit(seeds - 1, 0.975) * error)
        return int(difference.mean > margin) - int(difference.mean < -margin)

    @property
    def leader(self) -> Entry:
        """The best federated entry; one without a budget if there is any."""
        federated = self.best(Setup.FEDERATED) or self.best(Setup.FEDERATED, budgeted=True)
        assert federated is not None
        return federated

    def verdict(self) -> str:
        """The best federated entry against the best that the clients reach alone."""
        federated = self.leader
        alone = self.alone_beside(federated)
        pooled, simple = map(self.best, (Setup.CENTRALISED, Setup.BASELINE))
        name, score = metric_name(self.metric), self.score(federated).mean
        text = f"Federated {federated.model} reaches {name} {score:.4f}"
        if alone:
            answer = ("No", "Unclear", "Yes")[self.lead(federated, alone) + 1]
            answer += ", on one seed" * (len(self.study.seeds) == 1)
            gain = self.gain(federated, alone)
            text = (
                f"{answer}. {text}, against {self.score(alone).mean:.4f} when each client trains "
                f"{alone.model} alone{f' ({gain})' if gain else ''}"
            )
        if pooled:
            text += f"; pooling all the data gives {self.score(pooled).mean:.4f}"
        sentences = [f"{text}.", describe_verdicts(self.results[federated].per_client, self.metric)]
        if simple and self.lead(federated, simple) < 1:
            listed = f"{baseline_text(simple.baseline)} ({self.score(simple).mean:.4f})"
            sentences.append(f"It is not clearly better than listing {listed}.")
        budgeted = self.best(Setup.FEDERATED, budgeted=True)
        if budgeted and (alone := self.alone_beside(budgeted)):
            sentences.append(self._budget_verdict(alone))
        return " ".join(filter(None, sentences))

    def _budget_verdict(self, alone: Entry) -> str:
        ahead = [
            (entry.budget.epsilon, -self.score(entry).mean, entry)
            for entry in self.results
            if entry.budget and self.lead(entry, alone) == 1
        ]
        if not ahead:
            return "Under none of the privacy budgets is it clearly better than training alone."
        epsilon, _, entry = min(ahead, key=lambda found: found[:2])
        return (
            f"The tightest budget tried that clearly beats training alone is ε={epsilon:g} "
            f"({entry.model}, {entry.noise}: {self.score(entry).mean:.4f}, against "
            f"{self.score(alone).mean:.4f})."
        )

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
