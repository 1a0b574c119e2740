"""The way in: names, folders, files and DataFrames become data sets."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.assortment import Assortment
from fedrec_flwr.data.attributes.encoding import encode
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.products import describe_offer
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.reading import assembly
from fedrec_flwr.data.reading.catalogue import build_catalogue, with_titles_from_rows
from fedrec_flwr.data.reading.codes import OwnItems
from fedrec_flwr.data.reading.columns import ID_ROLES, find_roles
from fedrec_flwr.data.reading.database import Database
from fedrec_flwr.data.reading.entities import read_entities
from fedrec_flwr.data.reading.files import File, Source
from fedrec_flwr.data.reading.folders import (
    Sources,
    find_sources,
    holds_sites,
    located,
    site_folders,
    with_tables,
)
from fedrec_flwr.data.reading.ids import read_ids
from fedrec_flwr.data.reading.known import Known
from fedrec_flwr.data.reading.list_cells import one_item_a_row
from fedrec_flwr.data.reading.orders import with_orders
from fedrec_flwr.data.reading.parts import read_parts
from fedrec_flwr.data.reading.ratings import default_min_rating
from fedrec_flwr.data.reading.rows import NO_TIME, ParsedRows, read_rows
from fedrec_flwr.data.reading.writing import interactions_frame, items_frame, users_frame
from fedrec_flwr.data.report import Findings, Report
from fedrec_flwr.data.schema_file import declaration_text, parse_declaration
from fedrec_flwr.data.sources import demo
from fedrec_flwr.data.sources.movielens import RELEASES, fetch
from fedrec_flwr.data.text import listed, printable
from fedrec_flwr.errors import FedrecError

NAMES = ("demo", *RELEASES)
_DETECT = ReadOptions()
_IDS_AS_TYPED = ReadOptions(missing_ids="none")  # for lists of ids that a catalogue may hold

Input: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def resolve_source(source: str, base: Path) -> str:
    """A data set's name or a database's URL as it is, or a path made absolute from `base`."""
    if source in NAMES:
        return source
    if isinstance(place := located(source, base), str):
        return str(Database(place))
    path = Path(os.path.abspath(place))
    if not source or not os.path.exists(path):
        raise FedrecError(
            f"{printable(str(path)) if source else 'An empty name'}: no such file or folder. "
            f"The named data sets are {', '.join(NAMES)}."
        )
    return str(path)


def is_public_folder(source: Input) -> bool:
    """Whether this is a catalogue and a schema with no interactions, as a server holds."""
    if isinstance(source, pd.DataFrame) or source in NAMES:
        return False
    if not Path(source).is_dir():
        return False
    tables = {path.name for path in Path(source).iterdir() if not path.name.startswith(".")}
    if "items.csv" not in tables or ("schema.toml" not in tables and len(tables) > 1):
        return tables == {"schema.toml"}
    return not find_sources(Path(source)).interactions


def load_public(folder: str | os.PathLike[str]) -> Public:
    """Read a folder's items file and `schema.toml`, and nothing else."""
    sources, report = find_sources(Path(folder)), Report()
    if sources.items is None or sources.declaration is None:
        lacking = "items.csv" if sources.items is None else "schema.toml"
        raise FedrecError(f"{printable(str(folder))}: this public folder lacks {lacking}.")
    items = read_entities(sources.items, "item", _IDS_AS_TYPED, report)
    catalogue = build_catalogue(items, [], sources.declaration, report)
    return Public(catalogue, sources.declaration.to_schema())


def load_dataset(
    source: Input,
    options: ReadOptions = _DETECT,
    *,
    public: Public | None = None,
    declared_only: bool = False,
    own_items: OwnItems | None = None,
    test: str | bool = False,
    keep_column: str | None = None,
    users: pd.DataFrame | None = None,
    items: pd.DataFrame | None = None,
    found: Findings | None = None,
) -> Dataset:
    """Read a named data set, a folder, a file or a DataFrame.

    `public` fixes the catalogue and the schema. `declared_only` lets nothing public come from
    private rows. `keep_column` is put into `user_table` under exactly that name. `own_items` gives
    a site's codes for that catalogue. `test` is a file whose rows are kept apart, or true for the
    folder's own test file. `found` is from the run whose users' rows these are.
    """
    users_source = _path(options.users_file) if users is None and options.users_file else users
    items_source = _path(options.items_file) if items is None and options.items_file else items
    if isinstance(source, str) and source == "demo":
        generated = demo.generate()
        extras = users_source, items_source, keep_column, test if isinstance(test, str) else None
        as_it_is = all(extra is None for extra in extras)
        if as_it_is and public in (None, generated.public):
            return generated
        name, sources = generated.name, _as_sources(generated)
    else:
        name, sources = _locate(source)
    if users_source is not None:
        sources = replace(sources, users=users_source)
    if items_source is not None:
        sources = replace(sources, items=items_source)
    options = sources.options.under(options)
    sources = with_tables(sources, options.query)
    if options.query and public is None and not isinstance(sources.interactions[0], Database):
        raise FedrecError(f"query needs a SQLite file or a database's URL, not {printable(name)}.")
    tests: list[File] = [_path(test)] if isinstance(test, str) else []
    if test:
        # A test file that lies in the folder is no part of the training rows.
        apart = [*sources.tests, *(file for file in sources.interactions if _is(file, test))]
        tests = tests or sources.tests
        kept = [part for part in sources.interactions if not any(part is file for file in apart)]
        if not kept:
            raise FedrecError(f"test-file={printable(str(test))} is the data itself.")
        sources = replace(sources, interactions=kept)
    assortment = own_items.in_(public.catalogue) if public and own_items else None
    if declared_only:
        _require_public_inputs(name, sources, public)
    known = _known(sources, public, assortment, declared_only, found or Findings())
    if (listing := sources.items) is not None:
        known = replace(
            known, listed=lambda: read_entities(listing, "item", options, Report()).index
        )
    dataset = _read(name, sources, tests, options, public, known, keep_column)
    return replace(dataset, assortment=assortment)


