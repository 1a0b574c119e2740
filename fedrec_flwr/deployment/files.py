"""The scripts, settings and service files of each machine, by their names."""

from __future__ import annotations

import secrets
from pathlib import PurePath
from shlex import quote

import tomli_w

from fedrec_flwr.deployment.compose import TOKEN, server_compose, site_compose
from fedrec_flwr.deployment.topology import SERVER, SiteEntry, Topology
from fedrec_flwr.privacy.masks import FEWEST_CLIENTS
from fedrec_flwr.system.offline import SWITCHES

_FIRST_FREE_PORT = 1024  # Linux keeps the lower ones for root
READY = "The SuperLink is ready for its nodes."
WEEKLY_SETTINGS = "weekly.toml"
WEEKLY_HOUR = 3  # on Mondays

# No --database: under load, SQLite's locks have ended runs, and it would keep uploads on disk.
# So the keys are registered at each start.
_LINK = """\
(fedrec admit . --wait 120 && echo {ready}) &
exec flower-superlink --host 127.0.0.1 --port {port} --enable-supernode-auth \\
    --ssl-ca-certfile ca.crt --ssl-certfile server.crt --ssl-keyfile server.key \\
    --disable-runtime-dependency-installation
"""

_NODE = "exec fedrec node node.toml --superlink {address} --authority ca.crt --port {port}\n"

_FLWR = """\
# flwr run exits with 0 even if its run fails.
case " $* " in " run"*" --stream "*) exec fedrec submit {folder} -- "$@" ;; esac
exec flwr "$@"
"""

_PROXY = """\
PATH="$PATH:/usr/sbin:/usr/local/sbin"
exec nginx -p ./ -c nginx.conf -e stderr
"""

_ALL = """\
#!/bin/bash
# For a container. If one of the three ends, so does it, and its restart brings all back.
cd "$(dirname "$0")" || exit
trap 'kill $(jobs -p); wait' EXIT
sh start-link.sh &
sh start-proxy.sh &
sh run-weekly.sh --every-week &
wait -n
exit 1
"""

_NGINX = """\
# Flower's Control API shares the nodes' port and takes code from anyone who reaches it.
# So the SuperLink listens on loopback, and only the nodes' routes pass through here.
daemon off;
pid nginx.pid;
error_log stderr;
events {{
    worker_connections 4096;
}}
http {{
    access_log off;
    server_tokens off;
    client_body_temp_path nginx-temp;
    proxy_temp_path nginx-temp;
    fastcgi_temp_path nginx-temp;
    uwsgi_temp_path nginx-temp;
    scgi_temp_path nginx-temp;
    upstream superlink {{
        server 127.0.0.1:{link_port};
        keepalive 16;
        keepalive_timeout 2s;  # less than the SuperLink's own
    }}
    server {{
        listen {listening} ssl;
        ssl_certificate server.crt;
        ssl_certificate_key server.key;
        ssl_protocols TLSv1.2 TLSv1.3;
        location /v1/fleet/ {{
            proxy_pass https://superlink/v1/fleet/;
            proxy_ssl_verify on;
            proxy_ssl_trusted_certificate ca.crt;
            proxy_ssl_name localhost;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            client_max_body_size 64m;
            proxy_read_timeout 300s;
            # No upload is written to disk.
            proxy_request_buffering off;
            proxy_buffering off;
        }}
        location / {{
            return 404;
        }}
    }}
}}
"""

_NODE_TERMS = """
# This site's terms, with their defaults. Restart the node after a change.
# The models that it trains. Others than these open more than the floor allows:
# models = "gcn, dnn, popularity"
# Refuse runs that open what fewer users have:
# min-shared-users = 3
# Refuse runs in which the server would see this node's own upload:
# require-secure-sum = true

# Further terms, which are off by default.
# Refuse sums with fewer other sites:
# min-partners = 3
# Take part only in runs with a privacy budget, up to this total over all runs:
# max-epsilon = 8.0
# Take part only in runs whose budget does not rely on the other sites' noise:
# trust = "local"
"""

# A SuperNode exits when its SuperLink restarts, and is refused for a minute after a crash.
_SERVICE = """\
[Unit]
Description={description}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
User={user}
ExecStart=/bin/sh "{script}"
Restart=always
RestartSec=10
NoNewPrivileges=yes
{capability}
[Install]
WantedBy=multi-user.target
"""

