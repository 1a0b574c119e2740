"""Flower and Ray report to their makers by default, and Ray probes cloud metadata addresses."""

from __future__ import annotations

import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def switch_off_reports() -> None:
    """Call this before Flower is imported. What the user has set stays."""
    for name, value in SWITCHES.items():
        os.environ.setdefault(name, value)


@contextmanager
def private_ray() -> Iterator[None]:
    """Ray processes started in here listen on loopback only, and probe no metadata address.

    Ray skips the probes only if it finds this file in the home folder, so it gets one of its own.
    """
    from fedrec_flwr.data.sources.movielens import cache_folder

    before = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="fedrec-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        changes = {
            "HOME": home,
            "FEDREC_DATA_DIR": str(cache_folder()),
            "PYTHONUSERBASE": site.getuserbase(),
        }
        if "RAY_ADDRESS" not in os.environ:
            changes["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ.update(changes)
        try:
            yield
        finally:
            for name in changes:
                os.environ.pop(name)
            os.environ.update({name: before[name] for name in changes if name in before})
