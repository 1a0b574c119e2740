"""The command that attacks a simulation."""

from __future__ import annotations

from contextlib import closing
from typing import Annotated, Any

import typer

from fedrec_flwr.cli.output import Format, print_frame
from fedrec_flwr.cli.settings import with_settings
from fedrec_flwr.config import parse
from fedrec_flwr.offline import switch_off_reports
from fedrec_flwr.progress import ProgressBar


@with_settings(without=("epsilon", "out", "resume", "split"))
def audit(
    settings: dict[str, Any],
    epsilon: Annotated[
        list[str] | None,
        typer.Option(help="Budgets to attack, such as 1,3,8, or off.", show_default="1,3,8"),
    ] = None,
    form: Annotated[Format, typer.Option("--format", help="How to print.")] = Format.TABLE,
) -> None:
    """Measure how well the server, or anyone with the model, can tell who was in the data."""
    switch_off_reports()
    from fedrec_flwr.experiments import audit as experiment
    from fedrec_flwr.experiments.audit_bounds import CONFIDENCE

    config = parse(settings)
    given = ",".join(epsilon or [str(config.epsilon or "1,3,8")]).split(",")
    budgets = [value for text in given if (value := config.changed(epsilon=text.strip()).epsilon)]
    with closing(ProgressBar()) as progress:
        found = experiment.audit(config, budgets, progress)
    print_frame(found, form)
    typer.echo(
        f"An AUC of 0.5 is guessing. The bounds hold with {CONFIDENCE:.0%} confidence. An attack "
        "that fails proves nothing: only epsilon bounds every attack.",
        err=True,
    )