_WEEKLY_NOTE = """\
# The settings of the weekly run, as fedrec train takes them. They are read anew for each run.
# data is the public folder, with items.csv and schema.toml; a relative path starts here.
"""

_WEEKLY_SERVICE = """\
[Unit]
Description=fedrec-weekly
After=fedrec-link.service fedrec-proxy.service

[Service]
Type=oneshot
User={user}
ExecStart=/bin/sh "{script}"
NoNewPrivileges=yes
"""

_TIMER = f"""\
[Unit]
Description=fedrec-weekly

[Timer]
OnCalendar=Mon {WEEKLY_HOUR:02}:00
Persistent=true

[Install]
WantedBy=timers.target
"""


def server_files(topology: Topology) -> dict[str, str]:
    """All that the server needs besides keys and certificates."""
    folder = topology.target / SERVER
    connection = {
        "address": f"127.0.0.1:{topology.link_port}",
        "root-certificates": str(folder / "ca.crt"),
    }
    link = _LINK.format(port=topology.link_port, ready=quote(READY))
    # In a container, it is the published port that has the address.
    listening = f"0.0.0.0:{topology.port}" if topology.compose else topology.listening
    weekly: dict[str, object] = {"data": str(topology.public or "public"), "clients": "auto"}
    if 1 < len(topology.sites) < FEWEST_CLIENTS:
        weekly["secure-sum"] = False
    files = {
        "start-link.sh": _script(topology, folder, link),
        "start-proxy.sh": _script(topology, folder, _PROXY),
        "run-weekly.sh": _script(topology, folder, 'exec fedrec weekly . "$@"\n'),
        WEEKLY_SETTINGS: _WEEKLY_NOTE + tomli_w.dumps(weekly),
        "nginx.conf": _NGINX.format(link_port=topology.link_port, listening=listening),
        "flwr.sh": _preamble(topology, folder) + _FLWR.format(folder=quote(str(folder))),
        "flwr/config.toml": tomli_w.dumps(
            {"superlink": {"default": "federation", "federation": connection}}
        ),
    }
    if topology.compose:
        return files | {"compose.yaml": server_compose(topology), "start-all.sh": _ALL}
    script = _escaped(folder / "run-weekly.sh")
    return files | {
        **_service(topology, "fedrec-link", folder / "start-link.sh", topology.link_port),
        **_service(topology, "fedrec-proxy", folder / "start-proxy.sh", topology.port),
        "fedrec-weekly.service": _WEEKLY_SERVICE.format(user=topology.user, script=script),
        "fedrec-weekly.timer": _TIMER,
    }


def site_files(topology: Topology, site: SiteEntry) -> dict[str, str]:
    """All that a node needs besides keys and the authority's certificate."""
    node = _NODE.format(address=quote(topology.address), port=site.port)
    folder = topology.target / site.name
    settings = {"data": str(site.data), "name": site.name, "partners": "partners"}
    files = {
        "start-node.sh": _script(topology, folder, node),
        "node.toml": tomli_w.dumps(settings) + _NODE_TERMS,
    }
    if topology.compose:
        return files | {"compose.yaml": site_compose(topology, site), TOKEN: secrets.token_hex(32)}
    name = f"fedrec-node-{site.name}"
    return files | _service(topology, name, folder / "start-node.sh", site.port)


def _script(topology: Topology, folder: PurePath, body: str) -> str:
    return f"{_preamble(topology, folder)}umask 077\ncd {quote(str(folder))}\n{body}"


def _service(topology: Topology, name: str, script: PurePath, port: int) -> dict[str, str]:
    unit = _SERVICE.format(
        description=name,
        user=topology.user,
        script=_escaped(script),
        capability="AmbientCapabilities=CAP_NET_BIND_SERVICE\n" if port < _FIRST_FREE_PORT else "",
    )
    return {f"{name}.service": unit}


def _escaped(path: PurePath) -> str:
    """For a unit file, between double quotes."""
    return str(path).translate(str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$"}))


def _preamble(topology: Topology, folder: PurePath) -> str:
    lines = [
        "#!/bin/sh",
        "set -eu",
        *(f"export {name}={value}" for name, value in SWITCHES.items()),
        f"export FLWR_HOME={quote(str(folder / 'flwr'))}",
        f'export PATH={quote(str(topology.programs))}:"$PATH"',
        # A web proxy must not come between Flower's own processes.
        'export no_proxy="127.0.0.1,${no_proxy:-${NO_PROXY:-localhost}}"',
    ]
    return "\n".join(lines) + "\n"
