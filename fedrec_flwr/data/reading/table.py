"""Every input format becomes this: columns of text that remember their line numbers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedrec_flwr.data.report import Report
from fedrec_flwr.data.text import name_key, printable, quoted
from fedrec_flwr.errors import FedrecError

PADDING = " \t\r\n\0\xa0\ufeff"


class EmptyTable(FedrecError):
    """A file with no row of data, which one part among several may be."""


def text_column(cells: Sequence[str]) -> pa.ChunkedArray:
    """A column from Python strings."""
    return pa.chunked_array([cells], pa.string())


def concatenated(parts: Iterable[pa.ChunkedArray]) -> pa.ChunkedArray:
    """One column from consecutive parts."""
    chunks = [chunk for part in parts for chunk in part.cast(pa.string()).chunks]
    return pa.chunked_array(chunks, pa.string())


def trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column without nulls, and without spaces around its cells."""
    return pc.utf8_trim(column.fill_null(""), PADDING)


def distinct(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Each cell's code, and the distinct cells in order of first appearance."""
    encoded = column.dictionary_encode().combine_chunks()
    return encoded.indices.to_numpy(), encoded.dictionary


@dataclass(frozen=True)
class Table:
    """Cells are trimmed and never null."""

    name: str
    form: str  # for people, such as "Parquet"
    header: list[str] | None
    columns: list[pa.ChunkedArray]
    lines: np.ndarray
    unit: str = "line"
    separator: str | None = None
    open_ended: bool = False  # no line break after the last row, as when a copy stops early
    # Why a typed column cannot hold ids, which its text no longer shows.
    not_ids: Mapping[int, str] = field(default_factory=dict)
    # Of joined files: each one's name, after the number that was added to its lines.
    parts: tuple[tuple[int, str], ...] = ()

    def __len__(self) -> int:
        return len(self.lines)

    def label(self, column: int) -> str:
        """A column as messages name it."""
        named = self.header is not None and self.header[column]
        return f"column {quoted(named) if named else column + 1}"

    def name_of(self, column: int) -> str:
        """A column's name as `name_key` spells it; empty where there is no header."""
        return name_key(self.header[column]) if self.header else ""

    def cell(self, row: int, column: int) -> str:
        """The text of one cell."""
        return str(self.columns[column][int(row)].as_py())

    def row(self, row: int) -> list[str]:
        """The text of one row."""
        return [self.cell(row, column) for column in range(len(self.columns))]

    def holds(self, column: int, text: str) -> np.ndarray:
        """Which cells of a column are exactly `text`."""
        return np.asarray(pc.equal(self.columns[column], text).to_numpy())

    def with_cells(self, column: int, cells: pa.ChunkedArray) -> Table:
        """The table with one column replaced."""
        return replace(self, columns=[*self.columns[:column], cells, *self.columns[column + 1 :]])

    def error(self, cause: str) -> FedrecError:
        """An error about the whole file."""
        return FedrecError(f"{printable(self.name)}: {cause}")

    def cell_error(self, row: int, column: int, cause: str) -> FedrecError:
        """An error about one cell; `cause` continues a sentence that starts with its text."""
        return FedrecError(
            f"{self.place(row)}, {self.label(column)}: {quoted(self.cell(row, column))} {cause}"
        )

    def place(self, row: int | np.integer) -> str:
        """The file and the line of a row."""
        added, name = self._part_of(self.lines[row])
        return f"{printable(name)}, {self.unit} {self.lines[row] - added}"

    def _part_of(self, line: int) -> tuple[int, str]:
        return max((part for part in self.parts if part[0] < line), default=(0, self.name))

    def put_aside(self, unwanted: np.ndarray, reason: str, report: Report) -> None:
        """Record rows as left out, each under its own file."""
        lines = self.lines[unwanted]
        for group in np.split(lines, np.searchsorted(lines, [n for n, _ in self.parts], "right")):
            if len(group):
                added, name = self._part_of(group[0])
                report.put_aside(name, reason, self.unit, group - added)

    def without(self, unwanted: np.ndarray, reason: str, report: Report) -> Table:
        """Set rows aside, on the record."""
        if not unwanted.any():
            return self
        self.put_aside(unwanted, reason, report)
        return self.only(~unwanted)

    def only(self, rows: np.ndarray) -> Table:
        """Those that a mask selects."""
        kept = pa.array(rows)
        return replace(
            self,
            columns=[column.filter(kept) for column in self.columns],
            lines=self.lines[rows],
            open_ended=self.open_ended and bool(rows[-1]),
        )

    def tidied(self, report: Report) -> Table:
        """Drop what spreadsheets and joined exports add around the data."""
        table = self.without(self._rows_equal([""] * len(self.columns)), "empty", report)
        if table.header and len(table.header) > 1:
            table = table.without(table._rows_equal(table.header), "repeating the header", report)
        if len(table) and all(re.fullmatch("-{2,}|=+", cell) for cell in table.row(0)):
            table = table.without(np.arange(len(table)) == 0, "underlining the header", report)
        if not len(table):
            raise EmptyTable(f"{printable(table.name)}: there are no rows of data.")
        if table.cell(-1, 0).lower().rstrip(":") in ("total", "totals", "grand total"):
            # Among ids that are words, "Total" may be one more.
            words = pc.invert(pc.match_substring_regex(table.columns[0], r"\d")).to_numpy()
            if words.sum() == 1 < len(table):
                table = table.without(words, "holding totals", report)
        return table

    def _rows_equal(self, cells: list[str]) -> np.ndarray:
        equal = np.ones(len(self), bool)
        for column, text in enumerate(cells):
            if equal.any():
                equal &= self.holds(column, text)
        return equal
