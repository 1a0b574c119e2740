"""A machine's `compose.yaml`, whose containers run the same scripts as its services would."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from fedrec_flwr.deployment.topology import SERVER, SiteEntry, Topology
from fedrec_flwr.version import VERSION

IMAGE, IMAGE_USER = f"fedrec:{VERSION}", "10001:10001"  # the latter as in the Dockerfile
TOKEN = "token"
_SERVICE_PORT = 8080
_HEAD = """\
# docker compose up -d
# A file .env beside this one may set {variables}.
# To limit a container, give it cpus and mem_limit.
"""


class _Interpolated(str):
    """Text in which Compose may put a variable. In any other, a dollar sign stays one."""


def server_compose(topology: Topology) -> str:
    """One container, so that the Control API stays on a loopback that no restart takes away."""
    folder = topology.target / SERVER
    server = _service(["bash", folder / "start-all.sh"])
    public = [_mount(topology.public, topology.public, read_only=True)] if topology.public else []
    server["volumes"] = [_mount(".", folder), *public]
    # Without an address, every interface is meant. Podman 4 forwards nothing that names 0.0.0.0.
    published = topology.listening.removeprefix("0.0.0.0:")
    server["ports"] = [f"{published}:{topology.port}"]
    return _file(SERVER, {SERVER: server}, "FEDREC_IMAGE and FEDREC_USER")


def site_compose(topology: Topology, site: SiteEntry) -> str:
    """The service can write nothing, and does not get the node's key."""
    folder, data = topology.target / site.name, _folder_of(site.data)
    node = _service(["sh", folder / "start-node.sh"])
    node["volumes"] = [_mount(".", folder), _mount(data, data)]
    if topology.on_loopback:  # which in a network of its own would be the container's
        node["network_mode"] = "host"
    options = ["--host", "0.0.0.0", "--port", _SERVICE_PORT, "--token-file", folder / TOKEN]
    serve = _service(["fedrec", "serve", folder, *options])
    files = [_mount(f"./{name}", folder / name, read_only=True) for name in ("node.toml", TOKEN)]
    serve["volumes"] = [*files, _mount(data, data, read_only=True)]
    serve["ports"] = [
        _Interpolated(f"${{FEDREC_LISTEN:-127.0.0.1:{_SERVICE_PORT}}}:{_SERVICE_PORT}")
    ]
    variables = "FEDREC_IMAGE, FEDREC_USER and FEDREC_LISTEN"
    return _file(site.name, {"node": node, "serve": serve}, variables)


def _folder_of(data: PurePosixPath) -> PurePosixPath:
    """A mounted file would stay the old one when an export replaces it, and has state beside it."""
    is_file = Path(data).is_file() if Path(data).exists() else bool(data.suffix)
    return data.parent if is_file else data


def _service(command: list[Any]) -> dict[str, Any]:
    return {
        "image": _Interpolated(f"${{FEDREC_IMAGE:-{IMAGE}}}"),
        "pull_policy": "never",  # it is built here; a registry's of that name is a stranger's
        "user": _Interpolated(f"${{FEDREC_USER:-{IMAGE_USER}}}"),
        "command": list(map(str, command)),
        "restart": "unless-stopped",
        "init": True,
        "read_only": True,
        "tmpfs": ["/tmp"],
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges:true"],
    }


def _mount(source: object, target: object, read_only: bool = False) -> dict[str, Any]:
    return {"type": "bind", "source": str(source), "target": str(target), "read_only": read_only}


def _file(machine: str, services: Mapping[str, Any], variables: str) -> str:
    name = f"fedrec-{machine.lower().replace('.', '_')}"
    lines = _yaml({"name": name, "services": services})
    return _HEAD.format(variables=variables) + "\n".join(lines) + "\n"


def _yaml(entries: Mapping[str, Any], indent: str = "") -> list[str]:
    lines = []
    for key, value in entries.items():
        if isinstance(value, Mapping):
            lines += [f"{indent}{key}:", *_yaml(value, indent + "  ")]
        elif key == "volumes":
            lines += [f"{indent}{key}:", *(f"{indent}  - {_flow(mount)}" for mount in value)]
        else:
            lines.append(f"{indent}{key}: {_flow(value)}")
    return lines


def _flow(value: Any) -> str:
    """YAML reads JSON."""
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    text = json.dumps(value, ensure_ascii=False)
    return text if isinstance(value, _Interpolated) else text.replace("$", "$$")
