"""The commands that are made of several runs."""

from __future__ import annotations

COMMANDS = ()
