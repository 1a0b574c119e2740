"""The commands that set up a deployment."""

from __future__ import annotations

COMMANDS = ()
