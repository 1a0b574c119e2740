"""A run's report.html, from its summary and its history."""

from __future__ import annotations

from pathlib import Path

from fedrec_flwr.evaluation.metrics import HEADLINE, LIST_KEYS, LIST_METRICS
from fedrec_flwr.reports import content, curves, gains, run_opening
from fedrec_flwr.reports.content import Bars, Block, Code, Level, Section, Spread, Table
from fedrec_flwr.reports.wording import (
    counted,
    metric_name,
    party,
    sentences,
    settings_table,
    size_text,
)
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.text import (
    LEFT_OUT,
    RANKINGS,
    describe_course,
    describe_lost_rows,
    describe_privacy,
    describe_test,
)
from fedrec_flwr.summary import Metrics, RankingKey, Summary

_COLOURS: dict[RankingKey, str] = {
    "metrics": content.BLUE,
    "metrics-shared-only": content.PINK,
    "metrics-before-fedavg": content.GREEN,
    "metrics-alone": content.ORANGE,
}
_PLACES = {"simulation": "simulated", "server": "the server's copy", "site": "this site's copy"}
_MOST_ROWS = 100  # in the table of rounds


def write_report(folder: RunFolder) -> Path:
    """Write the page of a finished run."""
    # Here, since a site imports this module for every message and writes one page a run.
    from fedrec_flwr.reports.render import write_page

    report = _Report(folder.read_finished(), folder.read_history())
    return write_page(folder.report_file, report.page())


