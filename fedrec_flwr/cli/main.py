"""The `fedrec` command. Heavy imports wait inside each command, so that help is quick."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from fedrec_flwr.cli import (
    audit,
    catalogue,
    data,
    deployment,
    experiments,
    promotion,
    runs,
    serving,
)
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.version import VERSION

app = typer.Typer(
    help="Train one recommender across parties who cannot pool their data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"fedrec {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def stop_daemon() -> None:
    """Stop the daemon that flwr run leaves behind, unless it has a run going."""
    from server_app import daemon

    print(daemon.stop_daemon())


for _command in (
    runs.train,
    runs.recommend,
    runs.similar,
    runs.predict,
    serving.serve,
    runs.report,
    *promotion.COMMANDS,
    data.inspect,
    data.partition,
    catalogue.catalogue,
    *deployment.COMMANDS,
    *experiments.COMMANDS,
    audit.audit,
    stop_daemon,
):
    app.command()(_command)
app.command(hidden=True)(deployment.submit)
app.command(hidden=True)(deployment.weekly)


def _spare_collections() -> None:
    """A full collection walks all objects of the libraries, as they load and again at the exit."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    atexit.register(gc.freeze)


def main() -> None:
    """Bad input ends in a message and exit code 1, not a traceback."""
    _spare_collections()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
        if isinstance(sys.stdout.buffer, io.RawIOBase):  # python -u: it would drop a short write
            sys.stdout = open(sys.stdout.fileno(), "w", 1, "utf-8", closefd=False)  # noqa: SIM115
    try:
        try:
            app(prog_name="fedrec")
        finally:
            sys.stdout.flush()
    except OSError as error:
        # Python would try the same write again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        where = error.filename or "the output is incomplete"
        quiet = isinstance(error, BrokenPipeError)
        sys.exit(1 if quiet else f"Error: {where} ({error.strerror or error}).")
    except FedrecError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Lower dimensions or clients.")
