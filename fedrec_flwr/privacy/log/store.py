"""The server's log: the sums that each batch opened. They fade with age, and are then dropped."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from fedrec_flwr.privacy.floor.entries import Opened
from fedrec_flwr.privacy.log.batch import Batch
from fedrec_flwr.privacy.log.keys import KeySpace, narrowest
from fedrec_flwr.storage import read_object, read_required_tree, write_json, write_tree

HEAD = "log.json"
KEPT_MONTHS, _FADING_MONTHS = 24, 12
_MONTH = 365.25 / 12 * 86_400


class Log:
    """Without a folder it lives in memory. `notes` are JSON values that its writers keep."""

    def __init__(self, name: str = "", folder: Path | None = None) -> None:
        self.name, self.folder = name, folder
        self.notes: dict[str, Any] = {}
        self._batches: dict[str, dict[str, Any]] = {}
        self._in_memory: dict[str, Any] = {}
        self._now = time.time()
        if folder and (folder / HEAD).exists():
            head = read_object(folder / HEAD, "notes", "batches")
            self.notes, self._batches = head["notes"], head["batches"]

    def save(self) -> None:
        """The head, which says what the other files hold."""
        if self.folder:
            self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            head = {"notes": self.notes, "batches": self._batches}
            write_json(self.folder / HEAD, head, private=True)

    def keep(self, name: str, tree: Any) -> None:
        """Store JSON values with arrays in them."""
        if self.folder:
            write_tree(self.folder / f"{name}.safetensors", tree, private=True, run=self.name)
        else:
            self._in_memory[name] = tree

    def kept(self, name: str) -> Any:
        """What `keep` stored."""
        if self.folder is None:
            return self._in_memory[name]
        return read_required_tree(self.folder / f"{name}.safetensors", self.name)

    def forget(self, name: str) -> None:
        """Undo `keep`."""
        if self.folder:
            (self.folder / f"{name}.safetensors").unlink(missing_ok=True)

    def pin(self, name: str, value: Any) -> Any:
        """The first value that was given under this name."""
        return self.notes.setdefault("pinned", {}).setdefault(name, value)

    @property
    def numbers(self) -> list[int]:
        """Of its batches, ascending."""
        return sorted(map(int, self._batches))

    def batch(self, number: int) -> Batch:
        """With the periods of its counts."""
        return Batch(**self._batches[str(number)]["batch"])

    def holding(self, table: str, first: int = 0, last: float = np.inf) -> list[int]:
        """The batches of a range that have a table."""
        within = (number for number in self.numbers if first <= number <= last)
        return [number for number in within if table in self._batches[str(number)]["tables"]]

    def add(self, batch: Batch, table: str, space: KeySpace, opened: Opened) -> None:
        """It counts once the head is saved."""
        space, keys = space.narrowed(opened.keys)
        keys, values = (part.astype(narrowest(part), copy=False) for part in (keys, opened.values))
        self.keep(f"{batch.number}-{table}", [space.stored(), keys, values])
        new = {"released": self._now, "batch": asdict(batch), "tables": []}
        entry = self._batches.setdefault(str(batch.number), new)
        entry["tables"].append(table)
        if batch.end is not None:
            entry["batch"] = asdict(batch)

    def each(
        self, table: str, space: KeySpace, first: int = 0, last: float = np.inf
    ) -> Iterator[tuple[int, Opened]]:
        """The batches of a range with their sums, in the keys of `space`, and not faded."""
        for number in self.holding(table, first, last):
            own, keys, values = self.kept(f"{number}-{table}")
            keys = KeySpace(*own).translated(keys, space)
            if keys.min(initial=0) < 0:
                keys, values = keys[keys >= 0], values[:, keys >= 0]
            yield number, Opened(keys, values)

    def weight(self, number: int) -> float:
        """1 for a year from a batch's release; then less each month, until it is dropped."""
        months = (self._now - self._batches[str(number)]["released"]) // _MONTH
        return float(np.clip((KEPT_MONTHS - months) / _FADING_MONTHS, 0, 1))

    def drop_expired(self) -> None:
        """Delete the batches that have faded away."""
        for number in [number for number in self.numbers if not self.weight(number)]:
            del self._batches[str(number)]
            self.save()
        for path in self.folder.glob("[0-9]*-*.safetensors") if self.folder else ():
            if path.name.partition("-")[0] not in self._batches:
                path.unlink()
