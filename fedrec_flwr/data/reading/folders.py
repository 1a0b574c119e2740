"""Finding the interactions, users, items and schema among the files of a folder or zip archive."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedrec_flwr.data.reading.files import File, Source, archived, decode, read_bytes
from fedrec_flwr.data.reading.parts import are_parts, in_order
from fedrec_flwr.data.reading.schema_file import Declaration, parse_declaration
from fedrec_flwr.data.sources.movielens import RELEASES
from fedrec_flwr.data.text import listed, printable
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
_LIGHTGCN = r"(train|valid|val|test)\.txt"
_PARTS = r"interactions|part-\d.*|[^=]+=.*"  # as Spark and Hive name files and folders


@dataclass(frozen=True)
class Sources:
    """Where each part of a data set is."""

    interactions: Sequence[Source]  # several are read as one
    users: Source | None = None
    items: Source | None = None
    declaration: Declaration | None = None


def find_sources(path: Path) -> Sources:
    """The parts of a folder or an archive of one; any other file is the interactions."""
    files = _files_in(path)
    if files is None:
        return Sources([path])
    found = {role: _find(path, files, role) for role in _PATTERNS}
    rest = [file for file in files if not any(file in named for named in found.values())]
    others = _matching(rest, "(?!readme).*" + _TABLE)
    interactions = (
        found["interactions"]
        or _matching(files, _LIGHTGCN)
        or (others if are_parts(others) else _matching(files, _PARTS))
    )
    users, items = (next(iter(found[role]), None) for role in ("users", "items"))
    return Sources(in_order(interactions), users, items, _declaration(files))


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


def _find(path: Path, files: Sequence[File], role: str) -> list[File]:
    found = next(filter(None, (_matching(files, pattern) for pattern in _PATTERNS[role])), [])
    if len(found) > 1 and not (role == "interactions" and are_parts(found)):
        raise FedrecError(
            f"{printable(str(path))}: several files may hold the {role}: "
            f"{listed(file.name for file in found)}. Keep one there, or name the files with data, "
            "users-file and items-file."
        )
    return found


def _declaration(files: Sequence[File]) -> Declaration | None:
    for file in _matching(files, r"schema\.toml"):
        return parse_declaration(str(file), decode(str(file), read_bytes(file), None))
    names = {file.name for file in files}
    return next((r.declaration for r in RELEASES.values() if names >= set(r.files)), None)
