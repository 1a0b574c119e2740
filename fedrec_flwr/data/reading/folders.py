"""Finding the interactions, users, items and schema among the files of a folder or zip archive."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from fedrec_flwr.config.database_url import is_url
from fedrec_flwr.data.reading.database import Database, is_sqlite
from fedrec_flwr.data.reading.files import File, Source, archived, decode, read_bytes
from fedrec_flwr.data.reading.orders import HOW_TO_JOIN, orders_and_lines
from fedrec_flwr.data.reading.parts import are_parts, in_order
from fedrec_flwr.data.reading.site_file import FolderOptions, parse_site_file
from fedrec_flwr.data.schema_file import Declaration, parse_declaration
from fedrec_flwr.data.sources.movielens import RELEASES
from fedrec_flwr.data.text import listed, name_words, printable, quoted
from fedrec_flwr.errors import FedrecError

_TABLE = r"\.(csv|tsv|txt|dat|parquet|pq|jsonl|ndjson|json|xlsx|zip)(\.gz|\.zip)?"
# In order of preference.
_PATTERNS = {
    "interactions": ("interactions" + _TABLE, r"u\.data|.*\.inter", ".*ratings?" + _TABLE),
    "users": ("users?" + _TABLE, r".*\.user", "(customers|bx-users)" + _TABLE),
    "items": (
        "items?" + _TABLE,
        r".*\.item",
        "(movies|products|books|bx-books)" + _TABLE,
        r"item_meta\.csv|(meta_.*|.*item2attributes)\.jsonl?(\.gz)?",
    ),
}
# For a folder in which the names above leave the interactions in doubt.
_SHOP_PATTERNS = {
    "users": r"(.*[^a-z])?(users|customers|members)([^a-z].*)?" + _TABLE,
    "items": r"(.*[^a-z])?(items|products|catalog(ue)?|stock|inventory|articles|titles|films|"
    r"movies|books)([^a-z].*)?" + _TABLE,
}
_OF_SALES = r".*(order|sale|line|purchase|rating|review|event).*"  # as in order_items.csv
PUBLIC = "public"  # the folder beside those of the sites
_SQLITE = r"(?!thumbs\.).*\.(sqlite3?|db)"
_LIGHTGCN = r"(train|valid|val|test)\.txt"
_PARTS = r"interactions|part-\d.*|[^=]+=.*"  # as Spark and Hive name files and folders


@dataclass(frozen=True)
class Sources:
    """Where each part of a data set is."""

    interactions: Sequence[Source]  # several are read as one
    users: Source | None = None
    items: Source | None = None
    declaration: Declaration | None = None
    codes: File | None = None  # a site's own codes, with their shared ids
    options: FolderOptions = field(default_factory=FolderOptions)
    orders: Source | None = None  # whose lines the interactions are

    @property
    def tests(self) -> list[File]:
        """Those of the interactions that are the test files of a published split."""
        files = [part for part in self.interactions if isinstance(part, Path | zipfile.Path)]
        tests = [file for file in files if "test" in name_words(file.name)]
        return tests if len(tests) < len(files) else []


def find_sources(data: Path | str) -> Sources:
    """The parts of a folder or an archive of one; any other file, or a URL, is the interactions."""
    if isinstance(path := located(data), str):
        return Sources([Database(path)])
    files = _files_in(path)
    if files is None:
        return Sources([path])
    options, codes = _options(files), next(iter(_matching(files, r"codes\.csv")), None)
    written = _matching(files, r"catalogue\.json|review\.csv")  # both by fedrec catalogue
    files = [file for file in files if file != codes and (len(written) < 2 or file not in written)]
    found = {role: _find(path, files, role, options) for role in _PATTERNS}
    interactions = _interactions(files, found)
    if not interactions:
        unsold = [file for file in files if not _matching([file], _OF_SALES)]
        for role, pattern in _SHOP_PATTERNS.items():
            if not found[role] and len(named := _matching(unsold, pattern)) == 1:
                found[role] = named
        interactions = _interactions(files, found)
    users, items = (next(iter(found[role]), None) for role in ("users", "items"))
    orders = next(iter(_find(path, files, "orders", options)), None)
    if orders is not None and not options.interactions_file:
        raise FedrecError(f"{printable(str(path))}: the orders' lines are not named. {HOW_TO_JOIN}")
    if not interactions:
        tables = [file for file in _matching(files, ".*" + _TABLE) if file not in (users, items)]
        pair = orders_and_lines([file.name for file in tables])
        if pair and are_parts(lines := [tables[at] for at in pair[1]]):
            orders, interactions = tables[pair[0]], lines
        elif len(databases := _matching(files, _SQLITE)) == 1:
            interactions = databases
    rows: Sequence[Source] = in_order(interactions)
    if options.database:
        rows, orders = find_sources(located(options.database, path)).interactions, None
    return Sources(rows, users, items, _declaration(files), codes, options, orders)


def located(data: Path | str, base: Path = Path()) -> Path | str:
    """A path from `base`, also for a SQLite URL; the URL of any other database as it is."""
    if not is_url(data):
        return base / os.path.expanduser(data)
    sqlite = re.match(r"sqlite(\+\w+)?:///([^?]*)", str(data))
    return base / os.path.expanduser(sqlite[2]) if sqlite else str(data)


def with_tables(sources: Sources, query: str | None) -> Sources:
    """A database gives the rows of the query or, without one, of tables named as files are."""
    database, *others = sources.interactions
    if isinstance(database, Path) and not _matching([database], ".*" + _TABLE):
        database = Database(database) if is_sqlite(database) else database
    if others or not isinstance(database, Database):
        return sources
    if query:
        return replace(sources, interactions=[replace(database, query=query)])
    names = database.tables()
    tables = [replace(database, table=name) for name in names]

    def named(role: str) -> list[Database]:
        fitting = (
            [t for t in tables if re.fullmatch(p, f"{t.name.lower()}.csv")] for p in _PATTERNS[role]
        )
        return next(filter(None, fitting), [])

    users, items = (next(iter(named(role)), None) for role in ("users", "items"))
    rows, orders = named("interactions"), None
    if not rows and (pair := orders_and_lines(names)):
        rows, orders = [tables[at] for at in pair[1]], tables[pair[0]]
    if len(rows := rows or [table for table in tables if table not in (users, items)]) != 1:
        raise FedrecError(
            f"{printable(str(database))}: which rows are the interactions? Its tables are: "
            f"{listed(names) or 'none'}. Set query, as in SELECT o.customer_id, l.product_id, "
            "o.created_at FROM orders o JOIN lines l ON l.order_id = o.id"
        )
    users_source = users if sources.users is None else sources.users
    items_source = items if sources.items is None else sources.items
    return replace(
        sources, interactions=rows, users=users_source, items=items_source, orders=orders
    )


def site_folders(path: Path) -> dict[str, Path]:
    """By name, the subfolders but for the public one and runs. `site-10` follows `site-9`."""
    folders = [
        folder
        for folder in (_files_in(path) or () if path.is_dir() else ())
        if isinstance(folder, Path)
        and folder.is_dir()
        and not re.fullmatch(rf"{PUBLIC}|runs|__\w+|.*\.private(-\d+)?", folder.name)
        and not (folder / "summary.json").exists()
    ]
    return {f.name: f for f in sorted(folders, key=lambda folder: (len(folder.name), folder.name))}


def options_of(file: Path) -> FolderOptions:
    """Those of the folder in which it lies."""
    return _options(list(file.parent.glob("site.toml")))


def holds_sites(path: Path) -> bool:
    """Whether a subfolder has interactions, and it has none of its own or has a public folder."""
    own = find_sources(path).interactions
    if own and not (path / PUBLIC).is_dir():
        return False
    folders = site_folders(path).values()
    return any(find_sources(f).interactions for f in folders if not any(f == part for part in own))


def _interactions(files: Sequence[File], found: dict[str, list[File]]) -> list[File]:
    rest = [file for file in files if not any(file in named for named in found.values())]
    others = _matching(rest, "(?!readme).*" + _TABLE)
    return (
        found["interactions"]
        or _matching(files, _LIGHTGCN)
        or (others if are_parts(others) else _matching(files, _PARTS))
    )


def _options(files: Sequence[File]) -> FolderOptions:
    for file in _matching(files, r"site\.toml"):
        return parse_site_file(str(file), decode(str(file), read_bytes(file), None))
    return FolderOptions()


def _files_in(path: Path) -> Sequence[File] | None:
    try:
        if path.is_dir():
            return sorted(file for file in path.iterdir() if not file.name.startswith((".", "~$")))
        members = archived(path) if path.suffix.lower() == ".zip" else []
    except zipfile.BadZipFile:
        return None  # reading it as a file explains what is wrong
    except OSError as error:
        raise FedrecError(f"{printable(str(path))}: cannot be read ({error.strerror}).") from error
    return members if len(members) > 1 else None


def _matching(files: Sequence[File], pattern: str) -> list[File]:
    return [file for file in files if re.fullmatch(pattern, file.name.lower())]


def _find(path: Path, files: Sequence[File], role: str, options: FolderOptions) -> list[File]:
    found = next(filter(None, (_matching(files, p) for p in _PATTERNS.get(role, ()))), [])
    if given := getattr(options, f"{role}_file"):
        found = [file for file in files if file.name == given or fnmatchcase(file.name, given)]
        if not found:
            raise FedrecError(
                f"{printable(str(path))}: site.toml has {role}-file = {quoted(given)}, and the "
                "folder holds no such file."
            )
    if len(found) > 1 and not (role == "interactions" and (given or are_parts(found))):
        raise FedrecError(
            f"{printable(str(path))}: several files may hold the {role}: "
            f"{listed(file.name for file in found)}. Keep one there, or name the files with data, "
            f"users-file and items-file, or with {role}-file in a site.toml there."
        )
    return found


def _declaration(files: Sequence[File]) -> Declaration | None:
    for file in _matching(files, r"schema\.toml"):
        return parse_declaration(str(file), decode(str(file), read_bytes(file), None))
    names = {file.name for file in files}
    return next((r.declaration for r in RELEASES.values() if names >= set(r.files)), None)
