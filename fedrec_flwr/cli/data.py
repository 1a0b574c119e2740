"""The commands that look at data and deal it out."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from fedrec_flwr.cli.settings import READING, with_settings
from fedrec_flwr.config import parse
from fedrec_flwr.errors import FedrecError

Source = Annotated[
    str, typer.Argument(help="A named data set, a folder, a file or a database URL.")
]


@with_settings(only=READING)
def inspect(
    data: Source,
    settings: dict[str, Any],
    public: Annotated[
        Path | None, typer.Option(help="Read the data as a site does, against this public folder.")
    ] = None,
) -> None:
    """Show how data is read: its columns, its counts, and the rows that are set aside."""
    from fedrec_flwr.data.inspection import inspected

    print(*inspected(parse(settings, {"data": data}), public), sep="\n\n")


@with_settings(only=(*READING, "clients", "partition", "seed", "split"))
def partition(
    data: Source,
    out: Annotated[Path, typer.Argument(help="A new folder.")],
    settings: dict[str, Any],
) -> None:
    """Write OUT/public for a server, and OUT/site-0, OUT/site-1, ... for its nodes."""
    from fedrec_flwr.data.partitioned import PartitionedData, read_data
    from fedrec_flwr.data.reading.writing import write_sites
    from fedrec_flwr.models.registry import with_defaults

    config = with_defaults(parse(settings, {"data": data}))
    if config.partition == "sites":
        raise FedrecError("partition=sites reads a folder a site, so there is nothing to write.")
    # The sites get every row, those of a folder's test file too.
    partitioned = PartitionedData.of(read_data(config.changed(split="none")), config)
    write_sites(partitioned.dataset, partitioned.client_of_user, out)
    print(f"Wrote {out / 'public'} and {partitioned.clients:,} sites, from {out / 'site-0'} on.")
    public = partitioned.dataset.public
    if public.catalogue.derived or public.schema.derived:
        print("Its catalogue or schema was derived from private rows, and is marked as such.")
