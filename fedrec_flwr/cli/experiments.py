"""The commands that are made of several runs."""

from __future__ import annotations

import itertools
import shlex
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedrec_flwr.cli.evaluate import evaluate
from fedrec_flwr.cli.output import Format, latex_text, print_frame, print_prose
from fedrec_flwr.cli.settings import with_settings
from fedrec_flwr.data.text import printable
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.experiments.choices import OPEN_IN_A_REPRODUCTION, VARIED_IN_A_COMPARISON
from fedrec_flwr.system.progress import ProgressBar

if TYPE_CHECKING:
    from fedrec_flwr.experiments.publishing import Findings

Seeds = Annotated[int, typer.Option(help="How many seeds, counted from --seed.")]
Folder = Annotated[
    str | None,
    typer.Option(help="A new folder, or an earlier one to go on in; by default under runs/."),
]
Form = Annotated[Format, typer.Option("--format", help="How to print.")]


def _several(text: str) -> Any:
    return typer.Option(metavar="A,B", help=f"{text}; repeat it, or use commas.")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


@with_settings(without=(*VARIED_IN_A_COMPARISON, "out", "resume", "train_alone"))
def compare(
    settings: dict[str, Any],
    model: Annotated[list[str] | None, _several("The models, by default gcn")] = None,
    strategy: Annotated[list[str] | None, _several("The strategies")] = None,
    epsilon: Annotated[list[str] | None, _several("Budgets to try besides none")] = None,
    trust: Annotated[list[str] | None, _several("local or shared")] = None,
    mechanism: Annotated[list[str] | None, _several("gaussian or laplace")] = None,
    seeds: Seeds = 3,
    metric: Annotated[str, typer.Option(help="The test metric that decides.")] = "ndcg@20",
    alone: Annotated[bool, typer.Option(help="Train each client alone too.")] = True,
    centralised: Annotated[bool, typer.Option(help="Train on the pooled data too.")] = True,
    out: Folder = None,
    form: Form = Format.TABLE,
) -> None:
    """Set federated training beside popularity, each client alone and centralised training."""
    from fedrec_flwr.experiments.compare import compare

    varied = _given(
        model=model, strategy=strategy, epsilon=epsilon, trust=trust, mechanism=mechanism
    )
    with closing(ProgressBar()) as progress:
        findings = compare(
            settings | varied | _given(out=out),
            seeds=seeds,
            metric=metric,
            alone=alone,
            centralised=centralised,
            progress=progress,
        )
    if form in (Format.TABLE, Format.LATEX):
        _print_tables(findings, form)
    else:
        print_frame(findings.frames["results"], form)
    _finish(findings)


@with_settings(only=OPEN_IN_A_REPRODUCTION, without=("data", "split", "out"))
def reproduce(
    settings: dict[str, Any],
    data: Annotated[str | None, typer.Option(help="ml-100k (default), ml-1m or your own.")] = None,
    paper: Annotated[str, typer.Option(help="peng, ganesan or all.")] = "all",
    split: Annotated[
        str | None, typer.Option(help="random (default), or another such as leave-one-out.")
    ] = None,
    seeds: Seeds = 1,
    out: Folder = None,
    form: Annotated[Format, typer.Option("--format", help="table or latex.")] = Format.TABLE,
) -> None:
    """Redo the two papers' tables and figures, beside the published ones."""
    from fedrec_flwr.experiments.reproduce import reproduce

    if form in (Format.CSV, Format.JSON):
        raise FedrecError("--format: choose table or latex. The folder gets each table as CSV.")
    settings |= _given(data=data, split=split, out=out)
    with closing(ProgressBar()) as progress:
        findings = reproduce(settings, paper=paper, seeds=seeds, progress=progress)
    _print_tables(findings, form)
    _finish(findings)


@with_settings(without=("out", "resume", "train_alone"))
def tune(
    settings: dict[str, Any],
    trials: Annotated[int, typer.Option(help="How many runs; the first is untuned.")] = 20,
    metric: Annotated[str, typer.Option(help="On validation: ndcg@20, rmse or mae.")] = "ndcg@20",
    search: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUES", help="Tune only these: KEY=LOW..HIGH or KEY=A,B,C."),
    ] = None,
    out: Annotated[str, typer.Option(help="A new TOML file.")] = "tuned.toml",
    form: Form = Format.TABLE,
) -> None:
    """Search for settings on validation rows, and save the best as a TOML file."""
    from fedrec_flwr.experiments.tune import tune

    with closing(ProgressBar()) as progress:
        tuning = tune(
            settings | {"out": out},
            count=trials,
            metric=metric,
            search=search or (),
            progress=progress,
        )
    print_frame(tuning.frame(), form)
    typed = printable(shlex.quote(str(tuning.file)))
    saved = f"Saved trial {tuning.best + 1}. Test it with: fedrec train -c {typed}"
    typer.echo("Interrupted. " * tuning.interrupted + saved, err=True)
    if tuning.interrupted:
        raise typer.Exit(130)


def _print_tables(findings: Findings, form: Format) -> None:
    import pandas as pd

    from fedrec_flwr.reports.content import Table, cell_text

    def say(*texts: Any) -> None:
        print_prose(texts, form)

    say(findings.page.subtitle)
    for section in findings.page.sections:
        if tables := [b for b in section.blocks if isinstance(b, Table) and b.name]:
            print()
            say(*itertools.takewhile(lambda block: isinstance(block, str), section.blocks))
        for table in tables:
            cells = [[cell_text(cell) for cell in row] for row in table.rows]
            if form == Format.LATEX:
                caption = latex_text(table.title or findings.page.subtitle)
                print(f"\\begin{{table}}\n\\centering\n\\caption{{{caption}}}")
            else:
                say(table.title)
            print_frame(pd.DataFrame(cells, columns=list(table.columns)), form)
            print("\\end{table}\n" * (form == Format.LATEX), end="")
            say(table.note)
            print()
    say(*findings.page.opening)


def _finish(findings: Findings) -> None:
    typer.echo(printable(f"Tables, plots and report.html are in {findings.folder}"), err=True)
    if findings.failures:
        causes = [printable(f"{run}: {cause}") for run, cause in findings.failures.items()]
        advice = "These runs failed and are left out; the same command tries them again."
        raise FedrecError("\n".join([advice, *causes]))


COMMANDS = (evaluate, compare, reproduce, tune)
