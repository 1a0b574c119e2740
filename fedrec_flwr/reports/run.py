"""A run's report.html, from its summary and its history."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from fedrec_flwr.evaluation.metrics import HEADLINE, LIST_KEYS, LIST_METRICS
from fedrec_flwr.reports import content, curves, gains
from fedrec_flwr.reports.content import Bars, Block, Code, Fact, Level, Section, Spread, Table
from fedrec_flwr.reports.wording import (
    baseline_text,
    counted,
    gain_text,
    metric_name,
    settings_table,
    size_text,
)
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.gain_text import describe_own_gain, describe_verdicts, gain_parts
from fedrec_flwr.runs.text import (
    RANKINGS,
    best_baseline,
    describe_course,
    describe_lost_rows,
    describe_privacy,
    describe_test,
    ties_with,
)

_COLOURS = {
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
    def __init__(self, summary: dict[str, Any], history: curves.History) -> None:
        self._summary, self._config = summary, summary["config"]
        self._history, self._site = history, summary["held-by"] == "site"
        self._rankings: dict[str, dict[str, float]] = {
            key: summary[key]
            for key in _COLOURS
            if HEADLINE in (summary.get(key) or {})
            if key != "metrics-before-fedavg" or summary["rounds"]
        }
        self._baselines: dict[str, dict[str, float]] = {
            name: metrics
            for name, metrics in summary.get("baselines", {}).items()
            if HEADLINE in metrics
        }

    def page(self) -> content.Page:
        summary, config = self._summary, self._config
        about = [
            counted(summary["clients"], "client"),
            _PLACES[summary["held-by"]],
            *([f"strategy {config['strategy']}"] if summary["rounds"] else []),
            f"seed {config['seed']}",
        ]
        return content.Page(
            f"{config['model']} on {summary['data']}",
            " · ".join(about),
            " ".join(filter(None, self._verdict())),
            self._facts(),
            [
                Section("Gain" if self._site else "Each client", gains.client_blocks(summary)),
                Section("What the figures mean", gains.meaning(summary["metrics"])),
                Section("Example lists", gains.example_blocks(summary)),
                Section("Quality", self._quality()),
                Section("Training", self._training()),
                Section("Privacy", self._privacy()),
                Section("Traffic", self._traffic()),
                Section("Settings", [settings_table(config | {"split": summary["split"]})]),
            ],
        )

    def _verdict(self) -> list[str]:
        """A site's gain comes first."""
        per_client = self._summary.get("per-client", {})
        if self._site:
            own_gain = map(describe_own_gain, per_client.values())
            return [*own_gain, self._against_baselines(), *describe_lost_rows(self._summary)]
        return [self._against_baselines(), describe_verdicts(per_client)]

    def _against_baselines(self) -> str:
        if "metrics" not in self._rankings:
            return describe_test(self._summary)
        own = self._rankings["metrics"][HEADLINE]
        text = f"{metric_name(HEADLINE)} is {own:.4f}"
        text += " for this site's own users" if self._site else ""
        if not (best := best_baseline(self._summary)):
            return f"{text}."
        rival = self._baselines[best][HEADLINE]
        gain = f" ({gain_text(own, rival)})" if rival else ""
        which = f", the best of {len(self._baselines)} baselines" * (len(self._baselines) > 1)
        warning = "" if own > rival else " The model does not beat that list."
        warning = " That is a tie, within noise." if ties_with(self._summary, best) else warning
        return f"{text}, against {rival:.4f} for {baseline_text(best)}{which}{gain}.{warning}"

    def _facts(self) -> list[Fact]:
        summary, best, facts = self._summary, best_baseline(self._summary), []
        rival = self._baselines[best] if best else {}
        for key in (HEADLINE, "rmse" if "rmse" in summary["metrics"] else "recall@20"):
            if key in summary["metrics"]:
                detail = f"{best} {rival[key]:.4f}" if key in rival else ""
                facts.append(Fact(metric_name(key), f"{summary['metrics'][key]:.4f}", detail))
        for entry in summary.get("per-client", {}).values() if self._site else ():
            gain, interval, verdict = gain_parts(entry)
            if verdict:
                facts.append(Fact("Gain over alone", "tie" if verdict == "tie" else gain, interval))
        summed = "secure sum" if summary["secure-sum"] else "no secure sum"
        if privacy := summary["privacy"]:
            detail = f"trust={privacy['trust']}, {summed}"
            facts.append(Fact("Privacy budget", f"ε = {privacy['epsilon']:.4g}", detail))
        else:
            facts.append(Fact("Privacy budget", "none", summed))
        rounds = f"round {summary['best-round']} of {summary['rounds']} kept"
        if summary.get("fedavg-left-out"):
            rounds = f"{summary['rounds']} FedAvg rounds gained nothing, and are left out"
        seconds = f"{summary['train-seconds']:,.1f} s"
        facts.append(Fact("Training", seconds, rounds if summary["rounds"] else "no FedAvg rounds"))
        total = summary["bytes-up-per-client"] + summary["bytes-down-per-client"]
        exchanges = counted(summary["exchanges"], "exchange")
        facts.append(Fact("Traffic per client", size_text(total), exchanges))
        return facts

    def _quality(self) -> list[Block]:
        if "metrics" not in self._rankings:
            return []
        keys = [key for key in self._rankings["metrics"] if key not in (*LIST_KEYS, "users")]
        shown = [
            (RANKINGS[key] or self._config["model"], _COLOURS[key], metrics)
            for key, metrics in self._rankings.items()
        ]
        shown += [(n, curves.baseline_colour(n), m) for n, m in self._baselines.items()]
        columns = ("metric", *(label for label, _, _ in shown))
        rows = [
            (metric_name(key), *(metrics.get(key) for _, _, metrics in shown))
            for key in (*LIST_KEYS, *keys)
        ]
        rankings = [(label, colour, curves.look_up(metrics)) for label, colour, metrics in shown]
        return [
            f"{describe_test(self._summary)}.",
            *(curves.cutoff_chart(metric, rankings) for metric in LIST_METRICS),
            Table("Every test metric", columns, rows, folded=True),
        ]

    def _training(self) -> list[Block]:
        summary, history = self._summary, self._history
        if not summary["rounds"]:
            return ["This run had no FedAvg rounds, so it has no loss or validation curve."]
        each = curves.client_loss_chart(history)
        charts = [curves.loss_chart(history), each]
        charts += curves.validation_charts(history, summary["best-round"])
        blocks: list[Block] = [*describe_course(summary), *filter(None, charts)]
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
            labels = {
                "metrics": "shared model with each client's own rows",
                "metrics-shared-only": "shared model only",
            }
            bars = [
                Level(label, Spread(self._rankings[key][HEADLINE]), _COLOURS[key])
                for key, label in labels.items()
            ]
            bars += [
                Level(f"{n}, without noise", Spread(m[HEADLINE]), curves.baseline_colour(n))
                for n, m in self._baselines.items()
            ]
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
        seconds = [
            Level(name, Spread(value), content.BLUE)
            for name, value in summary["exchange-seconds"].items()
        ]
        return [
            f"In {counted(summary['exchanges'], 'exchange')}, a client on average sent "
            f"{size_text(summary['bytes-up-per-client'])} and received "
            f"{size_text(summary['bytes-down-per-client'])}.",
            Bars("Time in exchanges, by what was asked", seconds, "s"),
        ]
