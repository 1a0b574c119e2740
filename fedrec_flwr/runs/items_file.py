"""A run's items file, as it is now."""

from __future__ import annotations

import os
from pathlib import Path

import pandas as pd

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.reading.entities import read_entities
from fedrec_flwr.data.reading.files import Source
from fedrec_flwr.data.reading.folders import find_sources
from fedrec_flwr.data.reading.loading import NAMES
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.sources.movielens import RELEASES, cache_folder
from fedrec_flwr.runs.list_maker import ListMaker
from fedrec_flwr.runs.location import Location
from fedrec_flwr.runs.users import IN_MEMORY


def items_source(location: Location) -> tuple[Source | None, ReadOptions]:
    """Of data that is no site's. Rows that lie elsewhere and bring none use the one at home."""
    config = location.config
    folders = [find_sources(path) for path in _data_paths(location)]
    options = folders[0].options.under(config) if folders else config
    if config.items_file and (named := Path(config.items_file).expanduser()).exists():
        return named, options
    for folder in folders:
        if folder.items is not None:
            return folder.items, folder.options.under(config)
    return None, options


def read_items_file(list_maker: ListMaker) -> tuple[pd.DataFrame | None, ReadOptions]:
    """Text columns, indexed by the ids that requests use; and how such a file is read."""
    location = list_maker.location
    if location.as_site:
        folder = location.path or location.home
        options = find_sources(folder).options.under(location.config) if folder else location.config
        return list_maker.own_items.on_sale if list_maker.own_items else None, options
    source, options = items_source(location)
    return None if source is None else read_entities(source, "item", options, Report()), options


def _data_paths(location: Location) -> list[Path]:
    recorded = location.has_private and location.summary["data"] != IN_MEMORY
    given = None if isinstance(location.data, pd.DataFrame | Dataset) else location.data
    names = [
        os.fspath(name) for name in (given, location.config.data if recorded else None) if name
    ]
    paths = (
        cache_folder() / name if name in RELEASES else Path(name).expanduser()
        for name in dict.fromkeys(names)
        if name in RELEASES or name not in NAMES
    )
    return [path for path in paths if path.exists()]
