"""`fedrec node`: a SuperNode that runs nothing, and the installed ClientApp to answer for it."""

from __future__ import annotations

import logging
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from flwr.app import Context, Message, RecordDict

from client_app.app import handle
from client_app.node import SiteCache
from client_app.terms import STRICT_TERMS, NodeConfig, site_name
from fedrec_flwr.config import read_toml
from fedrec_flwr.config.database_url import is_url
from fedrec_flwr.data.description import describe
from fedrec_flwr.data.reading.folders import located
from fedrec_flwr.data.reading.loading import load_public
from fedrec_flwr.data.sites import check_set_aside, read_site
from fedrec_flwr.deployment import flower_internals
from fedrec_flwr.deployment.flower_internals import SuperNodeTasks, without_web_proxy
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.privacy.partners import Partners

_POLL_SECONDS = 0.15
_PATHS = ("data", "state", "key", "partners", "public", "users-file", "items-file")


def read_node_config(path: Path) -> dict[str, Any]:
    """A checked `node.toml` over the strict defaults. Its paths start at its own folder."""
    given = {key.replace("_", "-"): value for key, value in read_toml(path).items()}
    if "data" not in given:
        raise FedrecError(f"{path} lacks data, the path of this site's rows.")
    NodeConfig.of(settings := STRICT_TERMS | given)
    if isinstance(located(str(settings["data"])), str):
        settings.setdefault("state", "fedrec")
    for key in settings.keys() & _PATHS:
        settings[key] = str(located(str(settings[key]), path.absolute().parent))
    config = NodeConfig.of(settings)
    if not (is_url(config.data) or os.path.exists(config.data)):
        raise FedrecError(f"{path}: nothing lies at data, {config.data}.")
    Partners.read(Path(config.key), Path(str(config.partners)))
    return settings


def check_data(config: NodeConfig) -> str:
    """Before any run, so that a refusal tells no server anything. Gives how the data was read."""
    data = config.data
    dataset = read_site(data, config, load_public(config.public) if config.public else None)
    check_set_aside(dataset, data, config.max_set_aside)
    return describe(dataset, short=True)


def run_node(config_file: Path, superlink: str, authority: Path, port: int) -> int:
    """Answer until the SuperNode ends, and give its exit code."""
    settings = read_node_config(config_file)
    logging.getLogger("flwr.fedrec").info(check_data(NodeConfig.of(settings)))
    options = {
        "--superlink": superlink,
        "--root-certificates": authority,
        "--auth-supernode-private-key": settings["key"],
        "--isolation": "process",  # it then only passes messages on
        "--host": "127.0.0.1",
        "--port": port,
    }
    command = [sys.executable, "-P", "-m", flower_internals.__name__]
    without_web_proxy()
    logging.getLogger("flwr.fedrec").info(
        "%s runs only its installed code, for the models %s.",
        site_name(settings),
        settings["models"],
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with subprocess.Popen([*command, *(f"{k}={v}" for k, v in options.items())]) as supernode:
        try:
            tasks, answer = SuperNodeTasks(port), partial(_answer, settings, SiteCache())
            while supernode.poll() is None:
                if not tasks.answer_next(answer):
                    time.sleep(_POLL_SECONDS)
        except httpx.HTTPError as error:
            if supernode.poll() is None:  # it would wait for that reply for ever
                raise FedrecError(f"This node lost a message to its SuperNode: {error}") from error
        finally:
            supernode.terminate()  # and so it signs off, and may come back at once
    return supernode.returncode


def _answer(settings: dict[str, Any], cache: SiteCache, message: Message) -> Message:
    """Of all that came from the server, only the message is used."""
    about = message.metadata
    return handle(
        message, Context(about.run_id, about.dst_node_id, settings, RecordDict(), {}), cache
    )
