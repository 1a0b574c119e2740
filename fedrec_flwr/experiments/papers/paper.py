"""What the reproductions of both papers share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.partitioned import split_dataset
from fedrec_flwr.evaluation.metrics import CUTOFFS
from fedrec_flwr.experiments import trials
from fedrec_flwr.experiments.results import Result
from fedrec_flwr.experiments.trials import Trial
from fedrec_flwr.reports import content, curves
from fedrec_flwr.reports.content import Bars, Block, Cell, Level, Spread, Table
from fedrec_flwr.reports.wording import metric_name
from fedrec_flwr.runs.text import describe_test

Figures = Mapping[str, float]  # published, under our keys such as `ndcg@20`
POPULARITY = "popularity"


def figures(keys: Iterable[str], *values: float) -> Figures:
    """One row of a published table."""
    return dict(zip(keys, values, strict=True))


def by_cutoff(metrics: Sequence[str], rows: Sequence[Sequence[float]]) -> Figures:
    """A published table with one row for each K."""
    return {
        f"{metric}@{k}": value
        for k, row in zip(CUTOFFS, rows, strict=True)
        for metric, value in zip(metrics, row, strict=True)
    }


class Paper(ABC):
    """`plan` names the runs; `results` holds them by those names before `blocks` is called."""

    name: ClassVar[str]
    title: ClassVar[str]
    source: ClassVar[str]
    model: ClassVar[str]
    test_fraction: ClassVar[float]

    def __init__(self, base: RunConfig, dataset: Dataset) -> None:
        self.base = trials.pinned(base.filled(test_fraction=self.test_fraction), dataset)
        self.dataset, self.rows = dataset, split_dataset(dataset, self.base)
        self.results: dict[str, Result] = {}

    @property
    @abstractmethod
    def published_on(self) -> str:
        """The data set whose published figures are shown."""

    @property
    @abstractmethod
    def published(self) -> Figures:
        """Those of the paper's own model."""

    @abstractmethod
    def runs(self) -> dict[str, RunConfig]:
        """By name; the paper's own model goes by the model's."""

    @abstractmethod
    def blocks(self) -> list[Block]:
        """The paper's tables and figures."""

    def plan(self) -> dict[tuple[str, str], Trial]:
        """The trials, by paper and run."""
        runs = {POPULARITY: trials.popularity(self.base)} | self.runs()
        return {(self.name, n): Trial(f"{self.name}: {n}", config) for n, config in runs.items()}

    def config(self, model: str, **changes: Any) -> RunConfig:
        """A federated run under the paper's protocol."""
        return self.base.changed(model=model, **changes)

    def ours(self, run: str, key: str) -> Spread | None:
        """A test metric, unless the run failed or lacks it."""
        return self.results[run].metric(key) if run in self.results else None

    def protocol(self) -> str:
        """How our figures were measured."""
        if self.model not in self.results:
            return ""
        base, record = self.base, self.results[self.model].first
        held = sampled = ""
        if base.split != "leave-one-out":
            held = f"; {base.test_fraction:.0%} held out"
        if base.sampled_negatives:
            sampled = " These figures cannot be compared with full ranking."
        return (
            f"Ours: {self.dataset.name}, {record['clients']:,} clients. {describe_test(record)}"
            f"{held}.{sampled} Published: {self.published_on}."
        )

    def cutoff_blocks(self, number: int, metrics: Sequence[str], note: str) -> list[Block]:
        """The paper's model at each K, as a table and as charts."""
        cells = [
            self.beside(self.model, self.published, [f"{m}@{k}" for m in metrics]) for k in CUTOFFS
        ]
        rows = [(f"K = {k}", *row) for k, row in zip(CUTOFFS, cells, strict=True)]
        title = f"Table {number}: {self.model} by the length of the list"
        table = self.table("by-k", title, ("list", *self.headings(metrics)), rows, note)
        lines = [("published", content.ORANGE, curves.look_up(self.published))]
        for run, colour in ((self.model, content.BLUE), (POPULARITY, content.GREY)):
            lines += [(run, colour, self.results[run].metric)] if run in self.results else []
        charts = (curves.cutoff_chart(metric, lines) for metric in metrics if metric != "auc")
        return [table, *(replace(chart, name=f"{self.name}-{chart.name}") for chart in charts)]

    def headings(self, keys: Iterable[str]) -> list[str]:
        """Those of `beside`."""
        return [
            name for key in keys for name in (metric_name(key), f"{metric_name(key)} published")
        ]

    def beside(self, run: str, published: Figures, keys: Iterable[str]) -> list[Cell]:
        """Ours, then the published figure, for each metric. Our AUC is the same at every K."""
        return [
            cell
            for key in keys
            for cell in (
                self.ours(run, "auc" if key.startswith("auc") else key),
                published.get(key),
            )
        ]

    def table(
        self,
        name: str,
        title: str,
        columns: Sequence[str],
        rows: Sequence[Sequence[Cell]],
        note: str,
    ) -> Table:
        """A main table, named after the paper."""
        return Table(title, columns, rows, note, f"{self.name}-{name}")

    def baseline_bars(self, rows: Mapping[str, tuple[str, Figures]]) -> Bars:
        """NDCG@20 for each label's run, and below it the published figure."""
        bars = []
        for label, (run, published) in rows.items():
            if value := self.ours(run, "ndcg@20"):
                bars.append(
                    Level(label, value, content.GREY if run == POPULARITY else content.BLUE)
                )
            if published:
                value = Spread(published["ndcg@20"])
                bars.append(Level(f"{label}, published", value, content.ORANGE))
        return Bars("NDCG@20", bars, name=f"{self.name}-baselines")

    def history(self, run: str) -> curves.History:
        """The first seed's rounds."""
        return self.results[run].first["history"] if run in self.results else []
