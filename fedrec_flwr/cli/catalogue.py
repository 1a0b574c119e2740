"""The command that agrees a catalogue among the members of a consortium."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from fedrec_flwr.cli.output import Format, print_frame
from fedrec_flwr.cli.settings import with_settings
from fedrec_flwr.config import parse
from fedrec_flwr.data.text import printable, quoted
from fedrec_flwr.errors import FedrecError


@with_settings(only=("item_column", "title_column", "separator", "decimal", "encoding"))
def catalogue(
    out: Annotated[Path, typer.Argument(help="A new folder, or an earlier one to update.")],
    members: Annotated[
        list[str],
        typer.Argument(metavar="NAME=ITEMS_FILE...", help="Each member's name and items file."),
    ],
    settings: dict[str, Any],
    shared_codes: Annotated[
        bool | None,
        typer.Option(
            "--shared-codes/--own-codes",
            help="Whether a code means the same item at every member. The folder remembers it.",
        ),
    ] = None,
) -> None:
    """Match the members' items, and write OUT/public and each member's OUT/NAME/codes.csv."""
    from fedrec_flwr.catalogue.build import build
    from fedrec_flwr.deployment.topology import named_path

    files: dict[str, Path] = {}
    for text in members:
        name, path = named_path(text)
        if not text.startswith(f"{name}="):
            raise FedrecError(f"{quoted(text)}: write NAME=ITEMS_FILE, such as north=items.csv.")
        if name.lower() in map(str.lower, files):
            raise FedrecError(f"Two members are called {name}. Give each its own name.")
        files[name] = Path(path).expanduser().absolute()
    built = build(out.expanduser(), files, parse(settings), shared_codes)
    print(*map(printable, built.readings), "", sep="\n")
    print_frame(built.overlap, Format.TABLE)
    print("", *map(printable, built.results), sep="\n")
