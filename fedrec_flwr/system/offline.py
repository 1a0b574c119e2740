"""Flower and Ray report to their makers by default, and Ray probes cloud metadata addresses."""

from __future__ import annotations

import os
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working directory
}
_OPEN_TO_OTHERS = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # Ray heeds it on Linux too
_until_exit = ExitStack()


def switch_off_reports() -> None:
    """What the user has set stays. Flower reads its switch on import, which may have come first."""
    for name, value in SWITCHES.items():
        os.environ.setdefault(name, value)
    if telemetry := sys.modules.get("flwr.supercore.telemetry"):
        vars(telemetry)["FLWR_TELEMETRY_ENABLED"] = os.environ["FLWR_TELEMETRY_ENABLED"]


def joins_cluster() -> bool:
    """Whether the user has named a Ray cluster."""
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local")


def keep_flwr_run_private() -> None:
    """`flwr run` imports the app in a process of its own, and starts Ray there afterwards."""
    switch_off_reports()
    if sys.argv and Path(sys.argv[0]).stem == "flwr-simulation":
        _until_exit.enter_context(private_ray())


@contextmanager
def private_ray() -> Iterator[None]:
    """A Ray that starts in here listens on loopback only, and probes no metadata address."""
    switch_off_reports()
    if joins_cluster():
        yield
        return
    from unittest.mock import patch  # slow to import

    # "local" keeps Ray from joining whatever cluster last ran on this machine.
    own = {"RAY_ADDRESS": "local", _OPEN_TO_OTHERS: os.environ.get(_OPEN_TO_OTHERS, "0")}
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, own))
        from ray._private import ray_constants, services

        # Ray has read these on import, which may have come first.
        for constant, name in (
            ("ENABLE_RAY_CLUSTER", _OPEN_TO_OTHERS),
            ("RAY_ENABLE_UV_RUN_RUNTIME_ENV",) * 2,
        ):
            value = ray_constants.env_bool(name, False)
            stack.enter_context(patch.object(ray_constants, constant, value))
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="fedrec-ray-"))
        start = _without_probes(services.start_ray_process, home)
        stack.enter_context(patch.object(services, "start_ray_process", start))
        yield


def _without_probes(start_process: Any, home: str) -> Any:
    """Ray's dashboard process runs even when switched off, and probes unless its home folder
    holds this file. So it alone gets a home of its own."""
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
    moved = {"HOME": home, "USERPROFILE": home, "PYTHONUSERBASE": site.getuserbase()}

    def start(command: list[str], process_type: str, *others: Any, **options: Any) -> Any:
        if process_type == "dashboard":
            options["env_updates"] = (options.get("env_updates") or {}) | moved
        return start_process(command, process_type, *others, **options)

    return start
