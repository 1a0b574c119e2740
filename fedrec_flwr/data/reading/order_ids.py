"""The column that says which order a row belongs to."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedrec_flwr.data.hashing import keys_of, scramble
from fedrec_flwr.data.interactions import NO_ORDER
from fedrec_flwr.data.reading.ids import MISSING_IDS, IdColumn
from fedrec_flwr.data.reading.names import EXACT_ORDER, columns_named
from fedrec_flwr.data.reading.shopify import order_name_column
from fedrec_flwr.data.reading.table import Table, distinct
from fedrec_flwr.data.text import name_key

_NO_ID = pa.array(["", *MISSING_IDS])


def order_columns(table: Table, names: Sequence[str], user: int | None) -> list[int]:
    """The best of the columns with these names. A bare `order` may be a position or a flag."""
    if (at := order_name_column(table)) is not None and names[at]:
        return [at]
    if found := columns_named("order", names):
        return found[:1]
    bare = [] if user is None else columns_named("maybe order", names)
    for at in bare:
        filled = has_order(table, at)
        orders, users = (distinct(table.columns[column])[0][filled] for column in (at, user or 0))
        if filled.any() and not _shared_by_users(orders, users):
            return [at]
    return []


def has_order(table: Table, column: int) -> np.ndarray:
    """A mask of the rows."""
    return np.asarray(pc.invert(pc.is_in(table.columns[column], _NO_ID)).to_numpy())


def read_orders(table: Table, column: int, users: IdColumn) -> np.ndarray:
    """Each row's order as a hash, by which a later export's orders are known again.

    The user enters only where each numbers their orders from 1. Elsewhere an order stays the same
    when its buyer is erased, or signs up.
    """
    codes, ids = distinct(table.columns[column])
    filled = has_order(table, column)
    if table.name_of(column) == name_key(EXACT_ORDER):
        exact = pc.match_substring_regex(ids, "^h[0-9a-f]{16}$")
        if not (faulty := filled & ~exact.to_numpy(zero_copy_only=False)[codes]).any():
            hashes = [int(text[1:], 16) if len(text) == 17 else 0 for text in ids.to_pylist()]
            return np.array(hashes, np.uint64)[codes]
        raise table.cell_error(int(faulty.argmax()), column, "is no hash that fedrec wrote.")
    rounded = pc.match_substring_regex(ids, r"^\d([.,]\d+)?[eE]\+\d\d$")
    if rounded.true_count:
        raise table.cell_error(
            int(rounded.to_numpy(zero_copy_only=False)[codes].argmax()),
            column,
            "is an id that lost digits. Export ids as text, or set order-column=none.",
        )
    plain = pc.replace_substring_regex(ids, r'^="(.*)"$|^(\d+)\.0$', r"\1\2")
    orders = keys_of(plain.to_pylist())[codes]
    if _shared_by_users(codes[filled], users.codes[filled]):
        orders = scramble(orders + scramble(keys_of(users.ids))[users.codes])
    return np.where(filled, orders, NO_ORDER)


def _shared_by_users(orders: np.ndarray, users: np.ndarray) -> bool:
    """Whether most rows have an order's code that another user's row has too."""
    owner = np.zeros(orders.max(initial=0) + 1, users.dtype)
    owner[orders] = users
    shared = np.bincount(orders, owner[orders] != users) > 0
    return bool(2 * shared[orders].sum() > len(orders))
