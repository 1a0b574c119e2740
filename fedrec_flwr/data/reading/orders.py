"""Orders and their lines in two tables: the one has the user and the date, the other the items."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from fedrec_flwr.data.reading.columns import column_called
from fedrec_flwr.data.reading.names import ORDER_KEY, ORDER_WORDS
from fedrec_flwr.data.reading.table import Table
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.text import listed, name_words, printable, quoted
from fedrec_flwr.errors import FedrecError

_LINES = {"item", "line", "lineitem", "detail", "product", "position"}
_OWN_KEY = re.compile("id|no|nr|number|key|uuid|entityid")
HOW_TO_JOIN = (
    'Say how in a site.toml beside the files: interactions-file = "LINES", orders-file = "ORDERS" '
    'and order-key = "COLUMN", or "ORDERS_COLUMN=LINES_COLUMN". For a database, set query to '
    "SELECT ... FROM lines JOIN orders ON ..."
)


def orders_and_lines(names: Sequence[str]) -> tuple[int, list[int]] | None:
    """Among files or tables, the one that is named as orders, and those named as their lines."""
    words = [{w.removesuffix("s") for w in name_words(name.split(".")[0])} for name in names]
    lines = [at for at, own in enumerate(words) if own & _LINES and own & {*ORDER_WORDS, "line"}]
    lines += [
        at for at, own in enumerate(words) if own & {o + n for o in ORDER_WORDS for n in _LINES}
    ]
    orders = [at for at, own in enumerate(words) if own & ORDER_WORDS and at not in lines]
    if lines and len(orders) > 1:  # as beside order_payments
        orders = [at for at in orders if words[at] <= words[lines[0]] | {"order"}]
    return (orders[0], lines) if lines and len(orders) == 1 else None


def with_orders(lines: Table, orders: Table, key: str | None, report: Report) -> tuple[Table, str]:
    """Each line with its order's columns, and the key's name. A line with no order is set aside."""
    if not (orders.header and lines.header):
        raise _unjoined(lines, orders, "both need a header")
    ours, theirs = _named_key(lines, orders, key) if key else _fitting_key(lines, orders)
    keys = _keys(orders, theirs)
    if (repeated := (keys.to_pandas().duplicated() & keys.is_valid().to_numpy()).to_numpy()).any():
        raise orders.cell_error(int(repeated.argmax()), theirs, "is the key of two orders.")
    row = _order_rows(lines, ours, orders, theirs)
    if row.null_count == len(row):
        raise _unjoined(lines, orders, f"no value of {lines.label(ours)} is an order's")
    report.readings.append(f"  joined on {orders.label(theirs)} = the lines' {lines.label(ours)}")
    names = {lines.name_of(at) for at in range(len(lines.columns))}
    header, columns, not_ids = list(lines.header), list(lines.columns), dict(lines.not_ids)
    for at, name in enumerate(orders.header):
        if name_words(name) == ["status"] and "status" in names:
            name = "order status"  # a cancelled order's lines may still say "open"
        elif at == theirs or orders.name_of(at) in names:
            continue
        if at in orders.not_ids:
            not_ids[len(columns)] = orders.not_ids[at]
        header.append(name)
        columns.append(orders.columns[at].take(row).fill_null(""))
    joined = replace(lines, header=header, columns=columns, not_ids=not_ids, open_ended=False)
    return joined.without(row.is_null().to_numpy(), "with no order", report), lines.name_of(ours)


def _keys(table: Table, column: int) -> pa.ChunkedArray:
    """Null where empty. One export may write 7 and the other 7.0."""
    cells = table.columns[column]
    if pc.any(pc.ends_with(cells, ".0")).as_py():
        cells = pc.replace_substring_regex(cells, r"^(\d+)\.0$", r"\1")
    return pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.string())


def _order_rows(lines: Table, ours: int, orders: Table, theirs: int) -> pa.ChunkedArray:
    return pc.index_in(_keys(lines, ours), _keys(orders, theirs).combine_chunks(), skip_nulls=True)


def _named_key(lines: Table, orders: Table, key: str) -> tuple[int, int]:
    of_orders, _, of_lines = (part.strip() for part in key.partition("="))
    ours, theirs = column_called(lines, of_lines or of_orders), column_called(orders, of_orders)
    if ours is None or theirs is None:
        raise _unjoined(lines, orders, f"order-key={quoted(key)} is absent")
    return ours, theirs


def _fitting_key(lines: Table, orders: Table) -> tuple[int, int]:
    """Its name says order, and most lines find an order by it. Row numbers alone fit anything."""
    named = [at for at in range(len(lines.columns)) if ORDER_KEY.fullmatch(lines.name_of(at))]
    pairs = [(a, b) for a in named for b in range(len(orders.columns))]
    same = [(a, b) for a, b in pairs if lines.name_of(a) == orders.name_of(b)]
    alike = [(a, b) for a, b in pairs if _OWN_KEY.fullmatch(orders.name_of(b))]
    alike += [(a, b) for a, b in pairs if ORDER_KEY.fullmatch(orders.name_of(b))]
    rows = {(a, b): _order_rows(lines, a, orders, b) for a, b in same or alike}
    fitting = [pair for pair, row in rows.items() if 2 * row.null_count < len(row)]
    if not fitting or not all(rows[pair].equals(rows[fitting[0]]) for pair in fitting):
        keys = (f"{orders.label(b)} = {lines.label(a)}" for a, b in fitting)
        cause = f"several keys fit ({'; '.join(keys)})" if fitting else "no key plainly fits"
        raise _unjoined(lines, orders, cause)
    return fitting[0]


def _unjoined(lines: Table, orders: Table, cause: str) -> FedrecError:
    return orders.error(
        f"it cannot be joined to {printable(lines.name)}: {cause}. The orders' columns are: "
        f"{listed(orders.header or [])}. The lines' are: {listed(lines.header or [])}. "
        + HOW_TO_JOIN
    )