def _known(
    sources: Sources,
    public: Public | None,
    assortment: Assortment | None,
    declared_only: bool,
    found: Findings,
) -> Known:
    schema = assembly.declared_schema(public, sources.declaration, declared_only)
    ends = schema.rating_range if schema else None
    return Known(
        ends or (None if declared_only else found.rating_range),
        assortment or (public.catalogue if public else None),
        declared_only,
        range_declared=bool(schema and ends and not schema.derived),
        found=found,
    )


def _is(source: Source, path: str | bool) -> bool:
    both_paths = isinstance(source, Path) and isinstance(path, str)
    return both_paths and os.path.realpath(str(source)) == os.path.realpath(_path(str(path)))


def _path(source: str | os.PathLike[str]) -> Path:
    return Path(source).expanduser()


def _as_sources(dataset: Dataset) -> Sources:
    return Sources(
        [interactions_frame(dataset, dataset.interactions)],
        users_frame(dataset),
        items_frame(dataset.public.catalogue),
        parse_declaration(dataset.name, declaration_text(dataset.public)),
    )


def _locate(source: Input) -> tuple[str, Sources]:
    if isinstance(source, pd.DataFrame):
        return "DataFrame", Sources([source])
    if isinstance(source, str) and source in RELEASES:
        return source, find_sources(fetch(source))
    resolve_source(os.fspath(source), Path())
    return str(source), interactions_in(located(os.fspath(source)))


def interactions_in(data: Path | str) -> Sources:
    """`find_sources`, which must find interactions."""
    if (sources := find_sources(data)).interactions:
        return sources
    path = Path(data)
    advice = (
        "Call it interactions.csv, or give its own path as data. Or name the files in a site.toml "
        'there, as interactions-file = "NAME" and items-file = "NAME". Orders and their lines '
        'also need orders-file = "NAME".'
    )
    if holds_sites(path):
        sites = listed(site_folders(path), 5)
        advice = f"For its subfolders ({sites}) as clients, set partition=sites."
    raise FedrecError(f"{printable(str(path))}: no interactions file found. {advice}")


