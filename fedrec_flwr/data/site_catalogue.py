"""What the subfolders of `partition=sites` have in common, and all of them read against it."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fedrec_flwr.config import RunConfig
from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.pooling import pool
from fedrec_flwr.data.public import Public, Schema
from fedrec_flwr.data.reading.catalogue import build_catalogue
from fedrec_flwr.data.reading.entities import read_entities
from fedrec_flwr.data.reading.folders import PUBLIC, find_sources
from fedrec_flwr.data.reading.loading import (
    load_dataset,
    load_public,
)
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.sites import (
    find_sites,
    named,
    read_simulated_site,
    site_options,
    with_own_split,
)
from fedrec_flwr.data.text import name_key, name_words, printable, quoted
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.system.parallel import cores

_SAMPLE = 10_000  # of the ids that several sites have


def read_all_sites(config: RunConfig) -> Dataset:
    """For a process that simulates all of them."""
    folders = find_sites(config)
    config = with_own_split(config, folders)
    public, sites = public_of_sites(config, folders), {}
    for name, folder in folders.items():
        with named(name):
            sites[name] = read_simulated_site(folder, config, public)
    return pool(config.data, sites)


def public_of_sites(config: RunConfig, folders: Mapping[str, Path], apart: bool = False) -> Public:
    """The public folder or, failing that, all sites' items. With `apart`, no row is read here."""
    root, options = Path(config.data).expanduser(), site_options(config)
    if (root / PUBLIC).is_dir() and not config.items_file:
        return load_public(root / PUBLIC)
    sources, report = find_sources(root), Report()
    shared = Path(config.items_file).expanduser() if config.items_file else sources.items
    tables, unlisted = [], {}
    if shared is not None:
        tables.append(read_entities(shared, "item", config, report))
    for name, folder in folders.items() if shared is None else ():
        if (own := find_sources(folder)).codes is not None:
            raise FedrecError(
                f"{printable(str(own.codes))} needs the public folder that fedrec catalogue wrote "
                f"with it. Put that at {printable(str(root / PUBLIC))}."
            )
        if own.items is None:
            unlisted[name] = folder
        else:
            with named(name):
                tables.append(read_entities(own.items, "item", own.options.under(options), report))
    if config.budget and not tables:
        raise FedrecError(
            f"{printable(config.data)}: a privacy budget needs a public folder or an items.csv "
            "there. What is collected from private rows would reveal them outside the budget."
        )
    seen = [] if config.budget else _items_in_rows(unlisted, options, apart)
    _check_ids_are_shared(tables + seen)
    exact = config.attribute_spelling == "exact"
    catalogue = build_catalogue(_united(tables + seen), [], sources.declaration, report, exact)
    schema = sources.declaration.to_schema() if sources.declaration else Schema()
    return Public(replace(catalogue, derived=catalogue.derived or bool(seen)), schema)


def _check_ids_are_shared(tables: list[pd.DataFrame]) -> None:
    """Sites' own codes would train nothing together or, where they collide, the wrong thing."""
    advice = (
        "If they have their own codes, run fedrec catalogue. Put its public folder beside theirs, "
        "and each codes.csv into its site's."
    )
    items = pd.concat([table.reindex(columns=["title"], fill_value="") for table in tables])
    if len(tables) > 1 and items.index.is_unique:
        raise FedrecError(f"No two sites have an item's id in common. {advice}")
    titles = items["title"][items["title"] != ""]
    repeated = titles.index.duplicated()
    later = titles[repeated][:_SAMPLE]
    pairs = zip(later.index, titles[~repeated][later.index], later, strict=True)
    differing = [(i, a, b) for i, a, b in pairs if not {*name_words(a)} & {*name_words(b)}]
    if 2 * len(differing) > len(later):
        item, one, other = map(quoted, differing[0])
        raise FedrecError(f"The item {item} is {one} at one site and {other} at another. {advice}")


def _united(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """A cell comes from the first table that has filled it."""
    names: dict[str, str] = {}
    renamed = [
        t.rename(columns=lambda name: names.setdefault(name_key(name), name)) for t in tables
    ]
    table = pd.concat(renamed)
    return table.mask(table == "").groupby(level=0).first().fillna("")


def _items_in_rows(
    folders: Mapping[str, Path], options: RunConfig, apart: bool
) -> list[pd.DataFrame]:
    def items_of(name: str) -> pd.DataFrame:
        with named(name):
            read = _public_from_another_process if apart else own_public
            catalogue = read(folders[name], options).catalogue
        titles = {} if catalogue.titles is None else {"title": catalogue.titles}
        return pd.DataFrame(titles, pd.Index(catalogue.ids), dtype=str)

    with ThreadPoolExecutor(cores() if apart else 1) as threads:
        return list(threads.map(items_of, folders))


def own_public(folder: Path, options: RunConfig) -> Public:
    """The items in one site's rows."""
    return Public(load_dataset(folder, options).public.catalogue, Schema())


def _public_from_another_process(folder: Path, options: RunConfig) -> Public:
    command = [sys.executable, "-P", "-m", "fedrec_flwr.data.survey", str(folder)]
    done = subprocess.run(
        [
            *command,
            options.model_dump_json(include={*ReadOptions.model_fields, "min_shared_users"}),
        ],
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        check=False,
    )
    if done.returncode:
        words = done.stderr.decode(errors="replace").strip()
        raise FedrecError(words or f"reading it ended with the exit code {done.returncode}.")
    return Public.from_bytes(done.stdout)
