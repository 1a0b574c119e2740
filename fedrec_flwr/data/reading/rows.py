"""From a table of interactions to parsed columns, and their order."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.calendar import DAY, date_of, last_day
from fedrec_flwr.data.interactions import EARLIEST_DATE, Interactions
from fedrec_flwr.data.reading.columns import ID_ROLES, ROLES, Roles, columns_found, find_roles
from fedrec_flwr.data.reading.feedback import read_strengths
from fedrec_flwr.data.reading.ids import IdColumn, lacks_id, read_ids
from fedrec_flwr.data.reading.known import Known
from fedrec_flwr.data.reading.list_cells import one_item_a_row
from fedrec_flwr.data.reading.order_ids import has_order, read_orders
from fedrec_flwr.data.reading.ratings import OFF_SCALE, rating_range, read_ratings
from fedrec_flwr.data.reading.shopify import with_whole_orders
from fedrec_flwr.data.reading.table import Table, distinct
from fedrec_flwr.data.reading.times import order_in, read_times
from fedrec_flwr.data.report import NO_WEIGHT, Report
from fedrec_flwr.data.spellings import spelled_like
from fedrec_flwr.data.text import listed

NO_TIME = "with no time"
_WELL_PAST = 2 * DAY
_ENOUGH_IDS = 100  # of nearly one length, to make a shorter one suspect


@dataclass(frozen=True)
class ParsedRows:
    """The rows of an interactions table, still in file order."""

    table: Table
    roles: Roles
    users: IdColumn
    items: IdColumn
    values: Interactions  # its users and items are still the codes of those two columns
    unusable: dict[str, np.ndarray]  # masks, by the reason to set rows aside
    guests: ParsedRows | None = None  # further rows, with an order and no user

    def only(self, rows: np.ndarray) -> ParsedRows:
        """Those that a mask selects, with no other row's ids."""
        table = self.table.only(rows)
        users, items = (IdColumn(*distinct(table.columns[self.roles[role]])) for role in ID_ROLES)
        values = replace(self.values.take(rows), user=users.codes, item=items.codes)
        unusable = {reason: mask[rows] for reason, mask in self.unusable.items()}
        return ParsedRows(table, self.roles, users, items, values, unusable)

    def spelled_like(self, role: str, others: Collection[str]) -> ParsedRows:
        """With the users or the items as another column writes them: `7` for `7.0`."""
        column = self.users if role == "user" else self.items
        if (ids := spelled_like(column.ids, others)) is column.ids:
            return self
        column = IdColumn(column.codes, pa.array(ids, pa.string()))
        return replace(self, users=column) if role == "user" else replace(self, items=column)


def read_rows(table: Table, options: ReadOptions, known: Known, report: Report) -> ParsedRows:
    """Find the columns and parse them. A row needs an item, and a user or an order."""
    if not options.read_as:
        table = with_whole_orders(table, options, known, report)
    # A budget protects users, and nobody can tell which orders are one guest's.
    unwanted = ("title", "order") if known.declared_only else ("order",) * bool(options.read_as)
    wanted = tuple(role for role in ROLES if role not in unwanted)
    roles = find_roles(table, options, wanted, known)
    _refuse_cut_cell(table, roles)
    if options.layout != "pairs":
        table = one_item_a_row(table, roles, known.catalogue)
    ordered = has_order(table, roles["order"]) if "order" in roles else None
    id_columns = {role: roles[role] for role in ID_ROLES}
    table, ids = read_ids(table, id_columns, options, report, ordered=ordered)
    readings = dict.fromkeys(ROLES[:4], "none") | {r: table.label(at) for r, at in roles.items()}
    ratings, unusable = None, {}
    if "rating" in roles:
        ratings, unusable[OFF_SCALE] = read_ratings(table, roles["rating"], options, known, report)
    times, readings["time"] = _read_time(table, roles.get("time"), options, known)
    report.found = replace(
        columns_found(table, roles, known),
        date_order=order_in(readings["time"]),
        rating_range=rating_range(ratings),
        latest_time=None if times is None else _latest_time(table, times, report),
    )
    found = [f"{role} = {reading}" for role, reading in readings.items()]
    unused = [at for at in range(len(table.columns)) if at not in roles.values()]
    found += [f"not used: {', '.join(map(table.label, unused[:10]))}"] if unused else []
    report.columns = "Read " + "; ".join(found)
    for at, role in enumerate(ID_ROLES):
        found[at] += f", such as {listed([one for one in ids[role].ids[:4] if one][:3])}"
    report.readings += [f"  {reading}" for reading in found]

    unusable |= {} if times is None else {NO_TIME: np.isnan(times)}
    strengths = read_strengths(table, roles, options)
    if strengths.idle is not None and strengths.strength is not None:
        rated = False if ratings is None else ~np.isnan(ratings)
        strengths.strength[strengths.idle & rated] = 1  # the rating still says something
        unusable[NO_WEIGHT] = strengths.idle & np.logical_not(rated)
    users, items = ids.values()
    values = Interactions(
        users.codes, items.codes, ratings, times, strengths.strength, strengths.owned
    )
    if "order" not in roles:
        return ParsedRows(table, roles, users, items, values, unusable)
    values = replace(values, order=read_orders(table, roles["order"], users))
    rows, of_guests = (
        ParsedRows(table, roles, users, items, values, unusable),
        lacks_id(users, options),
    )
    if of_guests.all():
        raise table.error(f"no row has an id in {table.label(roles['user'])}.")
    return replace(rows.only(~of_guests), guests=rows.only(of_guests)) if of_guests.any() else rows