def _read(
    name: str,
    sources: Sources,
    tests: list[File],
    options: ReadOptions,
    public: Public | None,
    known: Known,
    keep_column: str | None,
) -> Dataset:
    report, declaration, declared_only = Report(), sources.declaration, known.declared_only
    exact = options.attribute_spelling == "exact"
    table = read_parts(sources.interactions, options, report, "interactions")
    orders = (
        None if sources.orders is None else read_parts([sources.orders], options, report, "orders")
    )
    with report.losing():
        if orders is not None:
            table, key = with_orders(table, orders, sources.options.order_key, report)
            found = replace(known.found, columns={"order": key} | known.found.columns)
            known = replace(known, found=found)
        rows = read_rows(table, options, known, report)
    del table, orders
    ratings = rows.values.rating
    tested = _read_test_rows(tests, options, known, report) if tests else None
    users, tested = None, tested and tested.spelled_like("user", rows.users.ids)
    if sources.users is not None:
        # A shop's customers have a number, and its orders may know them by their address.
        by_address = [user for user in rows.users.ids[:100] if "@" in user and not options.read_as]
        users = read_entities(sources.users, "user", options, report, by_address)
        users = assembly.spelled_as_in(users, rows.users.ids)
    assembly.check_overlap(rows, users, "user", report)
    users = assembly.aligned(users, rows.users.ids + (tested.users.ids if tested else []), "user")
    if public is None:
        items = None
        if sources.items is not None:
            items = read_entities(sources.items, "item", options, report)
            rows = rows.spelled_like("item", items.index)
        tested = tested and tested.spelled_like("item", rows.items.ids)
        report.readings += describe_offer(items, options.group_column)
        assembly.check_overlap(rows, items, "item", report)
        assembly.check_title_column(rows, options.title_column, report)
        seen = [] if declared_only else rows.items.ids + (tested.items.ids if tested else [])
        catalogue = build_catalogue(items, seen, declaration, report, exact)
        del items
        if "title" in rows.roles and catalogue.titles is None:
            named, floor = bool(options.title_column), options.title_floor
            catalogue = with_titles_from_rows(catalogue, rows, named, floor, report)
        schema = assembly.declared_schema(None, declaration, declared_only)
        schema = assembly.build_schema(
            users, None if declared_only else ratings, schema, report, exact
        )
        public = Public(catalogue, schema)
    min_rating = _lowest_liked(tested if tested and ratings is None else rows, known)
    # Under a budget, a refusal would tell of one user's row.
    assembly.check_ratings(rows, public.schema, report, clip=declared_only)
    assembly.note_unmatched(public.schema.user_attributes, users, "user", report, exact)
    features = encode(public.schema.user_attributes, users, exact)
    if keep_column is not None:
        users = assembly.with_column(users, keep_column, rows)
    user_ids, user_table = users.index.to_numpy(object), users.reset_index(drop=True)
    # The text is half of the memory in use, and sorting is about to need as much.
    rows = replace(rows, table=replace(rows.table, columns=[]))
    pa.default_memory_pool().release_unused()
    shown = known.catalogue or public.catalogue
    with report.losing():
        interactions = assembly.number_rows(rows, user_ids, shown, report)
        guests = assembly.number_guests(rows, shown, report)
        test = None if tested is None else assembly.number_rows(tested, user_ids, shown, report)
    ratings = interactions.rating
    declared = declared_only or public.schema.rating_range
    if ratings is not None and not declared and np.isnan(ratings).all():
        interactions = replace(interactions, rating=None)
    dataset = Dataset(name, public, user_ids, user_table, features, interactions, report)
    return replace(dataset, min_rating=min_rating, test=test, guests=guests)


def _read_test_rows(
    files: list[File], options: ReadOptions, known: Known, report: Report
) -> ParsedRows:
    """The file may have another form than the data, and needs no times."""
    columns, found = report.columns, report.found
    table = read_parts(files, options, report, "interactions")
    with report.losing():
        orderless = options.model_copy(update={"order_column": "none"})  # nobody tests a guest
        rows = read_rows(table, orderless, replace(known, found=found), report)
    report.columns, report.found, report.test_file = columns, found, table.name
    unusable = {reason: mask for reason, mask in rows.unusable.items() if reason != NO_TIME}
    return replace(rows, values=replace(rows.values, time=None), unusable=unusable)


def _lowest_liked(rows: ParsedRows, known: Known) -> float | None:
    ratings = rows.values.rating
    name = "" if ratings is None else rows.table.name_of(rows.roles["rating"])
    return default_min_rating(ratings, name, known)


def _require_public_inputs(name: str, sources: Sources, public: Public | None) -> None:
    if public is not None:
        derived = public.catalogue.derived or public.schema.derived
        cause = "the catalogue or schema given was derived from private rows" if derived else None
    elif sources.items is None:
        cause = "there is no items file"
    elif sources.declaration and "catalogue" in sources.declaration.derived:
        cause = "schema.toml marks its items as derived from private rows"
    else:
        cause = None
    if cause:
        raise FedrecError(
            f"{printable(name)}: a privacy budget needs a public items.csv (or items-file), but "
            f"{cause}. What is collected from private rows would reveal them outside the budget."
        )


def _source(source: Input) -> Source:
    return source if isinstance(source, pd.DataFrame) else _path(source)


def read_pairs(source: Input, options: ReadOptions = _IDS_AS_TYPED) -> pd.DataFrame:
    """The text columns `user` and `item`, in file order and with repeats."""
    table = read_parts([_source(source)], options, Report(), "interactions")
    roles = find_roles(table, options, ID_ROLES, Known())
    for role, column in roles.items():
        if (empty := table.holds(column, "")).any():
            raise table.cell_error(int(empty.argmax()), column, f"is no {role} id.")
    _, found = read_ids(one_item_a_row(table, roles, None), roles, options, Report(), False)
    return pd.DataFrame({role: np.array(c.ids, object)[c.codes] for role, c in found.items()})


def read_new_items(source: Input, run: ReadOptions) -> pd.DataFrame:
    """`read_items`, of a file that may have the title column which a run names."""
    return read_items(source, _IDS_AS_TYPED.model_copy(update={"title_column": run.title_column}))


def read_items(source: Input, options: ReadOptions = _IDS_AS_TYPED) -> pd.DataFrame:
    """The text columns `item`, `title` if there is one, and the attributes, in file order."""
    return read_entities(_source(source), "item", options, Report()).reset_index(names="item")
