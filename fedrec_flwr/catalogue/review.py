"""review.csv: doubtful matches for a person to decide, and the decisions made so far."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fedrec_flwr.catalogue.members import Listing
from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading.files import read_bytes, read_table
from fedrec_flwr.data.reading.table import Table
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.text import escape_formula, name_key, printable, unescape_formula
from fedrec_flwr.errors import FedrecError

_COLUMNS = ("same", "item", "title", "other item", "other title", "why")
_NEEDED = ("same", "item", "other item")
_ANSWERS = dict.fromkeys(("yes", "y", "true", "1", "same"), True)
_ANSWERS |= dict.fromkeys(("no", "n", "false", "0", "different"), False)
_UNDECIDED = ("", "?")


@dataclass(frozen=True)
class Doubt:
    """Two listings that may be one item."""

    one: Listing
    other: Listing
    reason: str


@dataclass(frozen=True)
class Row:
    """A row that a person has written in: a decision, or a remark in a column of their own."""

    same: bool | None
    cells: dict[str, str]
    line: int

    @property
    def pair(self) -> tuple[str, str]:
        """The two listings' names."""
        return self.cells["item"], self.cells["other item"]


@dataclass(frozen=True)
class Review:
    """Such rows are never dropped, even when their items are."""

    file: Path
    rows: Sequence[Row]

    @classmethod
    def read(cls, file: Path, encoding: str | None = None) -> Review:
        """Empty if there is no such file, or only its header."""
        data = read_bytes(file) if file.exists() else b""
        if b"=" not in data and not re.search(rb"\w[^\r\n]*[\r\n]\W*\w", data):
            return cls(file, [])
        table = read_table(file, ReadOptions(encoding=encoding), Report(), "items")
        usual = {name_key(name): name for name in _COLUMNS}
        names = [usual.get(name_key(name), name) for name in table.header or ()]
        if any(names.count(name) != 1 for name in _NEEDED):
            raise table.error(f"its header must name each of these once: {', '.join(_NEEDED)}.")
        names = [
            f"column {n}" if names.count(c) > 1 or not c else c for n, c in enumerate(names, 1)
        ]
        lines = enumerate(zip(*(column.to_pylist() for column in table.columns), strict=True))
        rows = (_row(table, at, dict(zip(names, cells, strict=True))) for at, cells in lines)
        return cls(file, [row for row in rows if row])

    def decisions(self, listings: Sequence[Listing]) -> Iterator[tuple[Row, Listing, Listing]]:
        """Those about items that are still listed."""
        named = {listing.name: listing for listing in listings} if self.rows else {}
        for row in self.rows:
            one, other = map(named.get, row.pair)
            if row.same is not None and one and other:
                yield row, one, other

    def contradiction(self, row: Row) -> FedrecError:
        """The error for a no that the yeses overrule."""
        one, other = row.pair
        return FedrecError(
            printable(
                f"{self.file}, line {row.line}: it says that {one} is not {other}, but the rows "
                "that say yes make them one item. Change one of those answers."
            )
        )

    def content(self, doubts: Sequence[Doubt]) -> bytes:
        """The new file: the open doubts, then the rows written in. The mark is for spreadsheets."""
        written = {frozenset(row.pair) for row in self.rows}
        rows = [
            dict(zip(_COLUMNS, ("", *_cells(d.one), *_cells(d.other), d.reason), strict=True))
            for d in sorted(doubts, key=lambda doubt: doubt.one.keys.letters)
            if frozenset((d.one.name, d.other.name)) not in written
        ]
        rows += [row.cells for row in self.rows]
        names = list(dict.fromkeys([*_COLUMNS, *(name for row in self.rows for name in row.cells)]))
        frame = pd.DataFrame(rows, columns=names).fillna("").map(escape_formula)
        header = [escape_formula(unescape_formula(name)) for name in names]
        return frame.to_csv(index=False, header=header, lineterminator="\n").encode("utf-8-sig")


def _cells(listing: Listing) -> tuple[str, str]:
    return listing.name, listing.dated_title


def _row(table: Table, at: int, cells: dict[str, str]) -> Row | None:
    answer, columns = cells["same"].casefold(), list(cells)
    if answer not in (*_ANSWERS, *_UNDECIDED):
        raise table.cell_error(at, columns.index("same"), "is no answer. Write yes or no.")
    if not answer and not any(cell for name, cell in cells.items() if name not in _COLUMNS):
        return None
    for name in ("item", "other item") if answer in _ANSWERS else ():
        if "=" not in cells[name]:
            raise table.cell_error(at, columns.index(name), "is not of the form MEMBER=CODE.")
    plain = {name: unescape_formula(cell) for name, cell in cells.items()}
    return Row(_ANSWERS.get(answer), plain, int(table.lines[at]))