class _Report:
    def __init__(self, summary: Summary, history: curves.History) -> None:
        self._summary, self._config = summary, summary["config"]
        self._history, self._site = history, summary["held-by"] == "site"
        self._rankings: dict[RankingKey, Metrics] = {
            key: summary[key] for key in _COLOURS if HEADLINE in (summary.get(key) or {})
        }
        if not summary["rounds"] or summary.get("fedavg-left-out"):  # it is the model itself
            self._rankings.pop("metrics-before-fedavg", None)
        self._baselines = {
            name: metrics for name, metrics in summary["baselines"].items() if HEADLINE in metrics
        }

    def page(self) -> content.Page:
        summary, config, noun = self._summary, self._config, party(self._summary)
        about = [counted(summary["clients"], noun), _PLACES[summary["held-by"]]]
        about.append(f"model {config['model']}")
        if summary["rounds"]:
            about.append(f"strategy {config['strategy']}")
        settings = settings_table(config | {"split": summary["split"]}, "All settings", folded=True)
        return content.Page(
            f"Recommendations for {summary['data']}",
            " · ".join([*about, f"seed {config['seed']}"]),
            sentences(*describe_lost_rows(summary)),
            run_opening.facts_of(summary),
            [
                Section("Gain" if self._site else f"Each {noun}", gains.client_blocks(summary)),
                Section("Example lists", gains.example_blocks(summary)),
                Section("What the figures mean", gains.meaning(summary["metrics"])),
                Section("Quality", self._quality()),
                Section("Training", self._training()),
                Section("Privacy", self._privacy()),
                Section("Traffic", self._traffic()),
                Section("Settings", [settings]),
            ],
            run_opening.answers_of(summary),
        )

    def _quality(self) -> list[Block]:
        if "metrics" not in self._rankings:
            return []
        shown = [
            (RANKINGS[key] or self._config["model"], _COLOURS[key], metrics)
            for key, metrics in self._rankings.items()
        ]
        shown += [
            (name, curves.baseline_colour(name), metrics)
            for name, metrics in self._baselines.items()
        ]
        others = [key for key in self._rankings["metrics"] if key not in (*LIST_KEYS, "users")]
        columns = ("metric", *(label for label, _, _ in shown))
        rows = [
            (metric_name(key), *(metrics.get(key) for _, _, metrics in shown))
            for key in (*LIST_KEYS, *others)
        ]
        rankings = [(label, colour, curves.look_up(metrics)) for label, colour, metrics in shown]
        return [
            f"{describe_test(self._summary)}.",
            curves.describe_labels(self._baselines),
            *(curves.cutoff_chart(metric, rankings) for metric in LIST_METRICS),
            Table("Every test metric", columns, rows, folded=True),
        ]

    def _training(self) -> list[Block]:
        summary, history = self._summary, self._history
        blocks: list[Block] = [*describe_course(summary)]
        if not summary["rounds"]:
            return [
                *blocks,
                "This run had no FedAvg rounds, so it has no loss or validation curve.",
            ]
        kept: int | None = summary["best-round"]
        if summary.get("fedavg-left-out"):
            blocks.append(LEFT_OUT)
            kept = None
        blocks += filter(None, [curves.loss_chart(history), curves.client_loss_chart(history)])
        blocks += curves.validation_charts(history, kept)
        if summary["privacy"]:
            blocks.append(
                "Under a privacy budget the clients send no loss and no validation score, since "
                "each would have to be paid for from it."
            )
        elif self._site:
            blocks.append(
                "These curves are the whole federation's. A site is not told any client's own loss."
            )
        elif summary["secure-sum"]:
            blocks.append(
                "Under secure sum the server sees the mean loss only. A run with secure-sum=false "
                "shows each client's."
            )
        if discarded := [entry for entry in history if "discarded" in entry]:
            causes = [(str(entry["round"]), entry["discarded"]) for entry in discarded[:_MOST_ROWS]]
            title = f"{counted(len(discarded), 'round')} discarded"
            blocks.append(Table(title, ("round", "cause"), causes))
        return [*blocks, self._rounds()]

    def _rounds(self) -> Table:
        entries = curves.thinned(self._history, _MOST_ROWS)
        flat = [entry | entry.get("validation", {}) for entry in entries]
        headings = {"clients": "clients", "loss": "loss", "seconds": "seconds"}
        headings |= {key: f"validation {metric_name(key)}" for key in (HEADLINE, "rmse", "mae")}
        keys = [key for key in headings if any(entry.get(key) is not None for entry in flat)]
        rows = [(str(entry["round"]), *map(entry.get, keys)) for entry in flat]
        title = "Every round" if len(entries) == len(self._history) else "A sample of the rounds"
        return Table(title, ("round", *(headings[key] for key in keys)), rows, folded=True)

    def _privacy(self) -> list[Block]:
        summary = self._summary
        statement = describe_privacy(summary).removeprefix("Privacy: ")
        blocks: list[Block] = [f"{statement[0].upper()}{statement[1:]}."]
        if summary["privacy"] and "metrics-shared-only" in self._rankings:
            labels: dict[RankingKey, str] = {
                "metrics": "shared model with each client's own rows",
                "metrics-shared-only": "shared model only",
            }
            bars = [
                Level(label, Spread(self._rankings[key][HEADLINE]), _COLOURS[key])
                for key, label in labels.items()
            ]
            for name, metrics in self._baselines.items():
                colour = curves.baseline_colour(name)
                bars.append(Level(f"{name}, without noise", Spread(metrics[HEADLINE]), colour))
            title = f"{metric_name(HEADLINE)} at ε = {summary['privacy']['epsilon']:.4g}"
            blocks.append(Bars(title, bars))
        if summary["held-by"] == "simulation":
            blocks += [
                "To see quality against epsilon, beside each client training alone:",
                Code("fedrec compare --data DATA --epsilon 1,3,8 --trust local,shared"),
            ]
        return blocks

    def _traffic(self) -> list[Block]:
        summary = self._summary
        bars = [
            Level(self._exchange_name(name), Spread(seconds), content.BLUE)
            for name, seconds in summary["exchange-seconds"].items()
        ]
        return [
            f"In {counted(summary['exchanges'], 'exchange')}, a {party(summary)} on average sent "
            f"{size_text(summary['bytes-up-per-client'])} and received "
            f"{size_text(summary['bytes-down-per-client'])}.",
            Bars("Time in exchanges, by what was asked", bars, "s"),
        ]

    def _exchange_name(self, name: str) -> str:
        """The request for the test also hands the model over, so every run has it."""
        summary = self._summary
        log = summary.get("log")
        continues_without_rows = log is not None and not log["new-rows"]
        had_no_test = summary["split"] == "none" or continues_without_rows
        if name == "test" and had_no_test and not summary["metrics"].get("users"):
            return "handing over the model"
        return name