def _read_time(
    table: Table, column: int | None, options: ReadOptions, known: Known
) -> tuple[np.ndarray | None, str]:
    """The times, and how they were read."""
    if column is None:
        if (options.time_column or "").lower() == "order":
            return np.arange(len(table), dtype=float), "the order of the rows"
        return None, "none"
    times, unit = read_times(table, column, options, known.found.date_order)
    if known.declared_only:
        times = _all_dated(times)
    elif np.isnan(times).all():
        return None, f"none ({table.label(column)} is empty)"
    return times, f"{table.label(column)} ({unit})"


def _latest_time(table: Table, times: np.ndarray, report: Report) -> float | None:
    """Of the rows up to the end of the data. Those well past it are named."""
    dates = times[times >= EARLIEST_DATE]
    if 2 * len(dates) <= len(times):
        return None
    end = (last_day(np.bincount((dates / DAY).astype(np.int32))) + 1) * DAY
    if (latest := dates.max()) >= end + _WELL_PAST:
        late = times >= end
        report.warnings.append(
            f"The data ends on {date_of(end - DAY)}. Rows dated later, up to {date_of(latest)}, "
            f"are kept and do not move that end: {late.sum():,} "
            f"(the first: {table.place(int(late.argmax()))})."
        )
    return float(dates.max(initial=0, where=dates < end))


def _all_dated(times: np.ndarray) -> np.ndarray:
    """Under a budget the column alone says that there are dates: no user's rows may tip that.

    Smaller times keep their order, and a row without one comes first.
    """
    early = EARLIEST_DATE + np.nan_to_num(times).clip(min=0) / EARLIEST_DATE * DAY
    return np.where(times >= EARLIEST_DATE, times, early)


def _refuse_cut_cell(table: Table, roles: Roles) -> None:
    """A copy that stops inside the last cell leaves a row that looks whole."""
    last = len(table.columns) - 1
    if not table.open_ended or len(table) < 2:
        return
    cell, above = table.cell(-1, last), table.columns[last][:-1]
    is_id = last in (roles["user"], roles["item"])
    if cell and last != roles.get("time") and not (is_id and len(table) > _ENOUGH_IDS):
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


def sort_rows(rows: Interactions) -> Interactions:
    """By user, item, time and rating, so that the row that `merged` keeps comes last."""
    item_bits = int(rows.item.max()).bit_length()
    key = np.left_shift(rows.user, item_bits, dtype=np.int64)
    key |= rows.item
    order, key = _sorted(key)
    same = key[1:] == key[:-1]
    columns = rows.order, rows.owned, rows.strength, rows.rating, rows.time
    ranks = [values for values in columns if values is not None]
    if ranks and same.any():
        # Only the rows of repeated pairs are ranked: they are usually few.
        shared = np.flatnonzero(np.append(same, False) | np.append(False, same))
        at = order[shared]
        order[shared] = at[np.lexsort([*(values[at] for values in ranks), key[shared]])]
    item = _pop_bits(key, item_bits)
    user = key.astype(np.int32)
    del key
    # The ids come out of the key, which is faster than gathering them.
    others = {n: v[order] for n, v in vars(rows).items() if v is not None and n not in ID_ROLES}
    return replace(rows, user=user, item=item, **others)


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
