"""Writing one folder for each machine of a federation, and changing who is in it."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from shlex import quote

from fedrec_flwr.deployment.compose import IMAGE, IMAGE_USER
from fedrec_flwr.deployment.files import server_files, site_files
from fedrec_flwr.deployment.keys import (
    new_authority,
    new_node_key,
    new_server_certificate,
    read_authority_certificate,
    read_authority_key,
    read_node_public_key,
)
from fedrec_flwr.deployment.topology import AUTHORITY, SERVER, SiteEntry, Topology
from fedrec_flwr.errors import Damaged, FedrecError
from fedrec_flwr.privacy.masks import FEWEST_CLIENTS
from fedrec_flwr.storage import read_json, write_bytes, write_json

Files = dict[str, str | bytes]
_STORED = "federation.json"
_TOO_FEW = (
    f"Secure sum needs {FEWEST_CLIENTS} sites. Each of these must allow the server to see its "
    "uploads, with require-secure-sum = false in its node.toml."
)


def prepare_federation(out: Path, topology: Topology, days: int) -> None:
    """All or nothing. Only the owner can read any of it."""
    authority = new_authority()
    sites, public_keys = _site_folders(topology, topology.sites, authority.certificate, {})
    server: Files = {
        **server_files(topology),
        **_certificate(authority.key, topology, days),
        **{f"nodes/{name}.pub": key for name, key in public_keys.items()},
        "ca.crt": authority.certificate,
    }
    own: Files = {"ca.crt": authority.certificate, "ca.key": authority.key}
    own |= {f"sites/{name}.pub": key for name, key in public_keys.items()}
    with _writing(out):
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise FedrecError(
                f"{out} is not an empty folder. Nothing is overwritten; to change a federation, "
                "use --add, --remove or --renew."
            )
        out.mkdir(parents=True, exist_ok=True)
        _write_folders(out, {SERVER: server, AUTHORITY: own} | sites)
        write_json(out / AUTHORITY / _STORED, topology.to_json(), private=True)


def change_federation(
    out: Path, added: Sequence[str], removed: Sequence[str], renew_for: int | None
) -> str:
    """Change the server's folder and write those of new sites. Gives what to do next."""
    own, server = out / AUTHORITY, out / SERVER
    if not (own / _STORED).is_file():
        raise FedrecError(
            f"{own / _STORED} is missing, so this federation cannot be changed. Prepare a new "
            "one; the sites keep their state."
        )
    try:
        stored = Topology.from_json(read_json(own / _STORED))
    except (KeyError, TypeError) as error:
        raise Damaged(f"{own / _STORED} does not describe a federation.") from error
    topology = stored.changed(added, removed)
    new = topology.sites[len(topology.sites) - len(added) :]
    if taken := [out / site.name for site in new if (out / site.name).exists()]:
        raise FedrecError(f"{taken[0]} exists. Nothing is overwritten.")
    with _writing(out):
        staying = (site.name for site in topology.sites if site not in new)
        known = {name: read_node_public_key(own / f"sites/{name}.pub") for name in staying}
        sites, public_keys = _site_folders(topology, new, read_authority_certificate(own), known)
        renewed = _certificate(read_authority_key(own), topology, renew_for) if renew_for else None
        _write_folders(out, sites)
        for folder in (own / "sites", server / "nodes"):
            for name in removed:
                (folder / f"{name}.pub").unlink(missing_ok=True)
            for name, key in public_keys.items():
                write_bytes(folder / f"{name}.pub", key, private=True)
        for name, content in (renewed or {}).items():
            write_bytes(server / name, content, private=True)
        write_json(own / _STORED, topology.to_json(), private=True)
    return _after_change(out, topology, [site.name for site in new], removed, bool(renewed))


def _certificate(authority_key: bytes, topology: Topology, days: int) -> dict[str, bytes]:
    server = new_server_certificate(authority_key, topology.host, days)
    return {"server.crt": server.certificate, "server.key": server.key}


def _site_folders(
    topology: Topology, sites: Sequence[SiteEntry], authority: bytes, known: dict[str, bytes]
) -> tuple[dict[str, Files], dict[str, bytes]]:
    """The folders of new sites, and their public keys. `known` has those of the other sites."""
    pairs = {site.name: new_node_key() for site in sites}
    public_keys = {name: public for name, (_, public) in pairs.items()}
    partners = {f"partners/{name}.pub": key for name, key in (known | public_keys).items()}
    folders: dict[str, Files] = {}
    for site in sites:
        own = {"ca.crt": authority, "node.key": pairs[site.name][0]}
        folders[site.name] = {**site_files(topology, site), **partners, **own}
    return folders, public_keys


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FedrecError(f"{error.filename or out}: {error.strerror}.") from error


def _write_folders(out: Path, machines: dict[str, Files]) -> None:
    draft = Path(tempfile.mkdtemp(prefix=".partial-", dir=out))
    try:
        for machine, files in machines.items():
            _write(draft / machine, files)
        for machine in machines:
            (draft / machine).rename(out / machine)
    finally:
        shutil.rmtree(draft)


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

    owner, server = IMAGE_USER if topology.compose else topology.user, topology.target / SERVER
    lines = [
        f"Wrote a folder for each machine into {out}. Give each machine its own alone, "
        f"inside {topology.target}, owned by {owner}.",
        f"Keep {out / AUTHORITY} off all of them: its key vouches for the server.",
    ]
    if not topology.public:
        lines.append(f"Put the public folder, with items.csv and schema.toml, at {server}/public.")
    if topology.compose:
        lines += [
            f"Each site's data must be readable and its folder writable by {owner} too.",
            f"On each machine, build the image in a checkout with: docker build -t {IMAGE} .",
            f"Then in its folder, first on the server, which sites reach at {topology.address}:",
            "  docker compose up -d",
            "A run starts each Monday. For the first, on the server:",
            f"  docker compose exec server sh {quote(str(server / 'run-weekly.sh'))}",
        ]
    else:
        lines += [
            "To run them as services, install the .service and .timer files from here as root's:",
            "  install -o root -g root -m 644 NAME.service /etc/systemd/system/",
            "On the server:",
            typed(SERVER, "start-link.sh"),
            typed(SERVER, "start-proxy.sh"),
            f"Once the SuperLink is ready, at each site, which must reach {topology.address}:",
            *(typed(site.name, "start-node.sh") for site in topology.sites),
            "Then on the server, the run that fedrec-weekly.timer starts each Monday:",
            typed(SERVER, "run-weekly.sh"),
        ]
    if len(topology.sites) < FEWEST_CLIENTS:
        lines.append(_TOO_FEW)
    return "\n".join(lines)


def _after_change(
    out: Path, topology: Topology, added: Sequence[str], removed: Sequence[str], renewed: bool
) -> str:
    server, lines = out / SERVER, []
    for name in added:
        lines.append(
            f"Give {name} its folder, {out / name}. Each other site accepts it by copying "
            f"{server / 'nodes' / name}.pub into its own partners/."
        )
    lines += [f"Each site should delete partners/{name}.pub." for name in removed]
    if added or removed:
        lines += [
            f"Give the server this copy of {server / 'nodes'}, and between runs type there:",
            f"  fedrec admit {quote(str(topology.target / SERVER))}",
            f"Runs that do not have clients=auto now need clients={len(topology.sites)}.",
        ]
    if renewed:
        lines.append(
            f"Give the server server.crt and server.key from {server}, and restart its services. "
            "The sites change nothing."
        )
    return "\n".join(lines)
