"""Finding the header among a file's first rows, under titles and export notes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading.names import HEADER_NAMES, columns_named, is_id_name
from fedrec_flwr.data.reading.table import EmptyTable
from fedrec_flwr.data.text import MISSING, listed, name_key, printable
from fedrec_flwr.errors import FedrecError

SAMPLE_ROWS = 200
_SEARCHED_ROWS = 20
_NUMBER_OR_DATE = re.compile(r"[-+]?\.?\d[\d\s.,:/+eETZ-]*")

Sample = Sequence[Sequence[str]]  # the first rows of a file


@dataclass(frozen=True)
class Start:
    """Where a table begins."""

    row: int
    header: list[str] | None

    @property
    def data_row(self) -> int:
        """The first row after the header."""
        return self.row + (self.header is not None)


def commonest_width(rows: Sample) -> int:
    """The number of cells that most rows have."""
    return Counter(len(row) for row in rows if any(row)).most_common(1)[0][0]


def named_header(rows: Sample, options: ReadOptions) -> tuple[int, int]:
    """The number of known column names in the likeliest header, and its row; (0, 0) if none."""
    chosen = [options.user_column, options.item_column, options.rating_column, options.time_column]
    chosen += (options.strength_column, options.event_column, options.title_column)
    chosen += (options.order_column,)
    given = {name_key(name) for name in chosen if name and not name.isdigit()} - {"none", "any"}
    if (lone := _lone_header(rows)) is not None:
        return 1, lone
    best, best_row, fullest = (0, 0), 0, 0
    for at, row in enumerate(rows[:_SEARCHED_ROWS]):
        known = {columns[0] for role in HEADER_NAMES if (columns := columns_named(role, row))}
        known |= {column for column, cell in enumerate(row) if name_key(cell) in given}
        filled = sum(map(bool, row))
        # A word such as "book" may be data: believe it only among words, and above all the data.
        wordy = not any(map(_NUMBER_OR_DATE.fullmatch, row))
        if filled > fullest:
            believable = len(known) > 1 or (bool(known) and (wordy or 0 in known))
        else:
            believable = len(known) > 1 and wordy and (best[0] > 0 or _is_preamble(rows[:at]))
        if believable and (len(known), filled) > best:
            best, best_row = (len(known), filled), at
        fullest = max(fullest, filled)
    return best[0], best_row


def _lone_header(rows: Sample) -> int | None:
    """The header of a table of one column, which is no fuller than a title above it."""
    for at, row in enumerate(rows[:_SEARCHED_ROWS]):
        if any(map(is_id_name, row)) and all(sum(map(bool, below)) <= 1 for below in rows[at:]):
            return at
    return None


def _is_preamble(rows: Sample) -> bool:
    return sum(sum(map(bool, row)) > 1 for row in rows) <= 5


def find_start(name: str, rows: Sample, options: ReadOptions, interactions: bool) -> Start:
    """Decide which of the first rows starts the table, and whether it names the columns."""
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise EmptyTable(f"{printable(name)}: the file is empty.")
    if interactions and options.header:
        at = next(at for at, count in enumerate(filled) if count)
        return Start(at, None if options.header == "none" else list(rows[at]))
    known, at = named_header(rows, options)
    if known:
        return Start(at, list(rows[at]))
    least = min(2, Counter(filter(None, filled)).most_common(1)[0][0])
    at = next(at for at, count in enumerate(filled) if count >= least)
    first, below = rows[at], [row for row in rows[at + 1 :] if len(row) == len(rows[at])]
    return Start(at, list(first) if _is_header(name, first, below, interactions) else None)


def _is_header(name: str, first: Sequence[str], below: Sample, interactions: bool) -> bool:
    """Judge a first row with no known name by how it differs from the rows below it."""
    # pandas numbers the columns that have no names.
    if list(first) in ([str(n) for n in range(len(first))], ["", *map(str, range(len(first) - 1))]):
        numbered = len(first) > 2 or not any(row[0] == first[0] for row in below)
        if interactions and numbered and len(first) > 1:
            raise _undecided(name, first, interactions)
    columns = list(zip(*below, strict=True)) or [()] * len(first)
    pairs = list(zip(first, columns, strict=True))
    if any(_NUMBER_OR_DATE.fullmatch(cell) or (cell and cell in cells) for cell, cells in pairs):
        return False
    if any(cell.lower() not in MISSING and _all_numbers(cells) for cell, cells in pairs):
        return True
    if any(re.search(r"\d", cell) for cell in first[: 2 if interactions else 1]):
        return False
    if not interactions and columns[0] and all(re.search(r"\d", cell) for cell in columns[0]):
        return True
    raise _undecided(name, first, interactions)


def _all_numbers(cells: Sequence[str]) -> bool:
    return any(cells) and all(map(_NUMBER_OR_DATE.fullmatch, filter(None, cells)))


def _undecided(name: str, row: Sequence[str], interactions: bool) -> FedrecError:
    fix = (
        "Set header=first-row or header=none."
        if interactions
        else "Start the file with a header that calls the id column 'user' or 'item'."
    )
    return FedrecError(
        f"{printable(name)}: the first row ({listed(row)}) may be column names or data. {fix}"
    )
