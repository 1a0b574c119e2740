"""fedrec: one recommender, trained across parties who cannot pool their data."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from fedrec_flwr.errors import FedrecError
from fedrec_flwr.system.limits import limit_threads
from fedrec_flwr.version import VERSION as __version__

if TYPE_CHECKING:
    from fedrec_flwr.api import load, train
    from fedrec_flwr.models.base import Model, Scorer
    from fedrec_flwr.runs.recommender import Recommender

limit_threads()

__all__ = ["FedrecError", "Model", "Recommender", "Scorer", "__version__", "load", "train"]
# Imported on first use, so that `fedrec --help` and a node's process start quickly.
_HOMES = {
    "train": "api",
    "load": "api",
    "Model": "models.base",
    "Scorer": "models.base",
    "Recommender": "runs.recommender",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
