"""A comparison's report.html."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

from fedrec_flwr.config import RunConfig
from fedrec_flwr.evaluation.metrics import HITS
from fedrec_flwr.experiments.compare_answers import ComparisonAnswers
from fedrec_flwr.experiments.comparison import Comparison, Entry, Setup
from fedrec_flwr.experiments.publishing import failure_blocks, seeds_text
from fedrec_flwr.experiments.results import SHARED_ONLY
from fedrec_flwr.experiments.strategy_table import strategy_tables
from fedrec_flwr.reports import content, curves, gains
from fedrec_flwr.reports.content import (
    Bars,
    Block,
    Cell,
    Chart,
    Fact,
    Level,
    Lines,
    Section,
    Series,
    Table,
)
from fedrec_flwr.reports.wording import (
    baseline_text,
    counted,
    metric_name,
    party,
    setting_text,
    settings_table,
    size_text,
)
from fedrec_flwr.runs.per_client import has_members
from fedrec_flwr.runs.text import describe_test

_COLOURS = {
    Setup.ALONE: content.ORANGE,
    Setup.FEDERATED: content.BLUE,
    Setup.CENTRALISED: content.GREEN,
}
_NOISE_COLOURS = (content.PINK, content.GREEN, content.COLOURS[5], content.COLOURS[8])
_UNLISTED = ("out", "model", "trust", "mechanism", "train-alone")  # of no use, or part of the label


def _colour(entry: Entry) -> str:
    if entry.baseline:
        return curves.baseline_colour(entry.baseline)
    return content.PINK if entry.budget else _COLOURS[entry.setup]


class ComparisonPage:
    """`base` holds the settings that the entries share."""

    def __init__(self, comparison: Comparison, base: RunConfig) -> None:
        self._comparison, self._results, self._base = comparison, comparison.results, base
        self._name = metric_name(comparison.metric)
        self._best = {setup: entry for setup in Setup if (entry := comparison.best(setup))}
        self._baselines = [entry for entry in self._results if entry.baseline]
        self._federated = [entry for entry in self._results if entry.setup == Setup.FEDERATED]
        self._leader = self._results[comparison.leader]
        self._noun = party(self._leader.first)

    def page(self) -> content.Page:
        """The answer first, then what it rests on."""
        study, base = self._comparison.study, self._base
        clients, opening = counted(base.clients, self._noun), ComparisonAnswers(self._comparison)
        about = [study.dataset.name, clients, f"partition {base.partition}"]
        return content.Page(
            "Is federating worth it?",
            " · ".join([*about, seeds_text(study)]),
            opening.note(),
            self._facts(),
            [
                Section("Quality", [*failure_blocks(study), *self._quality()]),
                Section("Strategies", strategy_tables(self._comparison)),
                Section(f"Each {self._noun}", self._clients()),
                Section("What the figures mean", gains.meaning(self._leader.first["metrics"])),
                Section("Privacy against quality", self._privacy()),
                Section("Training", self._training()),
                Section("Traffic", self._traffic()),
                Section("Settings", self._settings()),
            ],
            opening.all(),
        )

    def _level(self, entry: Entry) -> Level:
        return Level(entry.label, self._comparison.score(entry), _colour(entry))

    def _facts(self) -> list[Fact]:
        facts = []
        for entry in self._best.values():
            name = baseline_text(entry.baseline).removeprefix("the ") if entry.baseline else ""
            hits, score = self._results[entry].metric(HITS), self._comparison.score(entry)
            assert hits is not None
            detail = f"of users with a hit; {self._name} {score.mean:.4f}"
            facts.append(Fact((name or entry.setup_name).capitalize(), f"{hits.mean:.1%}", detail))
        traffic = self._traffic_text(self._comparison.leader)
        return [*facts, Fact(f"Traffic per {self._noun}", traffic, "sent and received")]

    def _quality(self) -> list[Block]:
        bars = Bars(self._name, list(map(self._level, self._results)), name="quality")
        shown = dict.fromkeys([*self._baselines, *self._best.values()])
        lines = [(entry.label, _colour(entry), self._results[entry].metric) for entry in shown]
        by_cutoff = [curves.cutoff_chart(name, lines) for name in ("ndcg", "recall", "precision")]
        labels = curves.describe_labels(entry.baseline for entry in self._baselines)
        return [bars, self._table(), labels, *by_cutoff]

    def _table(self) -> Table:
        comparison, results, metric = self._comparison, self._results, self._comparison.metric
        other = "recall@20" if metric != "recall@20" else "ndcg@20"
        cells: dict[str, Callable[[Entry], Cell]] = {
            "run": lambda entry: entry.label,
            self._name: comparison.score,
            "vs alone": lambda entry: comparison.gain(entry, comparison.alone_beside(entry)),
            "shared only": lambda entry: results[entry].metric(metric, SHARED_ONLY),
            metric_name(other): lambda entry: results[entry].metric(other),
            "RMSE": lambda entry: results[entry].metric("rmse"),
            "traffic": self._traffic_text,
            "training": lambda entry: (
                f"{took.mean:,.1f} s" if (took := results[entry].spread("train-seconds")) else ""
            ),
        }
        columns = {name: list(map(cell, results)) for name, cell in cells.items()}
        columns = {name: column for name, column in columns.items() if any(column)}
        notes = [f"{describe_test(results[self._federated[0]].first)}."]
        if "vs alone" in columns:
            notes.append("'Vs alone' is the gain over the best model that the clients train alone.")
        if comparison.best(Setup.ALONE, budgeted=True):
            notes.append(
                "Under a budget, users are dealt by id alone, which skews no tastes. So those runs "
                "are set against clients alone that were dealt in the same way."
            )
        if "shared only" in columns:
            notes.append(
                "'Shared only' leaves out the model that each client fits on its own rows."
            )
        for entry in self._federated:
            if noise := results[entry].first.get("coordinate-noise"):
                notes.append(f"{entry.label}: coordinate-epsilon={noise['coordinate-epsilon']:g}.")
        rows = list(zip(*columns.values(), strict=True))
        return Table("", list(columns), rows, " ".join(notes), name="results")

    def _traffic_text(self, entry: Entry) -> str:
        if entry not in self._federated:
            return ""
        return size_text(1e6 * (self._results[entry].megabytes or 0))

    def _clients(self) -> list[Block]:
        """The leading entry's table is a main result, and the others' are folded."""
        comparison, tables = self._comparison, list[Block]()
        seeds = "mean over the seeds" if has_members(self._base.partition) else "first seed"
        for entry in dict.fromkeys([comparison.leader, *self._federated]):
            if per_client := self._results[entry].per_client:
                table = gains.client_table(per_client, self._noun, comparison.metric)
                title = f"{table.title}: {entry.label}"
                if len(comparison.study.seeds) > 1:
                    title += f" ({seeds})"
                table = replace(table, folded=True) if tables else replace(table, name="clients")
                tables.append(replace(table, title=title))
        return tables

    def _privacy(self) -> list[Block]:
        families: dict[Entry, list[Entry]] = {}
        for entry in self._federated:
            if entry.budget:
                families.setdefault(replace(entry, budget=None), []).append(entry)
        if not families:
            return [
                "No budget was compared. Add, for example, --epsilon 1,3,8 --trust local,shared."
            ]
        charts = [
            self._epsilon_chart(family, entries, f"privacy-{number}" if number > 1 else "privacy")
            for number, (family, entries) in enumerate(families.items(), 1)
        ]
        return [
            "Epsilon is the total for one user over the whole run; less is more private. A client "
            "serves the shared model combined with one fitted on its own rows. The test metrics "
            "are exact, and each run has a budget of its own.",
            *charts,
        ]

    def _epsilon_chart(self, family: Entry, entries: list[Entry], name: str) -> Chart:
        series, metric = [], self._comparison.metric
        epsilon = {entry: entry.budget.epsilon for entry in entries if entry.budget}
        noises = dict.fromkeys(entry.noise for entry in entries)
        for noise, colour in zip(noises, _NOISE_COLOURS, strict=False):
            for ranking, use in (("metrics", "with own rows"), (SHARED_ONLY, "shared model only")):
                points = [
                    (epsilon[entry], value)
                    for entry in entries
                    if entry.noise == noise
                    and (value := self._results[entry].metric(metric, ranking))
                ]
                line = Series(f"{noise}, {use}", points, colour)
                series.append(line if ranking == "metrics" else replace(line, stroke="dashed"))
        free = family if family in self._results else self._best.get(Setup.FEDERATED)
        references = [free, self._comparison.alone_beside(entries[0]), *self._baselines]
        levels = [self._level(entry) for entry in references if entry]
        trained = ", ".join(filter(None, (family.model, family.strategy)))
        if len(epsilons := set(epsilon.values())) == 1:  # which makes no line
            bars = [
                Level(line.label, value, line.colour) for line in series for _, value in line.points
            ]
            title = f"{self._name} at ε = {epsilons.pop():g}: {trained}"
            return Bars(title, [*bars, *levels], name=name)
        return Lines(
            f"{self._name} against epsilon: {trained}",
            "epsilon",
            series,
            levels,
            x_ticks=sorted(epsilons),
            log_x=True,
            name=name,
        )

    def _training(self) -> list[Block]:
        histories = {
            entry: self._results[entry].first["history"]
            for entry in self._federated
            if not entry.budget and self._results[entry].first["rounds"]
        }
        if not histories:
            return []
        colours = dict(zip(histories, itertools.cycle(content.COLOURS)))

        def lines(
            points: Callable[[curves.History], curves.Points], model: str = ""
        ) -> list[Series]:
            return [
                Series(entry.label, points(history), colours[entry])
                for entry, history in histories.items()
                if model in ("", entry.model)
            ]

        charts = [
            Lines("Validation NDCG@20", "round", lines(curves.validation_points), name="validation")
        ]
        # Each model has a loss of its own kind.
        for model in dict.fromkeys(entry.model for entry in histories):
            charts.append(
                Lines(f"Training loss: {model}", "round", lines(curves.loss_points, model))
            )
        first, history = next(iter(histories.items()))
        if each := curves.client_loss_chart(history):
            charts.append(replace(each, title=f"{each.title}: {first.label}"))
        hidden = "" if each else " Under secure sum the server sees no single client's loss."
        return [f"The federated runs without a budget, on the first seed.{hidden}", *charts]

    def _traffic(self) -> list[Block]:
        bars = [
            replace(self._level(entry), value=content.Spread(self._results[entry].megabytes or 0))
            for entry in self._federated
        ]
        return [Bars("Sent and received by a client", bars, "MB")]

    def _settings(self) -> list[Block]:
        shared = self._base.settings() | {"model": None}
        shared |= dict.fromkeys(("strategy", "trust", "mechanism"))
        rows = []
        for entry, result in self._results.items():
            if "config" not in result.first:
                continue
            own = [
                f"{key}={setting_text(value)}"
                for key, value in result.first["config"].items()
                if value not in (None, shared[key]) and key not in _UNLISTED
            ]
            rows.append((entry.label, ", ".join(own)))
        return [
            settings_table(shared, "Settings that the runs share", folded=True),
            Table("Settings of each run", ("run", "settings"), rows, folded=True),
        ]
