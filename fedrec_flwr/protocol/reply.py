"""What a node sends back: its clients' uploads, or why it has none."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, RecordDict

from fedrec_flwr.privacy.floor.entries import Entries
from fedrec_flwr.protocol.records import from_record, to_record

HANDLER_RAISED = 2  # Flower's error code
HELD_BACK = "the upload holds NaN or a value past its bound, and was held back"
UNEVEN_EXTRAS = "under secure sum, mods must add the same arrays and metrics on every client"
Shapes = dict[str, list[int]]


@dataclass(frozen=True)
class Greeting:
    """A client's answer to hello. It describes columns, not rows."""

    identity: str  # random, and kept by the node for good
    name: str
    key: str  # public, for masks; empty where nothing is masked
    timed: bool
    rated: bool
    dated: bool = False
    events: bool = False
    signature: str = ""  # of the key, from a site that has partners
    standing: Mapping[str, Any] = field(default_factory=dict)  # the fields of a `Standing`
    orders: bool = False


@dataclass(frozen=True)
class Reply:
    """Masked words are summed into one upload; without secure sum there is one a client."""

    uploads: list[np.ndarray] = field(default_factory=list)
    greetings: list[Greeting] = field(default_factory=list)
    failures: dict[int, str] = field(default_factory=dict)  # why a client has no upload
    entries: list[dict[str, Entries]] = field(default_factory=list)  # in place of uploads
    extras: list[Shapes] = field(default_factory=list)  # of what mods added to each upload
    shares: list[bytes] = field(default_factory=list)  # each client's: sealed, or given out
    holds: list[str] = field(default_factory=list)  # digests; see `held`

    def pack(self) -> RecordDict:
        """The content of a message."""
        greetings = json.dumps([asdict(greeting) for greeting in self.greetings])
        uploads = to_record({str(place): upload for place, upload in enumerate(self.uploads)})
        tables = json.dumps([list(part) for part in self.entries])
        record = ConfigRecord(
            {"greetings": greetings, "failures": json.dumps(self.failures), "tables": tables}
        )
        if any(self.extras):
            record["extras"] = json.dumps(self.extras)
        if self.holds:
            record["holds"] = " ".join(self.holds)
        if self.shares:
            record["shares"] = self.shares
        arrays = (array for part in self.entries for entries in part.values() for array in entries)
        entries = to_record({str(place): array for place, array in enumerate(arrays)})
        return RecordDict({"reply": record, "uploads": uploads, "entries": entries})

    @classmethod
    def unpack(cls, content: RecordDict) -> Reply:
        """Undo `pack`."""
        uploads = from_record(content.array_records["uploads"])
        record = content.config_records["reply"]
        greetings, failures, tables = (
            json.loads(str(record[key])) for key in ("greetings", "failures", "tables")
        )
        entries, places = from_record(content.array_records["entries"]), map(str, itertools.count())
        return cls(
            [uploads[str(place)] for place in range(len(uploads))],
            [Greeting(**fields) for fields in greetings],
            {int(client): str(reason) for client, reason in failures.items()},
            [
                {name: Entries(*[entries[next(places)] for _ in Entries._fields]) for name in part}
                for part in tables
            ],
            [_checked_shapes(shapes) for shapes in json.loads(str(record.get("extras", "[]")))],
            [memoryview(one).tobytes() for one in record.get("shares", [])],  # type: ignore[arg-type,union-attr]
            str(record.get("holds", "")).split(),
        )

    def extras_of(self, place: int) -> Shapes:
        """Of one upload."""
        return self.extras[place] if place < len(self.extras) else {}


def _checked_shapes(shapes: Shapes) -> Shapes:
    """They come from a client, and must not replace the reply's own records."""
    for name, shape in shapes.items():
        kind, title, key = name.split("/", 2)
        own = title == "metrics" and (kind == "arrays" or key in ("num-examples", "train_loss"))
        most = {"arrays": 32, "metrics": 1}[kind]  # dimensions
        if own or title == "arrays" or len(shape) > most:
            raise ValueError(name)
        if not all(type(length) is int and 0 <= length < 2**31 for length in shape):
            raise ValueError(name)
    kinds = {tuple(name.split("/")[:2]) for name in shapes}
    if len(kinds) != len({title for _, title in kinds}):
        raise ValueError("a record holds both arrays and metrics")
    return shapes


def from_site(name: str, reason: str) -> str:
    """An error's text with its site's name, which the server may not know yet."""
    return f"[{name[:60]}] {reason}" if name else reason


def split_site(text: str) -> tuple[str | None, str]:
    """Undo `from_site`."""
    named = re.fullmatch(r"\[(.{1,60}?)\] (.*)", text, re.DOTALL)
    return (named[1], named[2]) if named else (None, text)
