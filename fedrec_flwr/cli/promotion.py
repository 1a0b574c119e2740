"""The commands that look after a folder of runs."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

Folder = Annotated[Path, typer.Argument(help="A folder of runs, or a site's or server's folder.")]


def promote(run: Annotated[Path, typer.Argument(help="A completed run.")]) -> None:
    """Make a folder of runs stand for this one, whatever its own check has found."""
    from fedrec_flwr.data.text import printable
    from fedrec_flwr.runs import promotion

    path = promotion.promote(run).path
    print(printable(f"{path.parent} now stands for {path.name}."))


def rollback(folder: Folder) -> None:
    """Go back to the run that was promoted before the present one."""
    from fedrec_flwr.data.text import printable
    from fedrec_flwr.deployment.site_folder import runs_at
    from fedrec_flwr.runs.promotion import roll_back

    withdrawn, restored = roll_back(path := runs_at(folder))
    print(printable(f"{path} now stands for {restored.name}, in place of {withdrawn.name}."))


def prune(
    folder: Folder,
    keep: Annotated[int, typer.Option(min=1, help="How many of the last completed runs stay.")],
) -> None:
    """Delete old runs, but never the promoted one, nor a record of what was released or spent."""
    from fedrec_flwr.data.text import printable
    from fedrec_flwr.deployment.site_folder import runs_at
    from fedrec_flwr.runs import pruning

    line = None
    for line in pruning.prune(runs_at(folder), keep):
        print(printable(line))
    if line is None:
        print("No run is old enough to delete.")


COMMANDS = (promote, rollback, prune)
