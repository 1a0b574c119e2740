"""Whether files have changed, told without reading them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fedrec_flwr.data.reading.database import Database
from fedrec_flwr.data.reading.database_changes import database_stamp
from fedrec_flwr.data.reading.folders import find_sources, holds_sites, site_folders
from fedrec_flwr.errors import FedrecError

_URL_AS_PATH = re.compile(r"[A-Za-z][\w+]+:[/\\]")
Stamp = tuple[object, ...]  # equal as long as some files stay as they are


def data_stamp(paths: Iterable[Path]) -> Stamp:
    """Of these files, and of the data's files in these folders; a run inside one does not count."""
    files = []
    for path in paths:
        files += _data_files(path) if path.is_dir() else [path]
    urls = [file for file in files if _URL_AS_PATH.match(str(file)) and not file.exists()]
    for url in urls:
        if sqlite := re.match(r"sqlite[^/]*/([^?]*)", url.as_posix()):
            files += [Path(sqlite[1]), Path("/", sqlite[1])]  # a path has lost the slash that tells
    # SQLite may write to a log beside its file.
    logs = [Path(f"{file}-wal") for file in files if file not in urls]
    return (*file_stamp(files), *_filled(logs), *((url, database_stamp(url)) for url in urls))


def _filled(logs: list[Path]) -> Stamp:
    """A reader leaves an empty one."""
    return file_stamp(log for log in logs if os.path.exists(log) and os.path.getsize(log))


def _data_files(folder: Path) -> list[Path]:
    try:
        sources = find_sources(folder)
        found = (*sources.interactions, sources.users, sources.items, sources.codes, sources.orders)
        named = [path for path in found if isinstance(path, Path)]
        named += [Path(one.address) for one in found if isinstance(one, Database)]
        named += [part for path in named if path.is_dir() for part in sorted(path.rglob("*"))]
        sites = site_folders(folder).values() if holds_sites(folder) else ()
        return [*named, *folder.glob("*.toml"), *(f for site in sites for f in _data_files(site))]
    except (FedrecError, OSError):  # reading the data will say what is wrong
        return [folder]


def file_stamp(files: Iterable[Path]) -> Stamp:
    """Of those that are there."""
    stamps = []
    for file in files:
        with suppress(OSError):
            status = file.stat()
            stamps.append((file, status.st_ino, status.st_size, status.st_mtime_ns))
    return tuple(stamps)
