"""A client's own record of what it has released to a log. It does not trust the server's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from fedrec_flwr.errors import Refusal
from fedrec_flwr.privacy.log.batch import Batch
from fedrec_flwr.privacy.log.keys import KeySpace
from fedrec_flwr.privacy.log.marks import Marks
from fedrec_flwr.privacy.log.offer import Move
from fedrec_flwr.storage import read_object, read_required_tree, write_json, write_tree

_HEAD = "record.json"


@dataclass
class Head:
    """It is written last, so a release is in the record whole or not at all."""

    log: str
    use_time: bool = False
    last: int = -1  # the latest batch that it has answered for
    last_run: str = ""
    marked: int = -1  # the latest batch whose rows it has marked
    oldest: int = 0  # no entry of an earlier batch is offered any more
    answered: dict[str, str] = field(default_factory=dict)  # the question's digest, by table
    releases: list[dict[str, Any]] = field(default_factory=list)  # that have moved keys
    count: int = 0  # of all releases, which numbers their files


@dataclass(frozen=True)
class Release:
    """One answer, before it leaves."""

    run: str
    digest: str  # of its question
    use_time: bool
    last: int
    oldest: int
    once: list[str]  # the tables that may never be asked in another way
    moves: Mapping[str, list[Move]]


class Record:
    """What `folder` holds on one log; nothing, if it is on another."""

    def __init__(self, folder: Path, log: str) -> None:
        self._folder, self._log = folder, log
        self.head = self._read_head()

    @classmethod
    def found_in(cls, folder: Path) -> Record | None:
        """Of whichever log."""
        exists = (folder / _HEAD).exists()
        return cls(folder, read_object(folder / _HEAD, "log")["log"]) if exists else None

    def _read_head(self) -> Head:
        stored = read_object(path, "log") if (path := self._folder / _HEAD).exists() else {}
        return Head(**stored) if stored.get("log") == self._log else Head(self._log)

    def _read(self, name: str) -> Any:
        return read_required_tree(self._file(name), self._log)

    def _file(self, name: str) -> Path:
        return self._folder / f"{self._log}-{name}.safetensors"

    @cached_property
    def marks(self) -> Marks:
        """Of every pair that a batch has seen."""
        if not self._folder.exists():
            return Marks.blank()
        with FileLock(self._folder / "lock"):  # another simulated client may be replacing them
            marked = self._read_head().marked
            return Marks(**self._read(f"marks-{marked}")) if marked >= 0 else Marks.blank()

    def verify(self) -> None:
        """Read every file."""
        for release in self.head.releases:
            self._read(release["file"])
        _ = self.marks

    def earlier_releases(self, digest: str) -> list[dict[str, Any]]:
        """Without the last ones if they answered this very question, whose reply may be lost."""
        releases = list(self.head.releases)
        while releases and releases[-1]["digest"] == digest:
            releases.pop()
        return releases

    def moves(self, table: str, digest: str) -> list[Move]:
        """Of one table, before this question."""
        holding = (one for one in self.earlier_releases(digest) if table in one["tables"])
        return [
            Move(Batch(**batch), KeySpace(*space), keys)
            for release in holding
            for batch, space, keys in self._read(release["file"])[table]
        ]

    def check(self, tables: list[str], digest: str) -> None:
        """Refuse tables that were released for another question."""
        if other := [name for name in tables if self.head.answered.get(name, digest) != digest]:
            raise Refusal(f"this site has released {other[0]} already, for another question")

    def commit(
        self, release: Release, marking: range, marks_at: Callable[[Marks, int], Marks]
    ) -> None:
        """Before the reply leaves: if it is lost, its entries are, but none is released twice.

        `marks_at` gives the rows' marks at one of the batches `marking`, from those before it.
        """
        marked = max(marking, default=-1)
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        marks = self.marks if marked > self.head.marked else None
        with FileLock(self._folder / "lock"):
            self.head = head = self._read_head()
            self.check(release.once, release.digest)
            head.answered |= dict.fromkeys(release.once, release.digest)
            head.oldest = max(head.oldest, release.oldest)
            if release.last > head.last:
                head.last, head.last_run = release.last, release.run
            if marks is not None and marked > head.marked:
                for number in range(max(head.marked + 1, marking.start), marking.stop):
                    marks = marks.updated(marks_at(marks, number), head.oldest)
                self._write(f"marks-{marked}", vars(marks))
                head.marked, head.use_time, self.marks = marked, release.use_time, marks
            self._add_moves(release)
            self._forget_dropped()
            write_json(self._folder / _HEAD, asdict(head), private=True)
            used = [f"marks-{head.marked}", *(one["file"] for one in head.releases)]
            for path in set(self._folder.glob("*.safetensors")) - set(map(self._file, used)):
                path.unlink()

    def _add_moves(self, release: Release) -> None:
        head, moves = self.head, release.moves
        sizes = [[len(move.keys), int(move.keys.sum())] for own in moves.values() for move in own]
        entry = {"digest": release.digest, "tables": list(moves), "sizes": sizes}
        if not moves or (head.releases and entry.items() <= head.releases[-1].items()):
            return
        head.count += 1
        tree = {table: [move.stored() for move in own] for table, own in moves.items()}
        self._write(file := f"moves-{head.count}", tree)
        last = max(move.batch.number for own in moves.values() for move in own)
        head.releases.append(entry | {"file": file, "last": last})

    def _forget_dropped(self) -> None:
        head = self.head
        head.releases = [one for one in head.releases if one["last"] >= head.oldest]
        head.answered = {
            table: digest
            for table, digest in head.answered.items()
            if int(table.partition("/")[0]) >= head.oldest
        }

    def _write(self, name: str, tree: Any) -> None:
        write_tree(self._file(name), tree, private=True, run=self._log)
