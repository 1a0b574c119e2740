"""The command that serves a run over HTTP."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

from fedrec_flwr.cli.runs import Data, NewItems, Site


def serve(
    run: Annotated[Path, typer.Argument(help="A run, a link to one, a folder of runs, or a site.")],
    host: Annotated[str, typer.Option(help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8080,
    token_file: Annotated[
        typer.FileText | None,
        typer.Option(encoding="latin-1", help="Holds the token; or set FEDREC_TOKEN."),
    ] = None,
    data: Data = None,
    site: Site = None,
    new_items: NewItems = None,
    poll: Annotated[
        float, typer.Option(min=0.01, max=86400, help="Seconds between looks for changed files.")
    ] = 1.0,
    cache_mib: Annotated[
        int, typer.Option(min=0, help="Memory for lists scored ahead; 0 scores each request.")
    ] = 128,
    access_log: Annotated[
        bool, typer.Option("--access-log", help="Log each request, with its user's id.")
    ] = False,
) -> None:
    """Serve lists over HTTP, from the promoted run and the data as it changes."""
    from fedrec_flwr.deployment.site_folder import runs_at, wait_for_first_run
    from fedrec_flwr.serving import server

    wait_for_first_run(run, poll)
    server.serve(
        runs_at(run),
        host=host,
        port=port,
        token=token_file.read().strip() if token_file else os.environ.get("FEDREC_TOKEN") or None,
        data=data,
        site=site,
        new_items=new_items,
        poll=poll,
        cache_mib=cache_mib,
        access_log=access_log,
    )
