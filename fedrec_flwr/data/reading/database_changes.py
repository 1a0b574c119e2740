"""Whether a database has changed. It has no time of writing, so its rows are read and compared."""

from __future__ import annotations

import secrets
import time
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fedrec_flwr.data.reading.database import Database
from fedrec_flwr.data.reading.table import Table
from fedrec_flwr.errors import FedrecError

LEAST_SECONDS = 10.0  # between two looks
_REST = 20  # times as long as the last look took, so that a large table is not read all day


@dataclass
class _Watch:
    """Of one database."""

    stamp: str = field(default_factory=secrets.token_hex)  # never that of another process
    seen: dict[str | None, tuple[Database, int | None]] = field(default_factory=dict)  # by table
    due: float = 0.0


_watches = defaultdict[Path, _Watch](_Watch)  # by URL, as whoever watches files spells it


def read_watched(source: Database) -> Table:
    """Read it, and note what it held."""
    watch, started, checksum = _watches[Path(source.address)], time.monotonic(), None
    try:
        checksum = _checksum(table := source.read())
        return table
    finally:
        watch.seen[source.table] = source, checksum
        rest = max(LEAST_SECONDS, _REST * (time.monotonic() - started))
        watch.due = max(watch.due, time.monotonic() + (LEAST_SECONDS if checksum is None else rest))


def database_stamp(address: Path) -> str:
    """Another once what this process has read there differs, or cannot be read, or can again."""
    watch = _watches[address]
    if time.monotonic() >= watch.due:
        before = dict(watch.seen)
        for source, _ in before.values():
            with suppress(FedrecError):  # reading the data will say what is wrong
                read_watched(source)
        if watch.seen != before:
            watch.stamp = secrets.token_hex()
    return watch.stamp


def _checksum(table: Table) -> int:
    checksum = 1
    for chunk in (chunk for column in table.columns for chunk in column.chunks):
        for buffer in filter(None, chunk.buffers()[1:]):
            checksum = zlib.crc32(buffer, checksum)
    return checksum
