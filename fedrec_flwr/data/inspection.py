"""`fedrec inspect`, of a data set, a site's folder, a folder of sites or a public folder."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from fedrec_flwr.config import RunConfig
from fedrec_flwr.config.database_url import is_url
from fedrec_flwr.data.description import describe, describe_public
from fedrec_flwr.data.partitioned import read_data
from fedrec_flwr.data.reading.folders import find_sources, holds_sites
from fedrec_flwr.data.reading.loading import NAMES, is_public_folder, load_public, resolve_source
from fedrec_flwr.data.site_catalogue import public_of_sites
from fedrec_flwr.data.sites import find_sites, named, read_site, site_options


def inspected(config: RunConfig, public_folder: Path | None) -> Iterator[str]:
    """One text a site. Unlike a run, it refuses none for the rows that it loses."""
    public = load_public(public_folder.expanduser()) if public_folder else None
    resolve_source(config.data, Path())
    path = Path(config.data).expanduser()
    if config.data in NAMES or (is_url(config.data) and not public):
        yield describe(read_data(config))
    elif is_public_folder(path):
        yield describe_public(config.data, load_public(path))
    elif holds_sites(path):
        folders = find_sites(config)
        public = public or public_of_sites(config, folders)
        for name, folder in folders.items():
            with named(name):
                yield describe(read_site(path / folder.name, site_options(config), public))
    elif public or find_sources(path).codes:
        yield describe(read_site(config.data, config, public))
    else:
        yield describe(read_data(config))
