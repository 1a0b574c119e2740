"""Loading a class that a setting names as `module:Class` or `file.py:Class`."""

from __future__ import annotations

import importlib
import os
import sys
from pathlib import Path
from typing import Any

from fedrec_flwr.errors import FedrecError


def load_object(reference: str, setting: str) -> Any:
    """The named object. A module is also looked for in the working directory."""
    module, _, name = reference.rpartition(":")
    folder = os.getcwd()
    if module.endswith(".py"):
        folder, module = str(Path(module).resolve().parent), Path(module).stem
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise FedrecError(f"{setting}={reference!r} cannot be loaded: {error}.") from error
