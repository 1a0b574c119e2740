"""Which machines a federation has, and where things lie on them. All of it is checked here."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import PurePosixPath
from typing import Any

from fedrec_flwr.data.text import listed, printable, quoted
from fedrec_flwr.deployment.paths import machine_path
from fedrec_flwr.errors import FedrecError

SERVER = "server"
AUTHORITY = "authority"  # the folder that stays with whoever prepared the federation
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,59}"
_LABEL = r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_LAST_PORT = 65535


@dataclass(frozen=True)
class SiteEntry:
    """One node: its name, and the path of its data on its own machine."""

    name: str
    data: PurePosixPath
    port: int = 0  # of its own, on loopback, so that several nodes can share a machine

    @classmethod
    def parse(cls, text: str, port: int = 0) -> SiteEntry:
        """`NAME=PATH`, or a path whose last part is the name."""
        name, path = named_path(text)
        return cls(name, machine_path(path, f"The site {name}"), port)


@dataclass(frozen=True)
class Topology:
    """`target` and `programs` are folders on the machines, which need not be this one."""

    sites: tuple[SiteEntry, ...]
    host: str
    port: int
    listen: str | None
    link_port: int
    target: PurePosixPath
    programs: PurePosixPath
    user: str
    public: PurePosixPath | None = None  # the public folder, unless it is the server's `public`
    compose: bool = False

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Topology:
        """Undo `to_json`."""
        sites = tuple(
            SiteEntry(s["name"], PurePosixPath(s["data"]), s["port"]) for s in stored["sites"]
        )
        keys = ("target", "programs", "public")
        paths = {key: PurePosixPath(stored[key]) for key in keys if stored.get(key)}
        fields: dict[str, Any] = {**stored, **paths, "sites": sites}
        return cls(**fields)

    def to_json(self) -> dict[str, Any]:
        """What a later change needs to know."""
        return json.loads(json.dumps(asdict(self), default=str))

    def changed(self, added: Sequence[str], removed: Sequence[str]) -> Topology:
        """With more sites, as `NAME=PATH`, and without some. The others keep their ports."""
        names = [site.name for site in self.sites]
        if unknown := [name for name in removed if name not in names]:
            raise FedrecError(
                f"No site is called {quoted(unknown[0])}. There are {listed(names, 20)}."
            )
        first = max(site.port for site in self.sites) + 1
        kept = [site for site in self.sites if site.name not in removed]
        return replace(self, sites=(*kept, *parse_sites(added, first)))

    def __post_init__(self) -> None:
        if not self.sites:
            raise FedrecError("A federation needs at least one site, as PATH or NAME=PATH.")
        name, count = Counter(site.name.lower() for site in self.sites).most_common(1)[0]
        if count > 1:
            raise FedrecError(f"Two sites are called {name}. Tell them apart with NAME=PATH.")
        self._check_addresses()
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", self.user):
            raise FedrecError(f"--user {quoted(self.user)} is not the name of an account.")
        for path in map(str, [self.target, self.programs, *(site.data for site in self.sites)]):
            if printable(path) != path:
                raise FedrecError(
                    f"{printable(path)}: a service file cannot hold a control character."
                )
        if ":" in str(self.programs):
            raise FedrecError("--programs: a folder on PATH cannot have a colon.")

    def _check_addresses(self) -> None:
        if address := _ip(self.host):
            can_be_called = not address.is_unspecified
        else:
            can_be_called = bool(re.fullmatch(rf"(?=.*[A-Za-z]){_LABEL}(\.{_LABEL})*", self.host))
        if not can_be_called:
            raise FedrecError(
                f"--host {quoted(self.host)}: give the name or the IP address that the nodes call, "
                "without a port."
            )
        if self.listen is not None and not _ip(self.listen):
            raise FedrecError(f"--listen {quoted(self.listen)}: give an IP address of the server.")
        node_ports = [site.port for site in self.sites]
        if (
            self.port == self.link_port
            or self.port in node_ports
            or self.link_port in node_ports
            or max(node_ports) > _LAST_PORT
        ):
            raise FedrecError(
                "--port, --link-port and the nodes' ports must differ, and end at 65535."
            )

    @property
    def address(self) -> str:
        """What the nodes call."""
        return _with_port(self.host, self.port)

    @property
    def listening(self) -> str:
        """Where the proxy listens: by default on every interface, unless the host is loopback."""
        host = self._host_address
        anywhere = "::" if host and host.version == 6 else "0.0.0.0"
        default = str(host) if self.on_loopback else anywhere
        return _with_port(self.listen or default, self.port)

    @property
    def on_loopback(self) -> bool:
        """Whether all machines are one."""
        return bool(self._host_address and self._host_address.is_loopback)

    @property
    def _host_address(self) -> IPv4Address | IPv6Address | None:
        return ip_address("127.0.0.1") if self.host.lower() == "localhost" else _ip(self.host)


def named_path(text: str) -> tuple[str, str]:
    """A checked name, and the path as it was typed."""
    named = re.fullmatch(f"({_NAME})=(.*)", text, re.DOTALL)
    if not (path := named[2] if named else text):
        raise FedrecError(f"The site {quoted(text)} has no data path.")
    name = named[1] if named else os.path.basename(os.path.abspath(os.path.expanduser(path)))
    if not re.fullmatch(_NAME, name) or name.lower() in (SERVER, AUTHORITY):
        raise FedrecError(
            f"{quoted(name)} cannot name a site. Write NAME=PATH, with a name of letters, "
            f"digits, dots and dashes other than {SERVER} and {AUTHORITY}."
        )
    return name, path


def parse_sites(texts: Sequence[str], first_port: int) -> tuple[SiteEntry, ...]:
    """Each on the next port."""
    return tuple(SiteEntry.parse(text, port) for port, text in enumerate(texts, first_port))


def public_beside(sites: Sequence[SiteEntry]) -> PurePosixPath | None:
    """Where `fedrec partition` and `fedrec catalogue` leave it, if it is on this machine."""
    places = {site.data.parent / "public" for site in sites}
    found = len(places) == 1 and os.path.isfile(min(places) / "schema.toml")
    return min(places) if found else None


def _ip(text: str) -> IPv4Address | IPv6Address | None:
    try:
        return None if "%" in text else ip_address(text)  # a zone may be any text at all
    except ValueError:
        return None


def _with_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
