"""A site's data, read the same way on its own machine and as a subfolder of a simulation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.description import describe_set_aside, rows_set_aside
from fedrec_flwr.data.products import describe_offer
from fedrec_flwr.data.public import Catalogue, Public, Schema
from fedrec_flwr.data.reading.codes import OwnItems, read_codes
from fedrec_flwr.data.reading.folders import find_sources, site_folders
from fedrec_flwr.data.reading.loading import (
    NAMES,
    interactions_in,
    load_dataset,
    resolve_source,
)
from fedrec_flwr.data.report import NO_WEIGHT, Report
from fedrec_flwr.data.splits import wants_test_file
from fedrec_flwr.data.text import printable
from fedrec_flwr.errors import FedrecError

_MOST_SET_ASIDE = 0.5


def read_site(
    data: Path | str, options: ReadOptions, public: Public | None, run: RunConfig | None = None
) -> Dataset:
    """In its own codes, as a `run` needs it. Without `public`, codes.csv gives the catalogue."""
    sources = interactions_in(data)
    if public is None and (items := sorted({*read_codes(sources.codes).values()})):
        features = np.zeros((len(items), 0), np.float32)
        public = Public(Catalogue(np.array(items, object), None, (), features), Schema())
    budget, test = (run.budget is not None, run.split == "test-file") if run else (False, False)
    own_items, report = None, Report()
    if public is not None:
        if options.items_file:
            sources = replace(sources, items=Path(options.items_file).expanduser())
        own_items = OwnItems.read(sources, sources.options.under(options), public.catalogue, report)
    if own_items and own_items.on_sale is not None:
        group = sources.options.under(options).group_column
        report.readings += describe_offer(own_items.on_sale, group)
    dataset = load_dataset(
        data, options, public=public, declared_only=budget, own_items=own_items, test=test
    )
    dataset.report.readings += report.readings + [f"{sources.codes}: codes"] * bool(sources.codes)
    return dataset


def check_set_aside(dataset: Dataset, data: Path | str, most: float | None = None) -> None:
    """Refuse a site that loses too many of its rows. `most` wins over its site.toml."""
    most = find_sources(data).options.max_set_aside if most is None else most
    most, counts = _MOST_SET_ASIDE if most is None else most, rows_set_aside(dataset)
    lost = sum(count for reason, count in counts["reasons"].items() if reason != NO_WEIGHT)
    if lost > most * (lost + counts["rows"]):
        raise FedrecError(
            f"{printable(str(data))}: {describe_set_aside(counts)} That is more than "
            f"max-set-aside={most:g}, which site.toml or node.toml may raise. fedrec inspect "
            "shows the rows. If codes are missing, run fedrec catalogue on all the site's items."
        )


def find_sites(config: RunConfig) -> dict[str, Path]:
    """The folders of `partition=sites` by name, in the order of the clients."""
    root = Path(resolve_source(config.data, Path()))
    folders = {} if config.data in NAMES else site_folders(root)
    if not folders:
        raise FedrecError(
            f"partition=sites needs a folder with one subfolder a site, and "
            f"{printable(config.data)} has none."
        )
    for key in ("users_file", "test_file"):
        if getattr(config, key):
            raise FedrecError(
                f"{key.replace('_', '-')} cannot go with partition=sites, where user ids may "
                "collide. Put such a file into each site's folder."
            )
    for folder in folders.values():
        interactions_in(folder)
    return folders


def with_own_split(config: RunConfig, folders: Mapping[str, Path]) -> RunConfig:
    """If every site has a test file, those are held out."""
    own = wants_test_file(config) and all(find_sources(f).tests for f in folders.values())
    return config.changed(split="test-file") if own else config


def site_options(config: RunConfig) -> RunConfig:
    """The run's items file is the catalogue, and no site's own."""
    return config.model_copy(update={"items_file": None})


def read_simulated_site(folder: Path, config: RunConfig, public: Public) -> Dataset:
    """With the check that a node makes at its start."""
    dataset = read_site(folder, site_options(config), public, config)
    check_set_aside(dataset, folder)
    return dataset


@contextmanager
def named(site: str) -> Iterator[None]:
    """An error says whose it is."""
    try:
        yield
    except FedrecError as error:
        raise FedrecError(f"Site {printable(site)}: {error}") from None
