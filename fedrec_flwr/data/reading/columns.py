"""Which column of an interactions table is the user, the item, the rating and the time."""

from __future__ import annotations

import re

import pyarrow.compute as pc

from fedrec_flwr.data.reading.header import SAMPLE_ROWS
from fedrec_flwr.data.reading.names import columns_named
from fedrec_flwr.data.reading.table import Table
from fedrec_flwr.data.text import MISSING, listed, name_key, quoted
from fedrec_flwr.read_options import ReadOptions

ROLES = ("user", "item", "rating", "time")
_IDS = ROLES[:2]
_TIME = re.compile(
    r"\d{8,}([.,]\d*)?|\d{1,3}(\W\d{3}){3,}|\d[.,]\d+[eE]\+?(0?[89]|1\d)"  # epoch numbers
    r"|.*\d[-/. ,]+\w+[-/. ,]+\d.*|.* \d+, \d+.*"  # dates
)

Roles = dict[str, int | None]


def column_called(table: Table, name: str) -> int | None:
    """The column that has this name, or else this position."""
    header = table.header or []
    found = [at for at, text in enumerate(header) if text == name]
    found = found or [
        at for at, text in enumerate(header) if name_key(text) == name_key(name) != ""
    ]
    if len(found) > 1:
        raise table.error(f"{len(found)} columns are named {quoted(name)}. Give its position.")
    if found:
        return found[0]
    return int(name) - 1 if name.isdecimal() and 1 <= int(name) <= len(table.columns) else None


def show_columns(table: Table) -> str:
    """The columns of a table, for a message."""
    if table.header:
        return f"Its columns are: {listed(table.header)}."
    return f"It has no header, and its first row is: {listed(table.row(0))}."


def find_roles(table: Table, options: ReadOptions, wanted: tuple[str, ...] = ROLES) -> Roles:
    """The column of each wanted role; None where there is no rating or no time."""
    roles: Roles = {}
    for role in wanted:
        if (given := getattr(options, f"{role}_column")) is None:
            continue
        roles[role] = None
        if role in _IDS or given.lower() != "none":
            if (column := column_called(table, given)) is None:
                raise table.error(f"{role}-column={quoted(given)} is absent. {show_columns(table)}")
            if column in roles.values():
                raise table.error(f"{table.label(column)} is given two roles; check {role}-column.")
            roles[role] = column
    rest = [role for role in wanted if role not in roles]
    (_by_name if table.header else _by_position)(table, roles, rest, options)
    for role in _IDS:
        if roles.get(role) is None:
            raise table.error(f"no {role} column. {show_columns(table)} Set {role}-column.")
    return {role: roles.get(role) for role in wanted}


def _by_name(table: Table, roles: Roles, rest: list[str], options: ReadOptions) -> None:
    for role in rest:
        free = ["" if at in roles.values() else name for at, name in enumerate(table.header or [])]
        found = columns_named(role, free)
        if len(found) > 1:
            choices = " or ".join(f"{role}-column={at + 1} ({quoted(free[at])})" for at in found)
            raise table.error(f"several columns may be the {role}. Set {choices}.")
        roles[role] = found[0] if found else None


def _by_position(table: Table, roles: Roles, rest: list[str], options: ReadOptions) -> None:
    free = [at for at in range(len(table.columns)) if at not in roles.values()]
    free = [at for at in free if not table.holds(at, "").all()]
    if "user" in rest and len(free) > 2 and "rating" in rest:
        _refuse_doubtful_first_column(table, free[0], options)
    for role in _IDS:
        if role in rest and free:
            roles[role] = free.pop(0)
    times = [at for at in free if _looks_like_time(table, at)]
    others = [at for at in free if at not in times]
    for role, found in (("time", times), ("rating", others)):
        if role in rest and len(found) > 1:
            choices = " or ".join(f"{role}-column={at + 1}" for at in found)
            raise table.error(
                f"several columns may be the {role}. {show_columns(table)} Set {choices} or "
                f"{role}-column=none, and time-column if one of them is a time. If a line is a "
                "user and their items, set layout=lists."
            )
        if role in rest and found:
            roles[role] = found[0]


def _refuse_doubtful_first_column(table: Table, column: int, options: ReadOptions) -> None:
    """A first column that never repeats may be a row number, or the user of a list of items."""
    if len(table) < 5 or _repeats(table, column):
        return
    if table.separator == " " and not options.layout:
        raise table.error(
            "no user has two lines, so a line may be 'user item rating' or 'user item item'. "
            "Set layout=pairs or layout=lists."
        )
    if all(map(str.isdecimal, table.columns[column][:SAMPLE_ROWS].to_pylist())):
        raise table.error(
            f"{table.label(column)} never repeats, so it may be an index or the users. "
            f"Set user-column={column + 1}, or user-column={column + 2} and "
            f"item-column={column + 3} and rating-column (none for no ratings)."
        )


def _repeats(table: Table, column: int) -> bool:
    cells = table.columns[column]
    return any(len(pc.unique(part)) < len(part) for part in (cells[:10_000], cells))


def _looks_like_time(table: Table, column: int) -> bool:
    cells = table.columns[column][:SAMPLE_ROWS].to_pylist()
    filled = [cell for cell in cells if cell.lower() not in MISSING]
    return 2 * sum(bool(_TIME.fullmatch(cell[:60])) for cell in filled) > len(filled)
