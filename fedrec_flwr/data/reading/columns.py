"""Which column of an interactions table has which role: user, item, rating, time, ...."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.data.reading.events import known_events
from fedrec_flwr.data.reading.feedback import looks_like_counts, returned_rows
from fedrec_flwr.data.reading.header import SAMPLE_ROWS
from fedrec_flwr.data.reading.known import Known
from fedrec_flwr.data.reading.names import (
    EXACT_STRENGTH,
    ORDER_KEY,
    OTHER_DATES,
    TIME_WORDS,
    columns_named,
)
from fedrec_flwr.data.reading.numbers import TRUTH
from fedrec_flwr.data.reading.order_ids import order_columns
from fedrec_flwr.data.reading.table import Table
from fedrec_flwr.data.reading.times import DATE
from fedrec_flwr.data.report import Findings
from fedrec_flwr.data.text import MISSING, listed, name_key, name_words, quoted

ROLES = ("user", "item", "rating", "time", "event", "strength", "return", "title", "order")
ID_ROLES = ROLES[:2]
_KEYWORDS = {"rating": "any", "time": "order"}  # unless a column has that name
_ITEM_ID = re.compile(r"B[0-9A-Z]{9}|\d{9}[\dX]|(?i:item|product|sku|movie|book|i)[-_ ]?\d+")
_USER_ID = re.compile(r"A[0-9A-Z]{7,}|(?i:user|customer|cust|u)[-_ ]?\d+")
_TIME = re.compile(
    r"\d{8,}([.,]\d*)?|\d{1,3}(\W\d{3}){3,}|\d[.,]\d+[eE]\+?(0?[89]|1\d)"  # epoch numbers
    r"|.*\d[-/. ,]+\w+[-/. ,]+\d.*|.* \d+, \d+.*"  # dates
)
_TIME_OR_DAY_NUMBER = re.compile(rf"{_TIME.pattern}|[345]\d{{4}}([.,]\d+)?")

Roles = dict[str, int]  # the column of each role that the table has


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


def find_roles(table: Table, options: ReadOptions, wanted: tuple[str, ...], known: Known) -> Roles:
    """The columns of the wanted roles: those that the options give, then those that are found."""
    roles: Roles = {}
    rest = []
    for role in wanted:
        given = getattr(options, f"{role}_column")
        if given is None:
            rest.append(role)
        elif role not in ID_ROLES and given.lower() == "none":
            continue
        elif (column := column_called(table, given)) is not None:
            if column in roles.values():
                raise table.error(f"{table.label(column)} is given two roles; check {role}-column.")
            roles[role] = column
        elif role == "title":
            continue  # the items file may have it
        elif given.lower() != _KEYWORDS.get(role):
            raise table.error(f"{role}-column={quoted(given)} is absent. {show_columns(table)}")
        elif role == "rating":
            rest.append(role)
    rest = _as_in_training(table, roles, rest, known.found)
    if table.header:
        _by_name(table, roles, rest, options, known)
    else:
        _by_position(table, roles, rest, options, known)
    if "item" not in roles and known.catalogue:
        free = [at for at in range(len(table.columns)) if at not in roles.values()]
        ids = list(filter(None, known.catalogue.ids))
        if free and 2 * _holds(table, at := column_holding(table, ids, free), ids) > len(table):
            roles["item"] = at
    for role in ID_ROLES:
        if role not in roles:
            advice = f"Set {role}-column."
            if any(ORDER_KEY.fullmatch(name_key(name)) for name in table.header or []):
                advice += " If orders and their lines are two files, give their folder as data."
            raise table.error(f"no {role} column. {show_columns(table)} {advice}")
    if "item" in rest:
        _prefer_other_item_column(table, roles, "user" in rest, known.catalogue)
    if "return" in wanted and options.return_column is None and not options.read_as:
        _by_name(table, roles, ["cancellation"], options, known)
    if table.header and "time" in rest and "time" not in roles and not options.read_as:
        roles |= _only_date_column(table, roles, known)
    if options.event_weights and "event" in rest and "event" not in roles:
        raise table.error(f"event-weights needs an event-column. {show_columns(table)}")
    return {role: roles[role] for role in (*wanted, "owned", "cancellation") if role in roles}


def columns_found(table: Table, roles: Roles, known: Known) -> Findings:
    """For `find_roles` to read later rows the same way."""
    columns = {role: table.name_of(at) or str(at + 1) for role, at in roles.items()}
    flags = [] if "return" in roles else columns_named("return", table.header or [])
    if any(_are_loans(table, at) for at in flags) or known.found.columns.get("return") == "":
        columns["return"] = ""
    return Findings(columns, None if table.header else len(table.columns))


def _as_in_training(table: Table, roles: Roles, rest: list[str], found: Findings) -> list[str]:
    """Give the roles whose columns this table has too, and return the others."""
    if found.width != (None if table.header else len(table.columns)):
        return rest
    names = [table.name_of(at) or str(at + 1) for at in range(len(table.columns))]
    for role in rest:
        name = found.columns.get(role)
        if name and names.count(name) == 1 and names.index(name) not in roles.values():
            roles[role] = names.index(name)
    return [role for role in rest if role not in roles and found.columns.get(role) != ""]


def _only_date_column(table: Table, roles: Roles, known: Known) -> Roles:
    """Where no name says time, the cells do. Under a budget no row may decide that."""
    names = {at: name for at, name in enumerate(table.header or []) if at not in roles.values()}
    dates = [at for at, name in names.items() if _looks_like_dates(table, at, name)]
    if not dates:
        return {}
    of_others = not OTHER_DATES.isdisjoint(name_words(names[dates[0]]))
    if len(dates) == 1 and not of_others and not known.declared_only:
        return {"time": dates[0]}
    choices = " or ".join(f"time-column={at + 1} ({quoted(names[at])})" for at in dates)
    raise table.error(f"it has dates that may be its rows' times. Set {choices}, or none.")


def _looks_like_dates(table: Table, column: int, name: str) -> bool:
    """A column that is mostly empty dates something else, such as a cancellation."""
    pattern = DATE if TIME_WORDS.isdisjoint(name_words(name)) else _TIME_OR_DAY_NUMBER
    cells = table.columns[column].take(np.linspace(0, len(table) - 1, SAMPLE_ROWS, dtype=int))
    return 2 * sum(bool(pattern.fullmatch(cell[:60])) for cell in cells.to_pylist()) > len(cells)


def _are_loans(table: Table, column: int) -> bool:
    """Where most things come back, they were lent."""
    of_payments = table.name_of(column) in ("financialstatus", "paymentstatus")
    return bool(returned_rows(table, column).mean() > 0.5) and not of_payments


def column_holding(table: Table, ids: Sequence[str], columns: Sequence[int]) -> int:
    """The first of the columns in which most different ones of these ids occur."""

    def whole(cells: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(cells, r"\.0$", "")

    wanted = whole(pa.array(ids, pa.string()))
    held = {at: pc.is_in(whole(table.columns[at].unique()), wanted).true_count for at in columns}
    return max(columns, key=held.__getitem__)


def _holds(table: Table, column: int, ids: Sequence[str]) -> int:
    return int(pc.is_in(table.columns[column], pa.array(ids, pa.string())).to_numpy().sum())


def _prefer_other_item_column(
    table: Table, roles: Roles, may_swap: bool, catalogue: Catalogue | None
) -> None:
    """Amazon lists products under `parent_asin` since 2023, and put the item first in 2018."""
    user, item = roles["user"], roles["item"]
    if table.header:
        other = column_called(table, "parent_asin") if table.name_of(item) == "asin" else None
    else:
        swapped = _mostly(table, user, _ITEM_ID.fullmatch)
        swapped = swapped and _mostly(table, item, _USER_ID.fullmatch)
        other = user if swapped and may_swap else None
    if other is None:
        return
    if catalogue is not None:
        usual, unusual = (_holds(table, at, catalogue.ids.tolist()) for at in (item, other))
        if usual > unusual or usual == len(table):
            return
    roles["item"], roles["user"] = other, item if other == user else user


def _by_name(
    table: Table, roles: Roles, rest: list[str], options: ReadOptions, known: Known
) -> None:
    for role in rest:
        free = ["" if at in roles.values() else name for at, name in enumerate(table.header or [])]
        found = _candidates(table, role, free, roles, options, known)
        if len(found) > 1:
            choices = " or ".join(f"{role}-column={at + 1} ({quoted(free[at])})" for at in found)
            raise table.error(f"several columns may be the {role}. Set {choices}.")
        if found:
            roles[role] = found[0]
    exact = "strength" in roles and table.name_of(roles["strength"]) == EXACT_STRENGTH
    if exact and (owned := column_called(table, "owned")) is not None:
        roles["owned"] = owned


def _candidates(
    table: Table, role: str, names: list[str], roles: Roles, options: ReadOptions, known: Known
) -> list[int]:
    """The columns that suit a role best, by their names and, where those say little, cells."""
    match role:
        case "user" | "item":
            return columns_named(role, names) or columns_named(f"{role} in a shop's export", names)
        case "rating" if options.rating_column:
            return columns_named("rating or count", names)
        case "strength":
            # Beside a rating or an event, "views" or "weight" more likely describes the item.
            alone = roles.keys().isdisjoint({"rating", "event"})
            found = columns_named("quantity", names) or (
                columns_named("count", names) if alone else []
            )
            return [at for at in found if _looks_like_numbers(table, at)]
        case "event":
            named = columns_named("event", names)
            varied = [at for at in named if not table.holds(at, table.cell(0, at)).all()]
            likely = [*named, *columns_named("maybe event", names)]
            return [at for at in likely if _looks_like_events(table, at, options)][:1] or varied
        case "return":
            flags = columns_named("return", names)
            if not known.declared_only:
                flags = [at for at in flags if returned_rows(table, at).any()]
                flags = [at for at in flags if not _are_loans(table, at)]
            return flags[:1]
        case "cancellation":
            flags = columns_named(role, names)
            return [at for at in flags if known.declared_only or returned_rows(table, at).any()][:1]
        case "order":
            return order_columns(table, names, roles.get("user"))
        case "title":
            # Beside the text of a review, a plain "title" is the review's.
            reviews = columns_named("review", names)
            titles = columns_named("title among rows", names)
            return [at for at in titles if not reviews or table.name_of(at) != "title"][:1]
    return columns_named(role, names)


def _by_position(
    table: Table, roles: Roles, rest: list[str], options: ReadOptions, known: Known
) -> None:
    free = [at for at in range(len(table.columns)) if at not in roles.values()]
    free = [at for at in free if not table.holds(at, "").all()]
    if "user" in rest and len(free) > 2 and "rating" in rest:
        _refuse_doubtful_first_column(table, free[0], options)
    for role in ID_ROLES:
        if role in rest and free:
            roles[role] = free.pop(0)
    times = [at for at in free if _looks_like_time(table, at)]
    others = [at for at in free if at not in times and not _looks_like_prose(table, at)]
    events = [at for at in others if "event" in rest and _looks_like_events(table, at, options)]
    if events or "event" in roles:
        others = []  # the numbers beside an event are categories and prices
    for role, found in (("time", times), ("event", events), ("rating", others)):
        if role in rest and len(found) > 1:
            choices = " or ".join(f"{role}-column={at + 1}" for at in found)
            raise table.error(
                f"several columns may be the {role}. {show_columns(table)} Set {choices} or "
                f"{role}-column=none, and time-column if one of them is a time. If a line is a "
                "user and their items, set layout=lists."
            )
        if role in rest and found:
            roles[role] = found[0]
    are_ratings = known.rating_range or known.declared_only or options.rating_column
    if (
        {"strength", "rating"} <= set(rest)
        and not are_ratings
        and "rating" in roles
        and looks_like_counts(table, roles["rating"])
    ):
        roles["strength"] = roles.pop("rating")


def _looks_like_events(table: Table, column: int, options: ReadOptions) -> bool:
    events = known_events(options.event_weights)
    return _mostly(table, column, lambda cell: name_key(cell) in events)


def _looks_like_prose(table: Table, column: int) -> bool:
    """More different phrases than any scale of ratings has."""
    cells = set(table.columns[column][:SAMPLE_ROWS].to_pylist())
    phrases = sum(bool(re.search(r"[^\W\d]{2}\W*\s+\w", cell)) for cell in cells)
    return phrases > max(len(cells) / 2, 20)


def _looks_like_numbers(table: Table, column: int) -> bool:
    return not _mostly(table, column, lambda cell: cell.isalpha() and cell.lower() not in TRUTH)


def _mostly(table: Table, column: int, test: Callable[[str], object]) -> bool:
    """Whether most of a column's first cells, gaps aside, pass a test."""
    cells = table.columns[column][:SAMPLE_ROWS].to_pylist()
    filled = [cell for cell in cells if cell.lower() not in MISSING]
    return 2 * sum(bool(test(cell)) for cell in filled) > len(filled)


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
    return _mostly(table, column, lambda cell: _TIME.fullmatch(cell[:60]))
