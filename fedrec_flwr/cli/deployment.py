"""The commands that set up a deployment."""

from __future__ import annotations

import getpass
import sysconfig
from pathlib import Path
from typing import Annotated, Any

import typer


def _port(text: str) -> Any:
    return typer.Option(min=1, max=65535, metavar="PORT", help=text)


def prepare(
    out: Annotated[Path, typer.Argument(help="A new folder.")],
    sites: Annotated[
        list[str],
        typer.Argument(help="Each site's data on its own machine, as PATH or NAME=PATH."),
    ],
    host: Annotated[str, typer.Option(help="The server's name or address, as the nodes call it.")],
    port: Annotated[int, _port("The server's one open port.")] = 8443,
    listen: Annotated[
        str | None, typer.Option(help="The address to open it on; by default all.")
    ] = None,
    link_port: Annotated[int, _port("The SuperLink's port, on loopback.")] = 8000,
    node_port: Annotated[int, _port("The first node's own port, on loopback.")] = 9094,
    target: Annotated[
        Path | None, typer.Option(help="Where each machine will keep its folder; by default OUT.")
    ] = None,
    programs: Annotated[
        Path | None,
        typer.Option(help="The bin folder of fedrec's environment there; by default as here."),
    ] = None,
    user: Annotated[
        str | None, typer.Option(help="The account that runs the services; by default yours.")
    ] = None,
    days: Annotated[int, typer.Option(min=1, max=3650, help="The certificates' life.")] = 730,
) -> None:
    """Write the certificates, keys, start scripts and service files of a federation."""
    from fedrec_flwr.deployment.prepare import next_steps, prepare_federation
    from fedrec_flwr.deployment.topology import SiteEntry, Topology, absolute

    topology = Topology(
        tuple(map(SiteEntry.parse, sites)),
        host,
        port,
        listen,
        link_port,
        node_port,
        absolute(target or out),
        absolute(programs or sysconfig.get_path("scripts")),
        user or getpass.getuser(),
    )
    prepare_federation(absolute(out), topology, days)
    print(next_steps(absolute(out), topology))


COMMANDS = (prepare,)
