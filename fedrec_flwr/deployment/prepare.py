"""Writing one folder for each machine of a federation."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from shlex import quote

from fedrec_flwr.deployment.files import server_files, site_files
from fedrec_flwr.deployment.keys import new_certificates, new_node_key
from fedrec_flwr.deployment.topology import SERVER, Topology
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.privacy.masks import FEWEST_CLIENTS


def prepare_federation(out: Path, topology: Topology, days: int) -> None:
    """All or nothing. Only the owner can read any of it."""
    certificates = new_certificates(topology.host, days)
    server: dict[str, str | bytes] = {
        **server_files(topology),
        "ca.crt": certificates.authority,
        "server.crt": certificates.server,
        "server.key": certificates.server_key,
    }
    machines = {SERVER: server}
    for site in topology.sites:
        key, server[f"nodes/{site.name}.pub"] = new_node_key()
        secrets = {"ca.crt": certificates.authority, "node.key": key}
        machines[site.name] = {**site_files(topology, site), **secrets}
    try:
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise FedrecError(f"{out} is not an empty folder. Nothing is overwritten.")
        out.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".partial-", dir=out))
        try:
            for machine, files in machines.items():
                _write(draft / machine, files)
            for machine in machines:
                (draft / machine).rename(out / machine)
        finally:
            shutil.rmtree(draft)
    except OSError as error:
        raise FedrecError(f"{out}: cannot be written ({error.strerror}).") from error


def _write(folder: Path, files: Mapping[str, str | bytes]) -> None:
    folder.mkdir(0o700)
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(0o700, exist_ok=True)
        path.touch(0o700 if name.endswith(".sh") else 0o600)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def next_steps(out: Path, topology: Topology) -> str:
    """What to type on each machine."""

    def typed(machine: str, script: str) -> str:
        return f"  {quote(str(topology.target / machine / script))}"

    settings = f"data='/path/to/public' clients={len(topology.sites)}"
    settings += " secure-sum=false" if 1 < len(topology.sites) < FEWEST_CLIENTS else ""
    return "\n".join(
        [
            f"Wrote a folder for each machine into {out}. Give each machine its own alone, "
            f"inside {topology.target}, owned by {topology.user}.",
            "On the server (or install the .service files beside these):",
            typed(SERVER, "start-link.sh"),
            typed(SERVER, "start-proxy.sh"),
            f"Once the SuperLink is ready, at each site, which must reach {topology.address}:",
            *(typed(site.name, "start-node.sh") for site in topology.sites),
            "Then on the server, in a checkout of fedrec:",
            f'{typed(SERVER, "flwr.sh")} run . --stream -c "{settings}"',
        ]
    )
