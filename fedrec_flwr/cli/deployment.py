"""The commands that set up and run a deployment."""

from __future__ import annotations

import getpass
import os
import sysconfig
from pathlib import Path
from typing import Annotated, Any

import typer

from fedrec_flwr.errors import FedrecError

_CHANGES = ("out", "add", "remove", "renew", "days")
ServerFolder = Annotated[Path, typer.Argument(help="The server's folder, from fedrec prepare.")]


def _port(text: str) -> Any:
    return typer.Option(min=1, max=65535, metavar="PORT", help=text)


def prepare(
    context: typer.Context,
    out: Annotated[Path, typer.Argument(help="A new folder, or a prepared one to change.")],
    sites: Annotated[
        list[str] | None,
        typer.Argument(help="Each site's data on its own machine, as PATH or NAME=PATH."),
    ] = None,
    host: Annotated[
        str, typer.Option(help="The server's name or address, as the nodes call it.")
    ] = "",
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
    days: Annotated[int, typer.Option(min=1, max=3650, help="The certificate's life.")] = 730,
    compose: Annotated[
        bool, typer.Option("--compose", help="Write compose files in place of service files.")
    ] = False,
    add: Annotated[
        list[str] | None, typer.Option(metavar="NAME=PATH", help="Add a site to OUT.")
    ] = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Remove a site from OUT.")
    ] = None,
    renew: Annotated[bool, typer.Option("--renew", help="Renew the server's certificate.")] = False,
) -> None:
    """Write the certificates, keys, start scripts, service files and timer of a federation."""
    from fedrec_flwr.deployment.paths import machine_path
    from fedrec_flwr.deployment.prepare import change_federation, next_steps, prepare_federation
    from fedrec_flwr.deployment.topology import Topology, parse_sites, public_beside

    out = Path(os.path.abspath(os.path.expanduser(out)))

    if add or remove or renew:
        for name, value in context.params.items():
            source = context.get_parameter_source(name)
            if value and name not in _CHANGES and source and source.name != "DEFAULT":
                raise FedrecError(
                    f"{name.replace('_', '-')} belongs to a new federation, and cannot go with "
                    "--add, --remove or --renew."
                )
        print(change_federation(out, add or [], remove or [], days if renew else None))
        return
    topology = Topology(
        entries := parse_sites(sites or [], node_port),
        host,
        port,
        listen,
        link_port,
        machine_path(target or out, "--target"),
        machine_path(programs or sysconfig.get_path("scripts"), "--programs"),
        user or getpass.getuser(),
        public_beside(entries),
        compose,
    )
    prepare_federation(out, topology, days)
    print(next_steps(out, topology))


def node(
    superlink: Annotated[str, typer.Option(metavar="HOST:PORT", help="The server.")],
    config: Annotated[Path, typer.Argument(help="This site's settings.")] = Path("node.toml"),
    authority: Annotated[
        Path | None,
        typer.Option(help="The certificate that vouches for it; by default ca.crt beside CONFIG."),
    ] = None,
    port: Annotated[int, _port("This node's own port, on loopback.")] = 9094,
) -> None:
    """Take part in a federation on this site's terms, and run none of the server's code."""
    # Threads that spin while they wait would starve other nodes on this machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
    from fedrec_flwr.deployment.node import run_node

    raise typer.Exit(run_node(config, superlink, authority or config.with_name("ca.crt"), port))


def status(
    folder: Annotated[Path, typer.Argument(help="A server, a site or a folder of runs.")] = Path(),
) -> None:
    """Show the connected sites, the age of the model and its data, and how the last runs ended."""
    from fedrec_flwr.deployment.status import describe_status

    for section in describe_status(folder):
        print(section)


def disclosures(
    site: Annotated[Path, typer.Argument(help="Its prepared folder, its data or its state.")],
) -> None:
    """Show what has left a site in each run, in plain words."""
    from fedrec_flwr.deployment.site_folder import state_at
    from fedrec_flwr.reports.disclosures import describe_disclosures

    if (state := state_at(site)) is None:
        raise FedrecError(
            f"{site} holds no node's state. Give the folder with a site's node.toml, or the data "
            "of a site that has taken part in a deployed run."
        )
    print(describe_disclosures(state))


def admit(
    server: ServerFolder = Path(),
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for the SuperLink.")] = 0,
) -> None:
    """Make a running SuperLink accept the sites in the server's nodes/, and no others."""
    from fedrec_flwr.deployment.server import Server

    print("\n".join(Server(server).admit(wait)) or "Nothing has changed.")


def submit(server: Path, arguments: list[str]) -> None:
    """What flwr.sh calls for flwr run --stream, to exit with 1 if the run fails."""
    from fedrec_flwr.deployment.server import Server

    raise typer.Exit(int(Server(server).submit(arguments) != "completed"))


def weekly(server: Path, every_week: bool = False) -> None:
    """What run-weekly.sh calls."""
    from fedrec_flwr.deployment.weekly import run_every_week, run_weekly

    if every_week:
        run_every_week(server)
    raise typer.Exit(run_weekly(server))


COMMANDS = (prepare, node, status, admit, disclosures)
