"""The `fedrec` command. Heavy imports wait inside each command, so that help is quick."""

from __future__ import annotations

import io
import sys

import typer

from fedrec_flwr.cli import audit, catalogue, data, deployment, experiments, runs
from fedrec_flwr.errors import FedrecError

app = typer.Typer(
    help="Train one recommender across parties who cannot pool their data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _command in (
    runs.train,
    runs.recommend,
    runs.predict,
    runs.report,
    data.inspect,
    data.partition,
    catalogue.catalogue,
    *deployment.COMMANDS,
    *experiments.COMMANDS,
    audit.audit,
):
    app.command()(_command)


def main() -> None:
    """Bad input ends in a message and exit code 1, not a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="fedrec")
    except FedrecError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Lower dimensions or clients, or raise min-item-users.")
