"""The checkpoints of a run that fedrec 0.2.0 began, in today's form."""

from __future__ import annotations

from pathlib import Path

from fedrec_flwr.storage import write_tree


def convert_checkpoints(checkpoints: Path, run: str) -> None:
    """Its sums are in no log. If it has all of them it ends without one; if not, it counts anew."""
    census, log = (checkpoints / f"{name}.safetensors" for name in ("census", "log"))
    if log.exists() or not census.exists():
        return
    if any((checkpoints / f"{name}.safetensors").exists() for name in ("prepared", "final")):
        write_tree(log, {}, run=run)
    else:
        census.unlink()
