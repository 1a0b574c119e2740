"""From a table of interactions to distinct pairs of row numbers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedrec_flwr.data.interactions import Interactions
from fedrec_flwr.data.reading.columns import Roles, find_roles
from fedrec_flwr.data.reading.numbers import read_ratings
from fedrec_flwr.data.reading.table import Table, distinct
from fedrec_flwr.data.reading.times import read_times
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.text import name_key
from fedrec_flwr.read_options import ReadOptions

_ENOUGH_IDS = 100  # of nearly one length, to make a shorter one suspect


@dataclass(frozen=True)
class IdColumn:
    """The ids of one column: row `r` holds `ids[codes[r]]`."""

    codes: np.ndarray
    ids: list[str]


@dataclass(frozen=True)
class Rows:
    """Parsed rows, still in file order and with repeats."""

    table: Table
    roles: Roles
    users: IdColumn
    items: IdColumn
    rating: np.ndarray | None
    time: np.ndarray | None


def read_ids(table: Table, column: int) -> IdColumn:
    """Ids as typed, unless they were visibly rounded or a cell holds several."""
    if column in table.not_ids:
        raise table.error(f"{table.label(column)} {table.not_ids[column]}")
    codes, ids = distinct(table.columns[column])
    faults = {r"^\d([.,]\d+)?[eE]\+\d\d$": "is an id that lost digits. Export ids as text."}
    if table.header and name_key(table.header[column]) in ("users", "items"):
        faults["[|,; ]"] = "looks like several ids. Write one id a row, or rename the column."
    for pattern, cause in faults.items():
        faulty = pc.match_substring_regex(ids, pattern).to_numpy(zero_copy_only=False)
        if faulty.any():
            raise table.cell_error(int(faulty[codes].argmax()), column, cause)
    return IdColumn(codes, ids.to_pylist())


def read_rows(table: Table, options: ReadOptions, report: Report) -> Rows:
    """Find the columns and parse them; rows without a user or an item are set aside."""
    roles = find_roles(table, options)
    user, item, rating, time = roles.values()
    assert user is not None and item is not None
    _refuse_cut_cell(table, roles)
    for role, column in (("user", user), ("item", item)):
        table = table.without(table.holds(column, ""), f"with no {role}", report)
    if not len(table):
        raise table.error("no row has both a user and an item.")
    readings = {role: table.label(at) for role, at in roles.items() if at is not None}
    ratings = None if rating is None else read_ratings(table, rating, options)
    if ratings is not None and (unrated := np.isnan(ratings)).any():
        report.notes.append(
            f"{unrated.sum():,} rows have no rating and are kept "
            f"(the first: {table.unit} {table.lines[unrated.argmax()]})"
        )
    times = None
    if time is not None:
        times, unit = read_times(table, time, options)
        readings["time"] += f" ({unit})"
        if np.isnan(times).all():
            times, readings["time"] = None, f"none ({table.label(time)} is empty)"
    found = [f"{role} = {readings.get(role, 'none')}" for role in roles]
    unused = [at for at in range(len(table.columns)) if at not in roles.values()]
    found += [f"not used: {', '.join(map(table.label, unused[:10]))}"] if unused else []
    report.readings += [f"  {reading}" for reading in found]
    report.columns = "Read " + "; ".join(found)
    return Rows(table, roles, read_ids(table, user), read_ids(table, item), ratings, times)


def _refuse_cut_cell(table: Table, roles: Roles) -> None:
    """A copy that stops inside the last cell leaves a row that looks whole."""
    last = len(table.columns) - 1
    if not table.open_ended or len(table) < 2:
        return
    cell, above = table.cell(-1, last), table.columns[last][:-1]
    is_id = last in (roles["user"], roles["item"])
    if cell and last != roles["time"] and not (is_id and len(table) > _ENOUGH_IDS):
        return
    lengths = pc.min_max(pc.utf8_length(above)).as_py()
    if cell and not is_id and lengths["max"] < 8:
        return  # a counter, whose length says nothing
    if len(cell) < lengths["min"] and (not cell or lengths["max"] - lengths["min"] <= 1):
        raise table.cell_error(
            -1,
            last,
            "is shorter than every cell above it and ends the file, which looks cut off. "
            "If the file is whole, end it with a line break.",
        )


def merge_repeats(rows: Interactions) -> tuple[Interactions, np.ndarray]:
    """Sort rows and leave one a pair; also give the positions of those merged away.

    A pair keeps its latest time, and its latest rating: the highest, where times do not decide.
    """
    item_bits = int(rows.item.max()).bit_length()
    key = np.left_shift(rows.user, item_bits, dtype=np.int64)
    key |= rows.item
    order, key = _sorted(key)
    stays = np.append(key[1:] != key[:-1], True)  # the last row of each pair
    merged_away = order[:0]
    if not stays.all():
        # Only the rows of repeated pairs are ranked: they are usually few.
        shared = np.flatnonzero(~stays | np.append(False, ~stays[:-1]))
        at = order[shared]
        ranks = [values[at] for values in (rows.rating, rows.time) if values is not None]
        if rows.rating is not None:
            ranks.append(~np.isnan(ranks[0]))
        order[shared] = at[np.lexsort([*ranks, key[shared]])]
        merged_away, order = order[~stays], order[stays]
    item = _pop_bits(key, item_bits)[stays]
    user = key.astype(np.int32)[stays]
    del key
    rating, time = (
        None if values is None else values[order] for values in (rows.rating, rows.time)
    )
    if rows.time is not None and time is not None and len(merged_away):
        # Each row before the last of its pair was merged into it.
        gone = np.flatnonzero(~stays)
        np.maximum.at(time, gone - np.arange(len(gone)), rows.time[merged_away])
    return Interactions(user, item, rating, time), merged_away


def _sorted(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stable order of the keys, and the keys in that order."""
    bits = len(key).bit_length()
    if int(key.max()).bit_length() + bits > 63:
        order = pc.sort_indices(pa.array(key)).to_numpy().astype(np.int64)
        return order, key[order]
    # Sorting keys that carry their position is several times faster than argsort.
    key <<= bits
    key |= np.arange(len(key), dtype=np.int32)
    key.sort()
    return _pop_bits(key, bits), key


def _pop_bits(key: np.ndarray, bits: int) -> np.ndarray:
    """Shift the lowest bits, at most 31, out of the keys and return them."""
    low = key.astype(np.int32)
    low &= (1 << bits) - 1
    key >>= bits
    return low
