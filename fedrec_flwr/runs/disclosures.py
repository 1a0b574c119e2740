"""A site's own record of what it has sent in each run. It is written before anything leaves."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from fedrec_flwr.storage import read_object, write_json

_FOLDER = "disclosures"  # in a node's state folder


@dataclass
class Disclosure:
    """Times are epoch seconds."""

    run: str
    began: float
    last: float
    settings: dict[str, Any] = field(default_factory=dict)  # those that say what protects it
    partners: list[str] = field(default_factory=list)  # by their names in the partners folder
    others: int = 0  # the most other sites that were in one sum with it, named or not
    rows: dict[str, Any] = field(default_factory=dict)  # `count`, `users`, `first` and `last`
    uploads: list[dict[str, Any]] = field(default_factory=list)
    floor_gap: str = ""  # why the run opened something below the floor, if it did
    refusal: str = ""  # the latest, unless it has answered since

    def add_upload(self, question: str, tables: Sequence[str], size: int) -> None:
        """One message of so many bytes."""
        kind = {"question": question, "tables": list(tables)}
        if not any(kind.items() <= upload.items() for upload in self.uploads):
            self.uploads.append(kind | {"messages": 0, "bytes": 0})
        upload = next(upload for upload in self.uploads if kind.items() <= upload.items())
        upload["messages"] += 1
        upload["bytes"] += size


@contextmanager
def disclosure_of(state: Path, run: str) -> Iterator[Disclosure]:
    """To add to. The run's name must be a plain word."""
    (folder := state / _FOLDER).mkdir(0o700, exist_ok=True)
    with FileLock(folder / "lock"):
        path, now = folder / f"{run}.json", time.time()
        disclosure = _read(path) if path.exists() else Disclosure(run, now, now)
        disclosure.last = now
        yield disclosure
        write_json(path, asdict(disclosure), private=True)


def read_disclosures(state: Path) -> list[Disclosure]:
    """The oldest first."""
    return sorted(map(_read, (state / _FOLDER).glob("*.json")), key=lambda one: one.began)


def _read(path: Path) -> Disclosure:
    return Disclosure(**read_object(path, "run", "began", "last"))
